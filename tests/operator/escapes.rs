//! Names and paths that hold a newline or an escape.

use std::fs;

use commitwait::wal::Options;
use tempfile::tempdir;

use crate::node::{Node, command, stderr, stdout};

const RAW: &str = "x\nforged\x1b[2J";
const ESCAPED: &str = r"x\nforged\u{1b}[2J";

#[track_caller]
fn assert_escaped(said: &str) {
    assert!(
        said.contains(ESCAPED) && !said.contains('\x1b') && !said.contains("\nforged"),
        "{said}"
    );
}

#[test]
fn an_event_escapes_a_name_in_the_policy() {
    let dir = tempdir().unwrap();
    let line = format!("primary --dir p --listen 127.0.0.1:0 --policy \"{RAW}\"");
    let primary = Node::start(&dir, &line);
    primary.send("one");
    assert_escaped(&primary.says("commits are blocked"));
}

#[test]
fn an_error_escapes_a_path_or_an_argument_and_takes_one_line() {
    let dir = tempdir().unwrap();
    for (line, code) in [
        (format!("cat {RAW}"), 1),
        (format!("cat p --from {RAW}"), 2),
        (format!("cat p --{RAW}"), 2),
        (format!("load --in-memory --kill-standby {RAW}@1s"), 2),
        (format!("status postgres://127.0.0.1:1 --password-file {RAW}"), 2),
        (RAW.to_owned(), 2),
    ] {
        let said = stderr(&mut command(&dir, &line), code);
        assert_escaped(&said);
        assert_eq!(said.lines().count(), 1, "{said}");
    }
    let said = stderr(&mut command(&dir, &format!("cat p postgres://a:hunter2@{RAW}")), 2);
    assert!(!said.contains("hunter2") && !said.contains("\nforged"), "{said}");
}

#[test]
fn the_summaries_of_load_and_inspect_escape_names_and_paths() {
    let dir = tempdir().unwrap();
    let line = format!("load --in-memory -c 1 -d 10ms --policy \"{RAW}\"");
    assert_escaped(&stdout(&mut command(&dir, &line)));

    let wal = Options::new().segment_bytes(4096).open(dir.path().join(RAW)).unwrap();
    wal.commit_blocking("one").unwrap();
    wal.close_blocking().unwrap();
    fs::write(dir.path().join(RAW).join("0000000040000000.wal"), [1; 4096]).unwrap();
    let output = command(&dir, &format!("inspect {RAW}")).output().unwrap();
    assert_escaped(&String::from_utf8(output.stdout).unwrap());
}

#[test]
fn a_programs_own_subscriber_is_given_escaped_paths() {
    let dir = tempdir().unwrap();
    let events = dir.path().join("events");
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(fs::File::create(&events).unwrap())
        .finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    Options::new()
        .segment_bytes(4096)
        .open(dir.path().join(RAW))
        .unwrap()
        .close_blocking()
        .unwrap();
    assert_escaped(&fs::read_to_string(events).unwrap());
}
