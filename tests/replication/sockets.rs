//! Sockets that a node is given, and sockets that its clients drop.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use commitwait::replication::{Durability, Listen, Primary, Standby};
use commitwait::{Mode, WaitErrorKind};
use tempfile::tempdir;

use crate::node::{Node, command};
use crate::support::wait_until;

#[test]
fn a_primary_serves_a_socket_that_outlives_it() {
    let (runtime, dir) = (tokio::runtime::Runtime::new().unwrap(), tempdir().unwrap());
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, listen) = (socket.local_addr().unwrap(), Listen::on_socket(socket));
    for _ in 0..2 {
        let builder = Primary::builder(dir.path().join("p")).policy("a".parse().unwrap());
        let primary = runtime.block_on(builder.listen(listen.clone()).open()).unwrap();
        assert_eq!(primary.local_addr(), Some(address));
        let end = primary.commit_blocking("x", Durability::Local).unwrap().lsn();
        let wait = |timeout| primary.wait_blocking_timeout(end, Durability::On, timeout);
        assert_eq!(wait(Duration::from_millis(1)).unwrap_err().kind(), WaitErrorKind::TimedOut);

        let builder = Standby::builder(dir.path().join("a"), address.into(), "a");
        let standby = runtime.block_on(builder.open()).unwrap();
        assert_eq!(wait(Duration::MAX).unwrap(), Durability::On);
        let requirement = primary.require("a".parse().unwrap()).unwrap();
        requirement.wait_blocking_timeout(end, Mode::Apply, Duration::MAX).unwrap();
        runtime.block_on(standby.shutdown()).unwrap();
        runtime.block_on(primary.shutdown()).unwrap();
    }
}

#[test]
fn a_client_that_leaves_with_an_answer_unread_causes_no_warning() {
    let dir = tempdir().unwrap();
    let mut primary = command(&dir, "primary --dir p --policy= --listen 127.0.0.1:0");
    let primary = Node::spawn(primary.env("RUST_LOG", "commitwait=debug"));
    primary.commit("the log is open");
    let mut client = TcpStream::connect(("127.0.0.1", primary.port)).unwrap();
    client.write_all(b"\0\0\0\x10\0\x03\0\0user\0u\0\0").unwrap();
    let mut answer = [0; 4096];
    wait_until("the server is ready for a command", || {
        let bytes = client.peek(&mut answer).unwrap();
        answer[..bytes].ends_with(b"Z\0\0\0\x05I")
    });
    drop(client);
    assert!(primary.says("the connection broke").contains("a connection has ended"));
}
