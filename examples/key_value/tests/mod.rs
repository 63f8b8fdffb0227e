//! Runs the service as three processes, and checks what its clients see.

mod faults;
mod history;
mod load;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod partitions;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant};

use axum::http::{Method, StatusCode};
use futures::FutureExt;
use tokio::time::timeout;

use self::faults::{FAULTS, Operator};
use self::history::{Event, Outcome};
use self::load::Load;
use crate::Result;
use crate::client::Call;
use crate::cluster::Cluster;
use crate::http::{BODY_BYTES_MAX, LEADER, NAME_BYTES_MAX};
use crate::machine::Change;
use crate::settings::Settings;

/// A test binary has no `main` of ours, so a node starts through this test.
pub(crate) const NODE_ARGUMENTS: [&str; 3] =
    ["--exact", "tests::the_history_is_linearizable_through_every_fault", "--nocapture"];

/// Clients never give up, so this turns a cluster that is stuck into a failure.
const STUCK: Duration = Duration::from_secs(90);

async fn on_a_cluster(test: impl AsyncFnOnce(&mut Cluster) -> Result) -> Result {
    watch(timeout(STUCK, Cluster::start()).await??, test).await
}

/// Runs `test` on `cluster`. If it fails, what the nodes have logged is printed.
async fn watch(mut cluster: Cluster, test: impl AsyncFnOnce(&mut Cluster) -> Result) -> Result {
    let outcome = AssertUnwindSafe(timeout(STUCK, test(&mut cluster))).catch_unwind().await;
    (0..3).for_each(|node| println!("node {node} logged:\n{}", cluster.output(node)));
    outcome.unwrap_or_else(|panic| resume_unwind(panic))?
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_history_is_linearizable_through_every_fault() -> Result {
    if let Some(settings) = Settings::from_environment()? {
        return crate::run_node(settings).await;
    }
    on_a_cluster(async |cluster| {
        let mut early = cluster.client("early");
        let first = early.prepare("first", Change::Append("once".into()));
        early.write(&first).await?;

        let (mut load, mut faults) = (Load::start(cluster), FAULTS);
        let mut operator = Operator { cluster, load: &mut load };
        fastrand::shuffle(&mut faults);
        for fault in faults {
            let began = Instant::now();
            operator.inflict(fault).await?;
            println!("that took {:.1?}", began.elapsed());
        }
        operator.load.stop().await?;

        // With every node down at once, the values can come only from the files.
        operator.restart_all()?;
        cluster.wait_until_healthy().await?;
        // The first write was trimmed long ago, so only the snapshots can know it for a repeat.
        let repeat = early.write(&first).await?;
        assert_eq!(repeat.length, "once".len());
        let mut reader = load.client(cluster);
        for key in load.history().0.keys() {
            let latest = reader.read(key).await?;
            for node in 0..3 {
                early.prefer(node);
                assert_eq!(early.read(key, Some(repeat.position)).await?, latest, "{key}, {node}");
            }
        }

        let mut history = load.history();
        let events = history.0.values().map(Vec::len).sum::<usize>();
        println!("checking {} operations on {} keys", events / 2, history.0.len());
        history.check()?;

        // The same history must fail if its last read has lost a write.
        let last = history.0.get_mut("frozen").and_then(|events| events.last_mut());
        last.ok_or("the key was not read")?.1 = Event::Return(Outcome::Value(None));
        history.0.retain(|key, _| key == "frozen");
        assert!(history.check().is_err());
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_demonstration_applies_a_repeated_write_once() -> Result {
    on_a_cluster(async |cluster| {
        assert_eq!(crate::demonstrate(cluster).await?.as_deref(), Some("hello, world"));
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn wrong_requests_are_refused() -> Result {
    on_a_cluster(async |cluster| {
        let mut client = cluster.client("client");
        let old = client.prepare("key", Change::Set("old".into()));
        let largest = client.prepare("key", Change::Set("\0".repeat(BODY_BYTES_MAX)));
        client.write(&old).await?;
        let position = client.write(&largest).await?.position;
        let mut set =
            |key: &str, bytes| Call::write(client.prepare(key, Change::Set("x".repeat(bytes))));
        let of_another_log = "1:1:1:1:0/10".parse()?;
        let cases = [
            (0, Call::write(old), StatusCode::CONFLICT),
            (0, set("key", BODY_BYTES_MAX + 1), StatusCode::PAYLOAD_TOO_LARGE),
            (0, set(&"k".repeat(NAME_BYTES_MAX), 1), StatusCode::OK),
            (0, set(&"k".repeat(NAME_BYTES_MAX + 1), 1), StatusCode::BAD_REQUEST),
            (0, Call::new(Method::PUT, "/keys/key"), StatusCode::BAD_REQUEST),
            (1, set("key", 1), StatusCode::SERVICE_UNAVAILABLE),
            (1, Call::read("key", None), StatusCode::SERVICE_UNAVAILABLE),
            (1, Call::read("key", Some(position)), StatusCode::OK),
            (1, Call::read("missing", Some(position)), StatusCode::NOT_FOUND),
            (1, Call::new(Method::GET, "/keys/key?after=0/10"), StatusCode::BAD_REQUEST),
            (0, Call::read("key", Some(of_another_log)), StatusCode::GONE),
            (1, Call::read("key", Some(of_another_log)), StatusCode::GONE),
        ];
        for (node, call, status) in cases {
            let response = cluster.http().send(&cluster.members()[node], &call).await?;
            assert_eq!(response.status(), status, "{} {} on {node}", call.method, call.path);
        }
        let [primary, standby, _] = cluster.members() else { unreachable!() };
        let refusal = cluster.http().send(standby, &Call::read("key", None)).await?;
        assert_eq!(refusal.headers()[LEADER], primary.http.to_string());
        let metrics = cluster.http().send(primary, &Call::new(Method::GET, "/metrics")).await?;
        assert!(str::from_utf8(metrics.body())?.contains("\ncommitwait_commit_seconds_count 4\n"));
        assert_eq!(client.read("key", None).await?, Some("\0".repeat(BODY_BYTES_MAX)));
        Ok(())
    })
    .await
}
