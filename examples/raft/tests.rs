//! Kills leaders under load, and reads back every write that was acknowledged.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::node::WRITE_BYTES_MAX;
use crate::processes::Settings;
use crate::protocol::{Failure, Values};
use crate::server;

const KILLS: usize = 8;
const CLIENTS: usize = 16;

/// A test binary has no `main` of ours, so a node starts through this test.
pub(crate) const NODE_ARGUMENTS: [&str; 3] =
    ["--exact", "tests::no_acknowledged_write_is_lost_when_leaders_are_killed", "--nocapture"];

/// Clients that write new keys without a pause.
struct Load {
    acknowledged: watch::Sender<Values>,
    clients: JoinSet<()>,
    started: usize,
}

impl Load {
    /// Replaces the clients with ones that know all of the cluster's members.
    fn restart(&mut self, cluster: &Cluster) {
        self.clients.abort_all();
        for _ in 0..CLIENTS {
            self.started += 1;
            let (name, mut client) = (self.started, cluster.client());
            let acknowledged = self.acknowledged.clone();
            self.clients.spawn(async move {
                for n in 0.. {
                    let (key, value) = (format!("{name}-{n}"), fastrand::u64(..).to_string());
                    client.set(&key, &value).await.unwrap();
                    acknowledged.send_modify(|values| _ = values.insert(key, value));
                }
            });
        }
    }

    fn acknowledged(&self) -> Values {
        self.acknowledged.borrow().clone()
    }

    /// Waits for far more writes than can have been in flight.
    async fn progress(&self) {
        let target = self.acknowledged.borrow().len() + 20 * CLIENTS;
        self.acknowledged.subscribe().wait_for(|values| values.len() >= target).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_acknowledged_write_is_lost_when_leaders_are_killed() -> crate::Result {
    if let Some(settings) = Settings::of_this_process()? {
        return server::run(settings).await;
    }
    // Clients never give up, so this turns a cluster that is stuck into a failure.
    tokio::time::timeout(Duration::from_secs(300), kill_leaders()).await?
}

async fn kill_leaders() -> crate::Result {
    let mut cluster = Cluster::start().await?;
    let value = "x".repeat(WRITE_BYTES_MAX);
    cluster.client().set("", &value).await?;
    assert!(matches!(cluster.client().set("k", &value).await, Err(Failure::Invalid(_))));

    let mut load = Load { acknowledged: Default::default(), clients: JoinSet::new(), started: 0 };
    load.restart(&cluster);
    for round in 0..KILLS {
        if round == KILLS / 2 {
            // Once the log is purged, only a snapshot can bring a new member up to date.
            while cluster.client().leader().await?.purged_index.is_none() {
                load.progress().await;
            }
            cluster.add_member().await?;
            load.restart(&cluster);
        }
        load.progress().await;
        let killed = cluster.client().leader().await?;
        cluster.processes.kill(killed.id)?;

        load.progress().await;
        let next = cluster.client().leader().await?;
        assert!(next.id != killed.id && next.term >= killed.term, "{killed:?}, then {next:?}");
        cluster.check(next.id, &load.acknowledged()).await?;
        cluster.processes.start(killed.id)?;
        cluster.check(killed.id, &load.acknowledged()).await?;
    }

    // With every node down at once, the writes can come only from the files.
    cluster.ids().into_iter().try_for_each(|id| cluster.processes.kill(id))?;
    load.clients.shutdown().await;
    cluster.ids().into_iter().try_for_each(|id| cluster.processes.start(id))?;
    assert_eq!(cluster.ids(), [1, 2, 3, 4]);
    for id in cluster.ids() {
        cluster.check(id, &load.acknowledged()).await?;
    }
    Ok(())
}
