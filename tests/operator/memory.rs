//! Settings that need more memory than `ulimit -v` allows.

use std::path::Path;
use std::process::Command;

use commitwait::wal::{Error, Options};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::tempdir;

use crate::node::{Node, command, command_of, stderr, stdout};

/// The command for `line`, with this much address space.
fn limited(dir: impl AsRef<Path>, kilobytes: u32, line: &str) -> Command {
    let mut command = command_of("/bin/sh", dir, "-c");
    command.arg(format!(r#"ulimit -v {kilobytes} && exec "$0" "$@""#));
    // Otherwise glibc takes 64 MiB for each thread, and what is left depends on the number of cores.
    command.env("MALLOC_ARENA_MAX", "1").env("TOKIO_WORKER_THREADS", "2");
    command.arg(env!("CARGO_BIN_EXE_commitwait")).args(line.split(' '));
    command
}

/// What a command says that must fail, and not abort.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    String::from_utf8(output.stderr).unwrap().replace('-', "_")
}

#[test]
fn a_node_whose_buffers_do_not_fit_names_the_setting_and_leaves_its_log_as_it_was() {
    let dir = tempdir().unwrap();
    let line = "primary --dir p --policy= --segment-bytes 4kB --listen 127.0.0.1:0";
    let primary = Node::spawn(&mut limited(&dir, 1_000_000, line));
    primary.commit("one");
    let standby = format!("standby --dir a --name a --primary {}", primary.url());
    let too_large =
        |line| refusal(&mut limited(&dir, 1_000_000, &format!("{line} --max-record-bytes 1GB")));
    assert!(too_large(&*standby).contains("max_record_bytes"));
    primary.stop();

    let before = stdout(&mut command(&dir, "inspect p"));
    assert!(too_large(line).contains("max_record_bytes"));
    assert_eq!(stdout(&mut command(&dir, "inspect p")), before);
}

#[test]
fn a_reader_reports_a_record_that_does_not_fit() {
    let dir = tempdir().unwrap();
    let wal = Options::new().max_record_bytes(64 << 20).open(dir.path().join("p")).unwrap();
    wal.commit_blocking("small").unwrap();
    let cat = || limited(&dir, 64 << 10, "cat p");
    assert_eq!(stdout(&mut cat()), "small\n");
    wal.commit_blocking(vec![0; 64 << 20]).unwrap();
    assert!(stderr(&mut cat(), 1).contains("max_record_bytes"));
}

#[test]
fn a_primary_reports_a_line_that_does_not_fit() {
    let dir = tempdir().unwrap();
    // The log's buffers take 256 MiB, and there is no room for a line of 128 MiB as well.
    let mut primary = limited(&dir, 380 << 10, "primary --dir p --max-record-bytes 128MB");
    let input = tempfile::tempfile().unwrap();
    input.set_len(128 << 20).unwrap();
    let said = stderr(primary.stdin(input), 1);
    assert!(said.contains("cannot read line 1: memory ran out"), "{said}");
}

#[test]
fn load_names_the_flag_that_needs_too_much_memory() {
    let dir = tempdir().unwrap();
    let load = |flags| limited(&dir, 1_000_000, &format!("load -d 10ms --dir . {flags}"));
    for (flags, named) in [
        ("--clients 1000000", "--clients 1000000 needs"),
        ("--clients 1000000 --rate 1k --standbys 0", "--clients 1000000 needs"),
        ("--standbys 100", "--standbys 100 needs"),
    ] {
        let said = stderr(&mut load(flags), 1);
        assert!(said.contains(named), "{said}");
    }
    assert!(stdout(&mut load("--clients 10000")).contains("10000, at durability"));
}

/// It limits the memory of its process, so it runs again in a process of its own.
#[test]
fn opening_a_log_whose_buffers_do_not_fit_is_an_error() {
    const NAME: &str = "memory::opening_a_log_whose_buffers_do_not_fit_is_an_error";
    if !crate::is_alone(NAME) {
        return;
    }
    let (dir, limit) = (tempdir().unwrap(), getrlimit(Resource::As));
    setrlimit(Resource::As, Rlimit { current: Some(1 << 30), ..limit }).unwrap();
    let error = Options::new().buffer_bytes(1 << 30).open(&dir).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { bytes, .. } if bytes == 1 << 30), "{error}");
    assert!(error.to_string().contains("buffer_bytes"), "{error}");
    Options::new().open(&dir).unwrap().commit_blocking("one").unwrap();
}
