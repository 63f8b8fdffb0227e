//! A node whose stdin fails.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::cluster::{Cluster, TAKE_OVER, record, wait_until_settled};
use crate::node::Node;

#[test]
fn a_failed_read_is_named_even_after_a_line_whose_outcome_is_unknown() {
    // A read of a socket fails once its other end is closed with bytes unread.
    let (writer, mut input) = UnixStream::pair().unwrap();
    input.write_all(b"unread").unwrap();
    let cluster = Cluster::of("abc");
    let line = "primary --initial-policy ANY_3_(a,b,c) --then-follow HOSTS";
    let mut a = Node::spawn_reading(&mut cluster.node("a", line), OwnedFd::from(input));
    let [b, c] = ["b", "c"].map(|dir| cluster.follow(dir));
    writeln!(&writer, "{}", record(0)).unwrap();
    a.line();
    wait_until_settled(&[&a, &b, &c]);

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
