//! A key-value service whose writes return on quorum, with a replica that honours read-your-writes.
//!
//! `PUT /KEY` on the primary answers with the commit's position. `GET /KEY?after=POSITION` on the
//! replica waits until that is applied. Both run in one process here, and talk over loopback.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use commitwait::replication::{Applier, Durability, Listen, Primary, Standby};
use commitwait::wal::CommitError;
use commitwait::{Lsn, Watermark};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);

async fn write(
    State(primary): State<Primary>,
    Path(key): Path<String>,
    value: String,
) -> (StatusCode, String) {
    let record = serde_json::json!([key, value]).to_string();
    match timeout(TIMEOUT, primary.commit(record, Durability::On)).await {
        Ok(Ok(commit)) => (StatusCode::OK, commit.lsn().to_string()),
        Ok(Err(CommitError::Refused(error))) => {
            (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
        }
        // The write may yet take effect, so the client must not be told that it failed.
        Ok(Err(CommitError::Unknown(_))) | Err(_) => {
            (StatusCode::GATEWAY_TIMEOUT, "outcome unknown".into())
        }
    }
}

#[derive(Clone)]
struct Replica {
    values: Arc<RwLock<HashMap<String, String>>>,
    applied: Watermark,
}

async fn read(
    State(replica): State<Replica>,
    Path(key): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<String, StatusCode> {
    if let Some(after) = query.as_deref().and_then(|query| query.strip_prefix("after=")) {
        let after: Lsn = after.parse().map_err(|_| StatusCode::BAD_REQUEST)?;
        let caught_up = timeout(TIMEOUT, replica.applied.wait(after)).await;
        caught_up.ok().and_then(Result::ok).ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    }
    replica.values.read().unwrap().get(&key).cloned().ok_or(StatusCode::NOT_FOUND)
}

async fn apply(mut applier: Applier, replica: Replica) -> Result<(), Box<dyn Error + Send + Sync>> {
    while let Some(record) = applier.next().await? {
        let ((key, value), end) = (serde_json::from_slice(record.data())?, record.end());
        replica.values.write().unwrap().insert(key, value);
        applier.mark_applied(end);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let primary = Primary::builder(dir.path().join("primary"))
        .policy("ANY 1 (archive, replica)".parse()?)
        .listen(Listen::on("127.0.0.1:0"))
        .open()
        .await?;
    let upstream = primary.local_addr().ok_or("the primary does not listen")?;
    let standby = |name| Standby::builder(dir.path().join(name), upstream.into(), name);
    let archive = standby("archive").open().await?;
    // The values are in memory only, so they are built from the log's start each time.
    let (reader, applier) = standby("replica").open_applying(Lsn::ZERO).await?;
    let replica = Replica { values: Arc::default(), applied: reader.applied().clone() };
    tokio::spawn(apply(applier, replica.clone()));

    let writes =
        serve(Router::new().route("/{key}", put(write)).with_state(primary.clone())).await?;
    let reads = serve(Router::new().route("/{key}", get(read)).with_state(replica)).await?;
    for number in 0..100 {
        let lsn = request(writes, "PUT /counter", &number.to_string()).await?;
        let value = request(reads, &format!("GET /counter?after={lsn}"), "").await?;
        assert_eq!(value, number.to_string());
    }
    println!("read back 100 writes from the replica, each as soon as it was acknowledged");

    primary.shutdown().await?;
    Ok(tokio::try_join!(archive.shutdown(), reader.shutdown()).map(drop)?)
}

async fn serve(routes: Router) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}

/// Sends one HTTP request, as `curl` would.
async fn request(to: SocketAddr, line: &str, body: &str) -> Result<String, Box<dyn Error>> {
    let (mut socket, mut response) = (TcpStream::connect(to).await?, String::new());
    let request = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).await?;
    socket.read_to_string(&mut response).await?;
    match response.split_once("\r\n\r\n") {
        Some((head, body)) if head.starts_with("HTTP/1.0 200") => Ok(body.to_owned()),
        _ => Err(response.into()),
    }
}

#[test]
fn a_replica_reads_each_write() -> Result<(), Box<dyn Error>> {
    main()
}
