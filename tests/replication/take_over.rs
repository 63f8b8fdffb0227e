//! Changing the primary with the command.

use std::fs;

use rustix::process::Signal;
use tempfile::{TempDir, tempdir};
use tokio::net::TcpSocket;

use crate::node::{Node, command, stderr, stdout};
use crate::support::wait_until;

/// Three nodes with fixed addresses.
struct Cluster {
    dir: TempDir,
    /// A bound socket keeps its port from other tests, and lets a node listen there all the same.
    ports: [TcpSocket; 3],
}

impl Cluster {
    /// Starts the primary `a` with `flags`, and the standbys `b` and `c`, and commits "first".
    fn start(flags: &str) -> (Cluster, [Node; 3]) {
        let reserve = |()| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).map(|()| socket).unwrap()
        };
        let cluster = Cluster { dir: tempdir().unwrap(), ports: [(); 3].map(reserve) };
        let a = cluster.run("primary", "a", &format!("--policy ANY_2_(a,b,c){flags}"));
        let nodes = [a, cluster.follow("b", ""), cluster.follow("c", "")];
        nodes[0].commit("first");
        let counts = |node: &Node| {
            cluster.command(&format!("status {} --json", node.url())).output().unwrap().stdout
        };
        wait_until("every node to count", || {
            nodes
                .iter()
                .all(|node| String::from_utf8_lossy(&counts(node)).contains(r#""counts":true"#))
        });
        (cluster, nodes)
    }

    /// The command for `line`, in which `HOSTS` stands for the URL of all three nodes.
    fn command(&self, line: &str) -> std::process::Command {
        let hosts: Vec<_> =
            self.ports.iter().map(|it| it.local_addr().unwrap().to_string()).collect();
        command(&self.dir, &line.replace("HOSTS", &format!("postgres://{}", hosts.join(","))))
    }

    fn node(&self, role: &str, name: &str, flags: &str) -> std::process::Command {
        let address = self.ports["abc".find(name).unwrap()].local_addr().unwrap();
        self.command(&format!("{role} --dir {name} --name {name} --listen {address} {flags}"))
    }

    fn run(&self, role: &str, name: &str, flags: &str) -> Node {
        Node::spawn(&mut self.node(role, name, flags))
    }

    fn follow(&self, name: &str, flags: &str) -> Node {
        self.run("standby", name, &format!("--primary HOSTS{flags}"))
    }

    /// Runs `b` as the primary. While it takes over it listens as a standby too.
    fn take_over(&self) -> Node {
        let b = self.run("primary", "b", "--take-over HOSTS");
        b.says("took over");
        b
    }

    /// Returns what a take-over by the stopped node `b` would change on it and on the running `c`.
    /// That leaves out the control file of `c`, which it rewrites by itself to note its progress.
    fn stored(&self) -> [Vec<u8>; 3] {
        ["b/control", "b/standing.meta", "c/standing.meta"]
            .map(|file| fs::read(self.dir.path().join(file)).unwrap())
    }
}

#[test]
fn after_a_kill_one_command_takes_over_and_the_old_primary_rejoins() {
    let (cluster, [mut a, b, mut c]) = Cluster::start("");
    b.stop();
    a.commit("only on a and c");
    c.kill();
    a.send("never acknowledged");
    wait_until("the record to be flushed", || {
        stdout(&mut cluster.command("cat a")).contains("never")
    });
    a.kill();

    let c = cluster.follow("c", "");
    let before = cluster.stored();
    let plan = stdout(&mut cluster.node("primary", "b", "--take-over HOSTS --dry-run"));
    assert!(plan.starts_with("b would open term 2") && plan.contains("from c at"), "{plan}");
    assert!(before == cluster.stored());

    let b = cluster.take_over();
    b.commit("second");
    let expected = ["first", "only on a and c", "second"];
    assert_eq!([(); 3].map(|()| c.line()), expected);
    let status = stdout(&mut cluster.command("status HOSTS"));
    assert!(status.contains("name      b\nterm      2\ntake-over it counts"), "{status}");

    assert!(
        stderr(&mut cluster.node("standby", "a", "--primary HOSTS"), 1)
            .contains("commitwait rewind")
    );
    let a = cluster.follow("a", " --auto-rewind");
    assert_eq!([(); 3].map(|()| a.line()), expected);
}

#[test]
fn a_switchover_ends_the_old_primary_or_makes_it_a_standby() {
    let (cluster, [mut a, b, _c]) = Cluster::start("");
    b.stop();
    let mut b = cluster.take_over();
    assert_eq!(a.exit_code(), Some(0));
    assert!(
        stderr(&mut cluster.node("primary", "a", "--timeout 1s"), 1)
            .contains("start it as a standby")
    );

    b.commit("second");
    let a = cluster.run("primary", "a", "--take-over HOSTS");
    a.commit("back on a");
    assert_eq!(b.exit_code(), Some(0));

    let (cluster, [a, b, c]) = Cluster::start(" --then-follow HOSTS");
    b.stop();
    c.freeze();
    cluster.take_over().commit("with the vote of a");
    assert_eq!(a.status()["role"], "standby");
    a.stop();
}

#[test]
fn a_take_over_that_is_not_safe_names_who_is_needed_and_can_be_forced() {
    let (cluster, [a, b, c]) = Cluster::start("");
    stdout(&mut cluster.command("policy HOSTS ANY_1_(a,b,c) --wait"));
    wait_until("the standbys to know", || {
        [&b, &c].iter().all(|it| it.status()["in_force"][0]["policy"] == "ANY 1 (a, b, c)")
    });
    b.stop();
    drop(a);
    // With only hosts that answer, the refusal need not wait for any.
    let before = cluster.stored();
    let said = stderr(&mut cluster.node("primary", "b", &format!("--take-over {}", c.url())), 1);
    assert!(said.contains("needs more of a"), "{said}");
    assert!(before == cluster.stored());

    let b = cluster.run("primary", "b", &format!("--take-over {} --force", c.url()));
    assert!(b.says("forcing a take-over").contains("needs more of a"));
    b.commit("second");
}

#[test]
fn a_change_of_policy_that_cannot_settle_is_left_pending() {
    let (cluster, [a, b, c]) = Cluster::start("");
    drop((b, c));
    let said = stderr(&mut cluster.command("policy HOSTS ANY_1_(b) --wait --timeout 100ms"), 3);
    assert!(said.contains("pending"), "{said}");
    wait_until("the change to arrive", || a.status()["policy"] == "ANY 2 (a, b, c) AND ANY 1 (b)");
    assert!(stderr(&mut cluster.command("policy HOSTS ANY_1_(a)"), 0).contains("pass --wait"));
    a.commit("passes");
}

#[test]
fn a_standby_resumes_from_a_position_and_a_bounded_primary_still_stops() {
    let (cluster, [mut a, b, c]) = Cluster::start(" --max-unreleased-bytes 1");
    b.stop();
    let b = cluster.follow("b", " --show-position");
    let position = b.line().strip_suffix("\tfirst").unwrap().to_owned();
    b.stop();
    a.commit("second");
    assert_eq!(cluster.follow("b", &format!(" --from {position}")).line(), "second");

    drop(c);
    a.send("waits for a standby\nwaits for room");
    a.says("commits are blocked");
    a.signal(Signal::TERM);
    assert!(a.says("no line from this one on").contains("line=4"));
    assert_eq!(a.exit_code(), Some(3));
}
