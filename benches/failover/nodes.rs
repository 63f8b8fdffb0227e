//! The addresses and directories of three nodes, and processes of the command that run them.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::replication::{Listen, Node, NodeBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::POLICY;

const PROGRAM: &str = env!("CARGO_BIN_EXE_commitwait");
const NAMES: [&str; 3] = ["a", "b", "c"];
/// A wait that lasts this long has failed.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Nodes {
    dir: TempDir,
    addresses: [SocketAddr; 3],
}

/// A process that is killed when this is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Nodes {
    pub(crate) fn new() -> Nodes {
        let sockets = NAMES.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = sockets.map(|socket| socket.local_addr().unwrap());
        Nodes { dir: tempfile::tempdir().unwrap(), addresses }
    }

    pub(crate) fn dir(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn address(&self, name: &str) -> SocketAddr {
        self.addresses[NAMES.iter().position(|&known| known == name).unwrap()]
    }

    /// Returns a URL that lists all three.
    pub(crate) fn url(&self) -> String {
        format!("postgres://{}", self.addresses.map(|address| address.to_string()).join(","))
    }

    /// Starts `a` as the primary.
    pub(crate) fn first_primary(&self) -> Process {
        let mut command = self.command("primary", "a");
        command.args(["--policy", POLICY, "--then-follow", &self.url()]);
        Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Starts a standby whose input and output are pipes.
    pub(crate) fn printing_standby(&self, name: &str) -> Process {
        let mut command = self.command("standby", name);
        command.args(["--primary", &self.url(), "--show-lsn"]);
        Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Returns the settings of a node in this process.
    pub(crate) fn node(&self, name: &str) -> NodeBuilder {
        let builder =
            Node::builder(self.dir(name)).name(name).listen(Listen::on(self.address(name)));
        builder.peers(self.url().parse().unwrap()).initial_policy(POLICY.parse().unwrap())
    }

    pub(crate) fn take_over(&self, name: &str) {
        let url = format!("postgres://{}", self.address(name));
        let output = Command::new(PROGRAM).args(["take-over", &url]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub(crate) fn standby(&self, name: &str) -> Process {
        let mut command = self.command("standby", name);
        command.args(["--primary", &self.url(), "--retain", "64MB"]);
        Process(command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap())
    }

    fn command(&self, role: &str, name: &str) -> Command {
        let stderr = File::options().create(true).append(true).open(self.dir("stderr")).unwrap();
        let mut command = Command::new(PROGRAM);
        command.args([role, "--name", name, "--listen", &self.address(name).to_string()]);
        command.arg("--dir").arg(self.dir(name)).stderr(stderr);
        command
    }

    /// Waits until each node says that it would count in a take-over.
    pub(crate) fn wait_until_all_count(&self) {
        let start = Instant::now();
        for address in self.addresses {
            let mut command = Command::new(PROGRAM);
            command.args(["status", "--json", &format!("postgres://{address}")]);
            let mut status = || serde_json::from_slice::<Value>(&command.output().unwrap().stdout);
            while !status().is_ok_and(|status| status["counts"] == true) {
                assert!(start.elapsed() < TIMEOUT, "{address} does not count");
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        if thread::panicking() {
            eprint!("{}", fs::read_to_string(self.dir("stderr")).unwrap_or_default());
        }
    }
}

impl Process {
    /// Stops the process. The kernel still accepts connections for it, and nothing answers them.
    pub(crate) fn freeze(&self) {
        kill_process(Pid::from_child(&self.0), Signal::STOP).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
