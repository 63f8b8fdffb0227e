//! The three nodes, a client for each group, and the writes that the groups have acknowledged.

use futures::future::try_join_all;
use tokio::sync::watch;

use crate::client::Client;
use crate::connection::Peers;
use crate::processes::Processes;
use crate::protocol::{Request, Values};
use crate::{GROUPS, Result};

pub(crate) struct Cluster {
    pub(crate) processes: Processes,
    peers: Peers,
    /// The writes that each group has acknowledged.
    pub(crate) written: watch::Sender<Vec<Values>>,
}

impl Cluster {
    pub(crate) async fn start() -> Result<Self> {
        let (processes, peers) = (Processes::start_three()?, Peers::default());
        let members = processes.members();
        // The node that starts a group is its first leader, so this spreads the leaders evenly.
        let initialize = async |group| {
            let mut first = peers.network(group).connect(&members[&(group % 3 + 1)]);
            first.call::<()>(&Request::Initialize(members.clone())).await
        };
        try_join_all((0..GROUPS).map(initialize)).await?;
        let written = watch::Sender::new(vec![Values::new(); GROUPS as usize]);
        Ok(Self { processes, peers, written })
    }

    pub(crate) fn client(&self, group: u64) -> Client {
        Client::new(&self.peers.network(group), self.processes.members().into_values())
    }

    /// Sets `count` new keys in each group. Returns how many writes there have then been in all.
    pub(crate) fn write(&self, count: usize) -> impl Future<Output = Result<usize>> + use<> {
        let write = |group| {
            let (mut client, written) = (self.client(group), self.written.clone());
            async move {
                for _ in 0..count {
                    let (key, value) = (fastrand::u64(..).to_string(), format!("of group {group}"));
                    client.set(&key, &value).await?;
                    written.send_modify(|all| _ = all[group as usize].insert(key, value));
                }
                Result::Ok(written.borrow()[group as usize].len())
            }
        };
        let writes = try_join_all((0..GROUPS).map(write).collect::<Vec<_>>());
        async { Ok(writes.await?.into_iter().sum()) }
    }

    pub(crate) async fn groups_led_by(&self, id: u64) -> Result<usize> {
        let leaders = (0..GROUPS).map(async |group| self.client(group).leader().await);
        Ok(try_join_all(leaders).await?.iter().filter(|leader| leader.id == id).count())
    }

    /// Reads every group's acknowledged writes on one node.
    pub(crate) async fn check(&self, id: u64) -> Result {
        let written = self.written.borrow().clone();
        let check = async |(group, expected)| {
            let node = self.processes.members().remove(&id);
            let checked = Client::new(&self.peers.network(group), node).check(expected).await;
            checked.map_err(|error| format!("group {group} on node {id}: {error}"))
        };
        try_join_all((0..).zip(&written).map(check)).await?;
        Ok(())
    }
}
