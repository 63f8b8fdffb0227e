//! A network of namespaces, in which the packets from one node to another can be dropped.
//!
//! The test runs in a namespace of its own, which has a bridge. Each node has another, with a link to
//! that bridge. None has a name or a way out, and each ends with its last process.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};

use crate::Result;
use crate::cluster::Process;

/// This is set in the process that has been given a namespace.
const IS_INSIDE: &str = "KEY_VALUE_IN_NAMESPACE";

pub(super) struct Network {
    /// For each node, a process that keeps its namespace through the node's restarts.
    holders: Vec<Process>,
}

/// Runs the test called `name` again, in a new namespace, and returns `true` once it has passed.
/// Returns `false` in that run.
pub(super) fn has_passed_in_a_namespace(name: &str) -> Result<bool> {
    if std::env::var_os(IS_INSIDE).is_some() {
        return Ok(false);
    }
    let mut command = Command::new("unshare");
    command.arg("--net").arg(std::env::current_exe()?).args(["--exact", name]);
    let output = command.env(IS_INSIDE, "1").output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    Ok(true)
}

fn address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, 1 + node as u8)
}

fn run(words: &[String], line: &str) -> Result {
    let words = Vec::from_iter(words.iter().map(String::as_str).chain(line.split(' ')));
    let output = Command::new(words[0]).args(&words[1..]).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    output.status.success().then_some(()).ok_or_else(|| format!("{line}: {said}").into())
}

impl Network {
    pub(super) fn new() -> Result<Network> {
        assert!(
            std::env::var_os(IS_INSIDE).is_some(),
            "this would change the machine's own network"
        );
        run(&[], "ip link add hub type bridge")?;
        run(&[], "ip address add 10.0.0.100/24 dev hub")?;
        run(&[], "ip link set hub up")?;
        let mut network = Network { holders: Vec::new() };
        for node in 0..3 {
            let mut command = Command::new("unshare");
            command.args(["--net", "sh", "-c", "echo; exec cat"]);
            let mut holder = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
            // It prints once it is in its namespace.
            let output = holder.0.stdout.as_mut().ok_or("the holder has no output")?;
            BufReader::new(output).lines().next().ok_or("no namespace was made")??;
            let pid = holder.0.id();
            network.holders.push(holder);

            run(&[], &format!("ip link add port{node} type veth peer name eth0 netns {pid}"))?;
            run(&[], &format!("ip link set port{node} master hub up"))?;
            let inside = network.prefix(node);
            run(&inside, &format!("ip address add {}/24 dev eth0", address(node)))?;
            run(&inside, "ip link set eth0 up")?;
            run(&inside, "ip link set lo up")?;
        }
        Ok(network)
    }

    /// Returns two addresses for each node.
    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        (0..3).flat_map(|node| [6000, 8000].map(|port| (address(node), port).into())).collect()
    }

    /// Returns the words that run a command in a node's namespace.
    pub(super) fn prefix(&self, node: usize) -> Vec<String> {
        let pid = self.holders[node].0.id().to_string();
        ["nsenter", "--net", "--target", &pid].map(str::to_owned).into()
    }

    /// Has the packets that one node sends to another vanish, with no error. They are sent to a
    /// hardware address that nobody has. The other direction, and the clients, are left alone.
    pub(super) fn cut(&self, from: usize, to: usize) -> Result {
        let nowhere = "lladdr 02:00:00:00:00:ff nud permanent";
        run(&self.prefix(from), &format!("ip neighbour replace {} dev eth0 {nowhere}", address(to)))
    }

    pub(super) fn heal(&self, from: usize, to: usize) -> Result {
        run(&self.prefix(from), &format!("ip neighbour delete {} dev eth0", address(to)))
    }
}
