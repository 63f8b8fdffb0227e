//! Starts and kills the nodes. Each is this same program, with its settings in its environment.

use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use commitwait::replication::{StandbyState, Status};
use futures::future::try_join_all;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::Result;
use crate::client::{Client, Http};
use crate::node::LISTENING;
use crate::settings::{Member, Settings, VARIABLE};

/// Snapshots are frequent, so that a short run trims the log.
const SNAPSHOT_BYTES: u64 = 4 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Cluster {
    processes: [Option<Process>; 3],
    prefixes: [Vec<String>; 3],
    members: Vec<Member>,
    passwords: [String; 2],
    http: Http,
    dir: TempDir,
}

impl Cluster {
    /// Starts the nodes a, b and c on loopback, in a temporary directory. At first a is the primary.
    pub(crate) async fn start() -> Result<Cluster> {
        Cluster::start_at(&free_addresses(6)?, Default::default()).await
    }

    /// Each node takes two of `addresses`, and its command begins with one of `prefixes`.
    pub(crate) async fn start_at(
        addresses: &[SocketAddr],
        prefixes: [Vec<String>; 3],
    ) -> Result<Cluster> {
        let members = ["a", "b", "c"].iter().zip(addresses.chunks(2)).map(|(name, pair)| Member {
            name: name.to_string(),
            replication: pair[0],
            http: pair[1],
        });
        let mut cluster = Cluster {
            processes: [None, None, None],
            prefixes,
            members: members.collect(),
            passwords: [(); 2].map(|()| format!("{:x}", fastrand::u128(..))),
            http: Http::new(),
            dir: tempfile::tempdir()?,
        };
        (0..3).try_for_each(|node| cluster.start_node(node))?;
        cluster.wait_until_healthy().await?;
        Ok(cluster)
    }

    pub(crate) fn members(&self) -> &[Member] {
        &self.members
    }

    #[cfg(all(test, unix))]
    pub(crate) fn http(&self) -> &Http {
        &self.http
    }

    pub(crate) fn client(&self, name: &str) -> Client {
        Client::new(name, self.members.clone())
    }

    pub(crate) fn dir(&self, node: usize) -> PathBuf {
        self.dir.path().join(&self.members[node].name)
    }

    /// Returns all that a node has logged, over all of its runs.
    pub(crate) fn output(&self, node: usize) -> String {
        fs::read_to_string(self.dir(node).with_extension("txt")).unwrap_or_default()
    }

    /// Starts a node, and blocks until it listens.
    pub(crate) fn start_node(&mut self, node: usize) -> Result {
        let (name, dir) = (self.members[node].name.clone(), self.dir(node));
        let log = File::options().create(true).append(true).open(dir.with_extension("txt"))?;
        let (members, [password, admin_password]) = (self.members.clone(), self.passwords.clone());
        let snapshot_bytes = SNAPSHOT_BYTES;
        let settings = Settings { name, dir, members, password, admin_password, snapshot_bytes };
        let mut words = Vec::from_iter(self.prefixes[node].iter().map(PathBuf::from));
        words.push(env::current_exe()?);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        #[cfg(all(test, unix))]
        command.args(crate::tests::NODE_ARGUMENTS);
        command.env(VARIABLE, serde_json::to_string(&settings)?).stderr(log);
        let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);

        let output = BufReader::new(process.0.stdout.as_mut().ok_or("the node has no output")?);
        if !output.lines().map_while(std::io::Result::ok).any(|line| line.contains(LISTENING)) {
            return Err(format!("{} did not start: {}", settings.name, self.output(node)).into());
        }
        self.processes[node] = Some(process);
        Ok(())
    }

    /// Returns a node's process. It is an error if that has ended by itself.
    pub(crate) fn process(&mut self, node: usize) -> Result<&Child> {
        let ended = self.processes[node].as_mut().map(|it| it.0.try_wait()).transpose()?.flatten();
        let name = &self.members[node].name;
        match (&self.processes[node], ended) {
            (Some(process), None) => Ok(&process.0),
            (None, _) => Err(format!("{name} is not running").into()),
            (_, Some(status)) => Err(format!("{name}: {status}: {}", self.output(node)).into()),
        }
    }

    /// Ends a node with SIGKILL.
    pub(crate) fn kill(&mut self, node: usize) -> Result {
        self.process(node)?;
        self.processes[node] = None;
        Ok(())
    }

    /// Waits until the statuses of `nodes` meet `condition`, and returns them.
    pub(crate) async fn wait_for(
        &mut self,
        nodes: &[usize],
        mut condition: impl FnMut(&[Status]) -> bool,
    ) -> Result<Vec<Status>> {
        loop {
            nodes.iter().try_for_each(|&node| self.process(node).map(drop))?;
            let statuses = nodes.iter().map(|&node| self.http.status(&self.members[node]));
            match try_join_all(statuses).await {
                Ok(statuses) if condition(&statuses) => return Ok(statuses),
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Waits until one node leads, and the others follow it and would count in a take-over. Returns
    /// the one that leads.
    pub(crate) async fn wait_until_healthy(&mut self) -> Result<usize> {
        let mut target = None;
        let is_healthy = |all: &[Status]| {
            let Some(primary) = all.iter().find(|it| it.leading) else { return false };
            let streams = |it: &Status| it.state == Some(StandbyState::Streaming);
            // An old primary that was restarted leads until it hears of the later term.
            if !all.iter().all(|it| it.term == primary.term && (it.leading || streams(it))) {
                target = None;
                return false;
            }
            // The primary's log may keep growing, so the others need only reach where it once was.
            let target = *target.get_or_insert(primary.flushed.get());
            let has_caught_up = |it: &Status| {
                it.lags.apply.is_some_and(|lag| it.flushed.get() >= target + lag.bytes)
            };
            all.iter().all(|it| it.counts && has_caught_up(it))
        };
        let statuses = self.wait_for(&[0, 1, 2], is_healthy).await?;
        Ok(statuses.iter().position(|it| it.leading).ok_or("no node leads")?)
    }
}

/// Finds ports on loopback that are free. They lie below those that systems give to outgoing
/// connections, so that none is taken while its node is down.
fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let ports = fastrand::u16(10_000..30_000)..32_000;
    let addresses = ports.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let free = Vec::from_iter(addresses.filter(|it| TcpListener::bind(it).is_ok()).take(count));
    if free.len() < count { Err("there are too few free ports".into()) } else { Ok(free) }
}

/// A process that is killed when this is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
