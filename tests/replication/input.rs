//! A node whose stdin fails.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::cluster::{Cluster, TAKE_OVER, record, wait_until_settled};
use crate::node::Node;

/// Starts a cluster under `policy`, and commits record 0. Also returns the socket that is `a`'s
/// stdin. It has bytes unread, so `a`'s read fails once it is closed.
fn start(policy: &str) -> (Cluster, [Node; 3], UnixStream) {
    let (writer, mut input) = UnixStream::pair().unwrap();
    input.write_all(b"unread").unwrap();
    let cluster = Cluster::of("abc");
    let line = format!("primary --initial-policy {policy} --then-follow HOSTS");
    let a = Node::spawn_reading(&mut cluster.node("a", &line), OwnedFd::from(input));
    let [b, c] = ["b", "c"].map(|dir| cluster.follow(dir));
    writeln!(&writer, "{}", record(0)).unwrap();
    a.line();
    wait_until_settled(&[&a, &b, &c]);
    (cluster, [a, b, c], writer)
}

#[test]
fn a_failed_read_ends_a_node_in_whatever_role_it_has_by_then() {
    for leads_again in [false, true] {
        let (cluster, [mut a, b, _c], writer) = start("ANY_2_(a,b,c)");
        cluster.hand_over("b", &a);
        if leads_again {
            cluster.hand_over("a", &b);
        }
        drop(writer);
        a.says("error: cannot read line 2");
        assert_eq!(a.exit_code(), Some(1));
    }
}

#[test]
fn a_failed_read_is_named_even_after_a_line_whose_outcome_is_unknown() {
    let (cluster, [mut a, b, c], writer) = start("ANY_3_(a,b,c)");
    // Without `c`, the second line cannot commit.
    drop(c);
    writeln!(&writer, "{}", record(1)).unwrap();
    cluster.wait_until_holds("b", 0..=1);
    drop(b);
    let _b = cluster.run("b", TAKE_OVER);
    a.says("not every line was reported");

    drop(writer);
    a.says("error: cannot read line 3");
    a.says("error: outcome unknown");
    assert_eq!(a.exit_code(), Some(3));
}
