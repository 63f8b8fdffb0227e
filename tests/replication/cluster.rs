//! Nodes with fixed addresses, as in `docs/failover.md`.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::{TempDir, tempdir};
use tokio::net::TcpSocket;

use crate::node::{Node, command, stdout};
use crate::support::wait_until;

const NAMES: &str = "abcde";

/// The line with which `a` founds a cluster of three.
pub(crate) const FOUND: &str = "primary --initial-policy ANY_2_(a,b,c)";
pub(crate) const FOLLOW: &str = "standby --primary HOSTS";
pub(crate) const TAKE_OVER: &str = "primary --take-over HOSTS";

/// A directory for nodes, and an address for each of the names `a` to `e`.
///
/// A node is given by its directory, whose first letter is its name. So `b-copy` is a second `b`.
pub(crate) struct Cluster {
    dir: TempDir,
    /// A bound socket keeps its port from other tests, and lets a node listen there all the same.
    ports: [TcpSocket; NAMES.len()],
    /// The names whose addresses `HOSTS` stands for.
    hosts: &'static str,
}

impl Cluster {
    /// Makes a cluster in which `HOSTS` lists the addresses of `hosts`, such as "abc".
    pub(crate) fn of(hosts: &'static str) -> Cluster {
        let ports = std::array::from_fn(|_| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket
        });
        Cluster { dir: tempdir().unwrap(), ports, hosts }
    }

    /// Starts `a` with `line` and the standbys `b` and `c`, and commits record 0.
    pub(crate) fn start(line: &str) -> (Cluster, [Node; 3]) {
        let cluster = Cluster::of("abc");
        let nodes = cluster.found([line, FOLLOW, FOLLOW]);
        (cluster, nodes)
    }

    /// Starts `a`, `b` and so on with one line each, commits record 0, and waits until all count.
    pub(crate) fn found<const N: usize>(&self, lines: [&str; N]) -> [Node; N] {
        let nodes = std::array::from_fn(|index| self.run(&NAMES[index..=index], lines[index]));
        commit(&nodes[0], 0..=0);
        wait_until_settled(&nodes.each_ref());
        // A node's status does not show whether it has heard that another was admitted.
        wait_until("every node has stored the same members", || {
            (1..N).all(|index| self.generation(&NAMES[index..=index]) == self.generation("a"))
        });
        nodes
    }

    /// Returns the generation of the configuration that is stored in `dir`.
    fn generation(&self, dir: &str) -> u64 {
        let state = fs::read(self.path(dir).join("node.meta")).unwrap();
        let state = String::from_utf8_lossy(&state);
        let (_, rest) = state.split_once(r#""generation":"#).unwrap();
        rest.split_once(',').unwrap().0.parse().unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn address(&self, name: char) -> String {
        self.ports[NAMES.find(name).unwrap()].local_addr().unwrap().to_string()
    }

    /// Returns the URL that lists the addresses of `names`.
    pub(crate) fn url(&self, names: &str) -> String {
        let addresses = Vec::from_iter(names.chars().map(|name| self.address(name)));
        format!("postgres://{}", addresses.join(","))
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        command(&self.dir, &line.replace("HOSTS", &self.url(self.hosts)))
    }

    /// Returns the command for the node in `dir`, at the address of `host`.
    pub(crate) fn node_at(&self, host: char, dir: &str, line: &str) -> Command {
        let (name, address) = (&dir[..1], self.address(host));
        self.command(&format!("{line} --dir {dir} --name {name} --listen {address}"))
    }

    /// Returns the command for the node in `dir`, at its own address.
    pub(crate) fn node(&self, dir: &str, line: &str) -> Command {
        self.node_at(dir.chars().next().unwrap(), dir, line)
    }

    pub(crate) fn run(&self, dir: &str, line: &str) -> Node {
        Node::spawn(&mut self.node(dir, line))
    }

    pub(crate) fn follow(&self, dir: &str) -> Node {
        self.run(dir, FOLLOW)
    }

    /// Starts the node in `dir`, and waits until it has taken over.
    #[track_caller]
    pub(crate) fn take_over(&self, dir: &str) -> Node {
        let node = self.run(dir, TAKE_OVER);
        node.says("took over");
        node
    }

    /// Has the running node `name` take over, and waits until `old` follows it.
    #[track_caller]
    pub(crate) fn hand_over(&self, name: &str, old: &Node) {
        stdout(&mut self.command(&format!("take-over {}", self.url(name))));
        wait_until("it follows", || old.try_status().is_some_and(|it| it["state"] == "streaming"));
    }

    /// Copies a directory as `cp -r` does, over any files that are there.
    pub(crate) fn copy(&self, from: impl AsRef<Path>, to: &str) {
        copy_tree(&self.dir.path().join(from), &self.path(to));
    }

    pub(crate) fn empty(&self, dir: &str) {
        fs::remove_dir_all(self.path(dir)).unwrap();
    }

    pub(crate) fn cat(&self, dir: &str) -> String {
        stdout(&mut self.command(&format!("cat {dir}")))
    }

    /// Waits until the log in `dir` has these records, and no others.
    #[track_caller]
    pub(crate) fn wait_until_holds(&self, dir: &str, numbers: RangeInclusive<u32>) {
        let (what, expected) = (format!("{dir} holds the records {numbers:?}"), records(numbers));
        let mut cat = self.command(&format!("cat {dir}"));
        wait_until(&what, || cat.output().unwrap().stdout == expected.as_bytes());
    }
}

pub(crate) fn record(number: u32) -> String {
    format!("{number:.<500}")
}

/// Returns what `cat` prints for these records.
pub(crate) fn records(numbers: RangeInclusive<u32>) -> String {
    numbers.map(|number| record(number) + "\n").collect()
}

pub(crate) fn send(primary: &Node, numbers: RangeInclusive<u32>) {
    primary.send(records(numbers).trim_end());
}

#[track_caller]
pub(crate) fn commit(primary: &Node, numbers: RangeInclusive<u32>) {
    send(primary, numbers.clone());
    for _ in numbers {
        primary.line();
    }
}

/// Waits until each node counts in a take-over, and knows of no pending change.
#[track_caller]
pub(crate) fn wait_until_settled(nodes: &[&Node]) {
    let in_force = |node: &&Node| {
        let status = node.try_status().filter(|status| status["counts"] == true)?;
        Some(status["in_force"].as_array()?.clone()).filter(|sets| sets.len() == 1)
    };
    wait_until("every node counts, under one policy", || {
        let all: Option<Vec<_>> = nodes.iter().map(in_force).collect();
        all.is_some_and(|all| all.iter().all(|sets| *sets == all[0]))
    });
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}
