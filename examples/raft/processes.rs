//! Starts and kills the nodes. Each is this same program, with its settings in its environment.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use openraft::BasicNode;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::Result;

const SETTINGS: &str = "RAFT_EXAMPLE_NODE";

/// What a node prints before its address.
const LISTENING: &str = "listening on ";

#[derive(Deserialize, Serialize)]
pub(crate) struct Settings {
    pub(crate) id: u64,
    pub(crate) dir: PathBuf,
    address: SocketAddr,
}

impl Settings {
    /// Returns this process's settings, if it was started as a node.
    pub(crate) fn of_this_process() -> Result<Option<Self>> {
        Ok(env::var(SETTINGS).ok().map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// Listens, and tells the process that started this one where.
    pub(crate) async fn listen(&self) -> io::Result<TcpListener> {
        let listener = TcpListener::bind(self.address).await?;
        println!("{LISTENING}{}", listener.local_addr()?);
        Ok(listener)
    }
}

/// The input ends with the process that started this one, so no node is left behind.
pub(crate) async fn end_of_input() {
    let (ended, end) = oneshot::channel();
    thread::spawn(|| ended.send(io::copy(&mut io::stdin(), &mut io::sink())));
    _ = end.await;
}

pub(crate) struct Processes {
    running: BTreeMap<u64, Process>,
    addresses: BTreeMap<u64, SocketAddr>,
    dir: TempDir,
}

impl Processes {
    /// Starts the nodes 1, 2 and 3, in a temporary directory.
    pub(crate) fn start_three() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let mut processes = Self { running: BTreeMap::new(), addresses: BTreeMap::new(), dir };
        (1..=3).try_for_each(|id| processes.start(id))?;
        Ok(processes)
    }

    /// Returns every node that has been started, running or not.
    pub(crate) fn members(&self) -> BTreeMap<u64, BasicNode> {
        self.addresses.iter().map(|(&id, address)| (id, BasicNode::new(address))).collect()
    }

    /// Ends a node with SIGKILL. It is an error if the node has ended by itself.
    pub(crate) fn kill(&mut self, id: u64) -> Result {
        let mut process = self.running.remove(&id).ok_or("no such node is running")?;
        match process.0.try_wait()? {
            Some(status) => Err(format!("node {id} has ended by itself: {status}").into()),
            None => Ok(()),
        }
    }

    /// Starts a node, and blocks until it listens. One that ran before keeps its files and address.
    pub(crate) fn start(&mut self, id: u64) -> Result {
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
        self.running.insert(id, process);
        Ok(())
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
