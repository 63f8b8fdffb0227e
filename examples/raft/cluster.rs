//! One group, with a process for each of its nodes.

use crate::Result;
use crate::client::Client;
use crate::connection::Network;
use crate::processes::Processes;
use crate::protocol::{Request, Values};

pub(crate) struct Cluster {
    pub(crate) processes: Processes,
}

impl Cluster {
    pub(crate) async fn start() -> Result<Self> {
        let processes = Processes::start_three()?;
        let members = processes.members();
        Network.connect(&members[&1]).call::<()>(&Request::Initialize(members)).await?;
        Ok(Self { processes })
    }

    pub(crate) fn ids(&self) -> Vec<u64> {
        self.processes.members().into_keys().collect()
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&Network, self.processes.members().into_values())
    }

    /// Starts a node and makes it a voter. Returns its id.
    pub(crate) async fn add_member(&mut self) -> Result<u64> {
        let id = self.ids().len() as u64 + 1;
        self.processes.start(id)?;
        let node = self.processes.members()[&id].clone();
        self.client().call::<()>(Request::AddMember(id, node)).await?;
        Ok(id)
    }

    /// Reads the keys of `expected` on one node, and compares their values.
    pub(crate) async fn check(&self, id: u64, expected: &Values) -> Result {
        let mut client = Client::new(&Network, self.processes.members().remove(&id));
        client.check(expected).await.map_err(|error| format!("node {id}: {error}").into())
    }
}
