//! An axum service on sqlx, whose writes wait for two zones and whose reads go to replicas.
//!
//! `PUT /orders/ID` answers with a `commit-token` header. `GET /orders/ID` with that header is
//! served by a replica that has the write. The standbys are named for their zones: `east1`,
//! `east2`, `west1` and `west2`. Writes go to the first host.
//!
//! ```sh
//! PGUSER=shop cargo run --example orders --features sqlx-0_8 -- db1:5432 db2:5432 db3:5432
//! ```

#[cfg(all(test, unix))]
mod tests;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::put;
use commitwait::Mode;
use commitwait::postgres::{Monitor, Reader, Requirement, Token};
use sqlx::PgPool;
use tokio::net::TcpListener;

const TOKEN: &str = "commit-token";
const TWO_ZONES: &str = "ANY 1 (east1, east2) AND ANY 1 (west1, west2)";
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

struct Shop {
    /// A pool for each host, in the order of the reader's connection string.
    pools: Vec<PgPool>,
    two_zones: Requirement,
    reader: Reader,
}

type Failure = (StatusCode, String);

async fn write(
    State(shop): State<Arc<Shop>>,
    Path(id): Path<i64>,
    item: String,
) -> Result<[(&'static str, String); 1], Failure> {
    let mut transaction = shop.pools[0].begin().await.map_err(unavailable)?;
    let upsert = "INSERT INTO orders VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET item = $2";
    sqlx::query(upsert)
        .bind(id)
        .bind(item)
        .execute(&mut *transaction)
        .await
        .map_err(unavailable)?;
    let token = Token::commit(transaction).await.map_err(unavailable)?;

    // The connection is back in its pool. If the wait fails, the order may or may not last.
    shop.two_zones.wait_timeout(token, Mode::Flush, WRITE_TIMEOUT).await.map_err(unavailable)?;
    Ok([(TOKEN, token.to_string())])
}

async fn read(
    State(shop): State<Arc<Shop>>,
    Path(id): Path<i64>,
    headers: HeaderMap,
) -> Result<([(&'static str, String); 1], String), Failure> {
    // The primary serves a client that has no token, or whose token no replica can serve.
    let host = match newest_token(&headers)? {
        Some(token) => shop.reader.wait_timeout(token, READ_TIMEOUT).await.unwrap_or(0),
        None => 0,
    };
    let query = sqlx::query_scalar("SELECT item FROM orders WHERE id = $1").bind(id);
    let item = query.fetch_optional(&shop.pools[host]).await.map_err(unavailable)?;
    let item = item.ok_or((StatusCode::NOT_FOUND, "no such order".to_owned()))?;
    Ok(([("served-by", host.to_string())], item))
}

/// Merges the request's tokens. Returns `None` if there are none, or they are from two histories.
fn newest_token(headers: &HeaderMap) -> Result<Option<Token>, Failure> {
    let texts = headers.get_all(TOKEN).iter().map(|value| value.to_str().unwrap_or_default());
    let tokens = texts.map(str::parse).collect::<Result<Vec<Token>, _>>();
    let tokens = tokens.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    Ok(tokens.first().and_then(|&first| tokens.iter().copied().try_fold(first, Token::merge)))
}

fn unavailable(error: impl Error) -> Failure {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

/// Connects to `hosts` as `user`, who needs `pg_read_all_stats` and a database of the same name.
async fn service(user: &str, hosts: &[String]) -> Result<Router, Box<dyn Error>> {
    let url = |host: &str| format!("postgres://{user}@{host}/{user}");
    let all = url(&hosts.join(","));
    let two_zones = Monitor::connect(&all).await?.require(TWO_ZONES.parse()?)?;
    let reader = Reader::connect(&all).await?;

    let pools = hosts.iter().map(|host| PgPool::connect_lazy(&url(host)));
    let pools = pools.collect::<Result<Vec<_>, _>>()?;
    let create = "CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY, item text NOT NULL)";
    sqlx::query(create).execute(&pools[0]).await?;

    let shop = Arc::new(Shop { pools, two_zones, reader });
    Ok(Router::new().route("/orders/{id}", put(write).get(read)).with_state(shop))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let hosts: Vec<_> = std::env::args().skip(1).collect();
    let Some(user) = std::env::var("PGUSER").ok().filter(|_| hosts.len() > 1) else {
        return Err("usage: PGUSER=NAME orders PRIMARY:PORT STANDBY:PORT...".into());
    };
    let service = service(&user, &hosts).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, service).await?)
}
