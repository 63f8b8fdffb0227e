//! A node that is given its socket, used from async and from blocking code.

use std::net::TcpListener;
use std::time::Duration;

use commitwait::replication::{Durability, Listen, Primary, Standby};
use commitwait::{Mode, WaitErrorKind};
use tempfile::tempdir;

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
