//! A process that is short of file descriptors.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use commitwait::wal::Options;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::tempdir;

use crate::node::Node;

#[test]
fn connections_are_refused_before_the_log_runs_out_of_descriptors() {
    let dir = tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_commitwait")]);
    command.args("primary --dir p --policy= --segment-bytes 4kB --listen 127.0.0.1:0".split(' '));
    let primary = Node::spawn(command.current_dir(&dir));

    let connect = || TcpStream::connect(("127.0.0.1", primary.port)).unwrap();
    let mut idle: Vec<_> = (0..128).map(|_| connect()).collect();
    primary.says("short of file descriptors");
    for _ in 0..5 {
        primary.commit(&"x".repeat(3000));
    }

    // A connection that was admitted is still served: it is told that there is no TLS.
    let mut answer = [0];
    idle[0].write_all(&[0, 0, 0, 8, 4, 210, 22, 47]).unwrap();
    idle[0].read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"N");
}

/// It takes every descriptor of its process, so it runs again in a process of its own.
#[test]
fn a_log_goes_on_when_its_program_has_taken_every_descriptor() {
    const NAME: &str = "resources::a_log_goes_on_when_its_program_has_taken_every_descriptor";
    if !crate::is_alone(NAME) {
        return;
    }
    let (dir, limit) = (tempdir().unwrap(), getrlimit(Resource::Nofile));
    let wal = Options::new().segment_bytes(4096).open(&dir).unwrap();
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..limit }).unwrap();
    let taken: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    for _ in 0..20 {
        wal.commit_blocking([1; 3000]).unwrap();
    }
    wal.trim_blocking(wal.end()).unwrap();
    wal.close_blocking().unwrap();
    drop(taken);
}
