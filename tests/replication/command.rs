//! `primary`, `standby`, `status`, `policy`, `rewind` and `load`, run as a user runs them.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::tempdir;

use crate::node::{Node, command, stderr, stdout};
use crate::support::wait_until;

const PRIMARY: &str = "primary --dir p --segment-bytes 1MB --listen 127.0.0.1:0";

fn standby(dir: impl AsRef<Path>, upstream: &Node, name: &str, flags: &str) -> Node {
    let line = format!(
        "standby --dir {name} --name {name} --segment-bytes 1MB --primary {}",
        upstream.url()
    );
    Node::start(dir, format!("{line} {flags}").trim_end())
}

fn inspect(dir: impl AsRef<Path>, node: &str) -> Value {
    serde_json::from_str(&stdout(&mut command(dir, &format!("inspect {node} --json")))).unwrap()
}

#[test]
fn a_commit_waits_for_its_quorum_and_the_primary_says_whom_it_lacks() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, &format!("{PRIMARY} --policy ANY_2_(a,b) --durability apply"));
    let a = standby(&dir, &primary, "a", "--listen 127.0.0.1:0");
    let cascading = standby(&dir, &a, "c", "--show-lsn");
    primary.send("one");
    wait_until("a has the record", || primary.status()["standbys"][0]["flush"] == "0/40000018");
    let blocked = primary.says("commits are blocked");
    assert!(
        blocked.contains("waiting=1 ") && blocked.contains("\"b\" is not connected"),
        "{blocked}"
    );
    assert!(!primary.has_printed() && !a.has_printed());

    let b = standby(&dir, &primary, "b", "--slot b");
    let end = primary.line();
    assert_eq!([a.line(), b.line(), cascading.line()], ["one", "one", &format!("{end}\tone")]);

    let status = primary.status();
    let row = &status["standbys"][0];
    assert_eq!((&status["released"]["apply"], &row["apply"]), (&end.as_str().into(), &end.into()));
    assert_eq!((&row["sync_state"], &row["lag_bytes"]), (&"quorum".into(), &0.into()));
    assert_eq!((&row["buffer_hit_rate"], &status["slots"][0]["name"]), (&1.0.into(), &"b".into()));
    let counters = &status["counters"];
    assert_eq!((&counters["log_flushes"], &counters["log_flushed_bytes"]), (&1.into(), &24.into()));
    assert_eq!(
        (&counters["quorum_waits"], &counters["quorum_cancellations"]),
        (&1.into(), &0.into())
    );
    assert!(counters["quorum_releases"].as_u64() > Some(0), "{counters}");
    let summary = stdout(&mut command(&dir, &format!("status {}", a.url())));
    assert!(summary.contains("c does not vote: it follows a standby"), "{summary}");
    [cascading, a, primary, b].into_iter().for_each(Node::stop);
}

#[test]
fn a_new_policy_releases_at_once_and_outlives_a_crash() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, &format!("{PRIMARY} --policy ANY_2_(a,b)"));
    let a = standby(&dir, &primary, "a", "");
    primary.send("one");
    a.says("streaming");
    stdout(&mut command(&dir, &format!("policy {} ANY_1_(a,b)", primary.url())));
    primary.line();
    drop(primary);

    let primary = Node::start(&dir, PRIMARY);
    assert_eq!(stdout(&mut command(&dir, &format!("policy {}", primary.url()))), "ANY 1 (a, b)\n");
    drop(primary);
    assert!(stderr(&mut command(&dir, "primary --dir p"), 2).contains("could ever commit"));
}

#[test]
fn inspect_and_status_use_the_same_names_for_the_same_things() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, &format!("{PRIMARY} --policy a"));
    let _standby = standby(&dir, &primary, "a", "");
    let end = primary.commit("one").to_string();
    let (status, report) = (primary.status(), inspect(&dir, "p"));
    for name in ["log_id", "system_id", "role", "epoch", "start"] {
        assert!(!status[name].is_null() && status[name] == report[name], "{name}");
    }
    assert_eq!([&status["flushed"], &report["flushed"]], [end.as_str(); 2]);
}

#[test]
fn a_commit_that_times_out_has_an_unknown_outcome() {
    let dir = tempdir().unwrap();
    let mut primary = Node::start(&dir, &format!("{PRIMARY} --policy a --timeout 50ms"));
    primary.send("one");
    assert!(primary.says("outcome unknown").contains("\"a\" is not connected"));
    assert_eq!(primary.exit_code(), Some(3));
    assert!(!primary.has_printed());
}

#[test]
fn a_signal_lets_waiting_commits_finish() {
    let dir = tempdir().unwrap();
    let mut primary = Node::start(&dir, &format!("{PRIMARY} --policy a"));
    let a = standby(&dir, &primary, "a", "");
    let first = primary.commit("one").to_string();
    a.freeze();
    primary.send("two");
    wait_until("the record is flushed", || primary.status()["flushed"] != *first);
    primary.signal(Signal::TERM);
    a.thaw();
    assert_eq!(primary.line(), inspect(&dir, "a")["flushed"]);
    assert_eq!(primary.exit_code(), Some(0));
}

/// The procedure of `docs/failover.md`.
#[test]
fn failover_keeps_every_acknowledged_commit_and_the_old_primary_rejoins() {
    let dir = tempdir().unwrap();
    let old = Node::start(&dir, &format!("{PRIMARY} --policy ANY_1_(a,b)"));
    let (a, b) = (standby(&dir, &old, "a", ""), standby(&dir, &old, "b", ""));
    old.commit("on both");
    assert_eq!((a.line(), b.line()), ("on both".into(), "on both".into()));
    drop(a);
    let fork = old.commit("on b").to_string();
    drop(b);
    old.send("never acknowledged");
    wait_until("the record is flushed", || old.status()["flushed"] != *fork);
    drop(old);

    let rank = |node: &&str| {
        let report = inspect(&dir, node);
        (
            report["epoch"].as_u64(),
            report["flushed"].as_str().unwrap().parse::<commitwait::Lsn>().unwrap(),
        )
    };
    assert_eq!(["a", "b"].into_iter().max_by_key(rank), Some("b"));
    assert!(stderr(&mut command(&dir, "primary --dir b"), 1).contains("belongs to a standby"));
    assert!(stderr(&mut command(&dir, "primary --dir b --promote"), 2).contains("needs a policy"));
    let new =
        Node::start(&dir, "primary --dir b --promote --policy ANY_2_(a,p) --listen 127.0.0.1:0");
    let a = standby(&dir, &new, "a", &format!("--from {fork}"));

    let mut refused = standby(&dir, &new, "p", "");
    assert!(refused.says("error:").ends_with(&format!("commitwait rewind p --to {fork}")));
    assert_eq!(refused.exit_code(), Some(1));
    let said = stdout(&mut command(&dir, &format!("rewind p --to {fork}")));
    let saved = fs::read(dir.path().join(said.trim_end().rsplit(' ').next().unwrap())).unwrap();
    assert!(String::from_utf8_lossy(&saved).contains("never acknowledged"));

    let rejoined = standby(&dir, &new, "p", "");
    new.commit("after");
    assert_eq!(a.line(), "after");
    [new, a, rejoined].into_iter().for_each(Node::stop);
    for node in ["p", "a", "b"] {
        assert_eq!(stdout(&mut command(&dir, &format!("cat {node}"))), "on both\non b\nafter\n");
    }
}

#[test]
fn wrong_flags_are_refused_with_the_reason() {
    let dir = tempdir().unwrap();
    for (line, code, reason) in [
        ("primary --dir p --listen 127.0.0.1:0", 2, "(see --policy)"),
        (
            "primary --dir p --policy a --listen 127.0.0.1:0 --max-connections 0",
            2,
            "(see --max-connections)",
        ),
        ("standby --dir a --name= --primary postgres://127.0.0.1:1", 2, "--name"),
        ("primary --dir p --policy a", 2, "could ever commit"),
        ("primary --dir p --policy a --listen 0.0.0.0:0", 2, "(see --allow-no-password)"),
        ("primary --dir p --policy a --promote --listen 127.0.0.1:0", 1, "there is no log"),
        ("standby --dir a --name a --primary 127.0.0.1:1", 2, "postgres://"),
        ("standby --dir a --name a --primary postgres://127.0.0.1:1 --slot A-1", 2, "lower-case"),
        (
            "standby --dir a --name a --primary postgres://127.0.0.1:1 --segment-bytes 5",
            2,
            "power of two",
        ),
        ("policy postgres://u:x@h postgres://u:x@h", 2, "value '(a connection string)'"),
        ("rewind p --to 0/0", 1, "there is no log"),
    ] {
        let said = stderr(&mut command(&dir, line), code);
        assert!(said.contains(reason), "{line}: {said}");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn load_runs_the_whole_pipeline_and_cleans_up() {
    let dir = tempdir().unwrap();
    for flags in [
        "--clients 50",
        "--policy b,a --durability apply",
        "--standbys 1 --durability off --clients 1",
    ] {
        let line = format!("load --dir . --duration 200ms --json {flags}");
        let report: Value = serde_json::from_str(&stdout(&mut command(&dir, &line))).unwrap();
        assert!(
            report["commits"].as_u64() > Some(0) && report["buffer_hit_rate"].as_f64() > Some(0.0)
        );
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn idle_nodes_come_to_rest() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, &format!("{PRIMARY} --policy a --retain 1MB"));
    let a = standby(&dir, &primary, "a", "--slot a --retain 1MB");
    primary.commit("one");
    // How often each thread has run. One that polled, or kept a timer, would never stand still.
    let runs = || {
        let threads =
            [&primary, &a].map(|node| fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap());
        let status =
            |thread: fs::DirEntry| fs::read_to_string(thread.path().join("schedstat")).ok();
        threads.into_iter().flatten().flatten().map(status).collect::<Vec<_>>()
    };
    wait_until("no thread runs for two seconds", || {
        let before = runs();
        std::thread::sleep(std::time::Duration::from_secs(2));
        before.iter().all(Option::is_some) && before == runs()
    });
}
