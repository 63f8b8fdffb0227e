//! Starts and kills the nodes. Each is this same program, with its settings in its environment.

use std::collections::BTreeMap;
use std::env;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};

use openraft::BasicNode;
use tempfile::TempDir;

use crate::Result;
use crate::client::Client;
use crate::network::Connection;
use crate::node::{LISTENING, Settings};
use crate::protocol::{Request, Values};

const SETTINGS: &str = "RAFT_EXAMPLE_NODE";

/// Returns this process's settings, if it was started as a node.
pub(crate) fn node_settings() -> Result<Option<Settings>> {
    Ok(env::var(SETTINGS).ok().map(|json| serde_json::from_str(&json)).transpose()?)
}

pub(crate) struct Cluster {
    processes: BTreeMap<u64, Process>,
    addresses: BTreeMap<u64, SocketAddr>,
    dir: TempDir,
}

impl Cluster {
    /// Starts three nodes in a temporary directory.
    pub(crate) async fn start() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let mut cluster = Self { processes: BTreeMap::new(), addresses: BTreeMap::new(), dir };
        (1..=3).try_for_each(|id| cluster.start_node(id))?;
        let members = cluster.ids().into_iter().map(|id| (id, cluster.node(id))).collect();
        Connection::new(&cluster.node(1)).call::<()>(&Request::Initialize(members)).await?;
        Ok(cluster)
    }

    pub(crate) fn ids(&self) -> Vec<u64> {
        self.addresses.keys().copied().collect()
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.addresses.values().map(BasicNode::new))
    }

    /// Starts a node and makes it a voter. Returns its id.
    pub(crate) async fn add_member(&mut self) -> Result<u64> {
        let id = self.addresses.len() as u64 + 1;
        self.start_node(id)?;
        self.client().call::<()>(Request::AddMember(id, self.node(id))).await?;
        Ok(id)
    }

    /// Ends a node with SIGKILL. It is an error if the node has ended by itself.
    pub(crate) fn kill(&mut self, id: u64) -> Result {
        let mut process = self.processes.remove(&id).ok_or("no such node is running")?;
        match process.0.try_wait()? {
            Some(status) => Err(format!("node {id} has ended by itself: {status}").into()),
            None => Ok(()),
        }
    }

    /// Starts a node, and blocks until it listens. One that ran before keeps its files and address.
    pub(crate) fn start_node(&mut self, id: u64) -> Result {
        let address = self.addresses.get(&id).copied().unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        let settings = Settings { id, dir: self.dir.path().join(id.to_string()), address };
        let mut command = Command::new(env::current_exe()?);
        #[cfg(test)]
        command.args(crate::tests::NODE_ARGUMENTS);
        command.env(SETTINGS, serde_json::to_string(&settings)?);
        let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);

        let output = BufReader::new(process.0.stdout.as_mut().ok_or("the node has no output")?);
        let mut lines = output.lines().map_while(std::io::Result::ok);
        let address = lines.find_map(|line| line.split_once(LISTENING)?.1.parse().ok());
        self.addresses.insert(id, address.ok_or_else(|| format!("node {id} did not start"))?);
        self.processes.insert(id, process);
        Ok(())
    }

    /// Reads the keys of `expected` on one node, and compares their values.
    pub(crate) async fn check(&self, id: u64, expected: &Values) -> Result {
        let request = Request::Get(expected.keys().cloned().collect());
        let found: Values = Client::new([self.node(id)]).call(request).await?;
        match expected.iter().find(|&(key, value)| found.get(key) != Some(value)) {
            Some((key, _)) => Err(format!("node {id} has lost the write of {key}").into()),
            None => Ok(()),
        }
    }

    fn node(&self, id: u64) -> BasicNode {
        BasicNode::new(self.addresses[&id])
    }
}

/// A process that is killed when this is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
