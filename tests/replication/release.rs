//! Today's command beside the released one: each follows the other, and today's opens the other's logs.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::tempdir;

use crate::node::{Node, command, command_of, stderr, stdout};
use crate::support::wait_until;

const RELEASE: &str = "aeee7f4";
const LISTEN: &str = "--listen 127.0.0.1:0";

type Version = fn(&Path, &str) -> Command;

fn released(dir: &Path, line: &str) -> Command {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-command");
        stdout(Command::new(script).arg(RELEASE)).trim_end().to_owned()
    });
    command_of(&PROGRAM, dir, line)
}

fn today(dir: &Path, line: &str) -> Command {
    command(dir, line)
}

fn json(command: &mut Command) -> Value {
    serde_json::from_str(&stdout(command.arg("--json"))).unwrap()
}

/// Later versions may add fields, but keep each that there was.
#[track_caller]
fn assert_extends(new: &Value, old: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(name, old)| {
            assert_extends(new.get(name).unwrap_or_else(|| panic!("no {name} in {new}")), old);
        }),
        Value::Array(items) => {
            assert_eq!(new.as_array().map(Vec::len), Some(items.len()), "{new} and {old}");
            items.iter().enumerate().for_each(|(index, old)| assert_extends(&new[index], old));
        }
        _ => assert_eq!(new, old),
    }
}

/// Runs a primary of one version with a standby of the other, which a third node follows in turn.
fn replicate(ours: Version, theirs: Version, flags: &str) {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    fs::write(dir.join("password"), "hunter2").unwrap();
    fs::write(dir.join("admin"), "hunter3").unwrap();
    let node = |version: Version, line: String| {
        Node::spawn(&mut version(
            dir,
            &format!("{line} --password-file password --segment-bytes 64kB"),
        ))
    };
    let standby = |version, name: &str, upstream: &Node, flags: &str| {
        let url = upstream.url();
        node(version, format!("standby --dir {name} --name {name} --primary {url} {flags}"))
    };
    let ask =
        |version: Version, line: String| version(dir, &format!("{line} --password-file password"));

    let line = format!("primary --dir p {LISTEN} --admin-password-file admin {flags}");
    let primary = node(ours, format!("{line} --policy a"));
    let a = standby(theirs, "a", &primary, &format!("--slot a {LISTEN}"));
    let c = standby(ours, "c", &a, "--slot c");
    let records = ["one".to_owned(), String::new(), "x".repeat(300_000)];
    for record in &records {
        primary.commit(record);
        assert!(a.line() == *record && c.line() == *record);
    }
    c.stop();

    let url = primary.url();
    let status = |version| json(&mut ask(version, format!("status {url}")));
    wait_until("the standby has reported all", || {
        let status = status(theirs);
        [&status["released"]["apply"], &status["slots"][0]["restart"]] == [&status["flushed"]; 2]
    });
    assert_extends(&status(today), &status(released));
    let mut wrong = theirs(dir, &format!("status {url} --password-file admin"));
    assert!(stderr(&mut wrong, 1).contains("authentication failed"));

    // With the standby away, only the other version's change of policy can release this commit.
    a.stop();
    primary.send("two");
    stdout(&mut theirs(dir, &format!("policy {url}  --password-file admin")));
    let end = primary.line();
    stdout(&mut theirs(dir, &format!("policy {url} ANY_1_(a,b) --password-file admin")));
    assert_eq!(stdout(&mut ask(theirs, format!("policy {url}"))), "ANY 1 (a, b)\n");

    // The standby resumes from its slot, in the epoch that a crash of the primary begins.
    drop(primary);
    let primary = node(ours, line);
    let a = standby(theirs, "a", &primary, &format!("--slot a --from {end}"));
    primary.commit("three");
    assert_eq!(a.line(), "three");
    [primary, a].into_iter().for_each(Node::stop);
    let all = records.join("\n") + "\ntwo\nthree\n";
    assert!(stdout(&mut ours(dir, "cat p")) == all && stdout(&mut theirs(dir, "cat a")) == all);
}

#[test]
fn with_the_release_as_the_primary_todays_standby_follows() {
    replicate(released, today, "--durability apply");
    replicate(released, today, "--send-early");
}

#[test]
fn with_the_release_as_the_standby_todays_primary_commits() {
    replicate(today, released, "--durability apply");
    replicate(today, released, "--send-early");
}

#[test]
fn with_the_release_as_a_standby_an_expression_releases_commits() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let line = format!("primary --dir p {LISTEN} --policy ANY_1_(old,x)_AND_ANY_1_(new)");
    let primary = Node::spawn(&mut today(dir, &line));
    let standbys = [(released as Version, "old"), (today, "new")].map(|(version, name)| {
        let line = format!("standby --dir {name} --name {name} --primary {}", primary.url());
        Node::spawn(&mut version(dir, &line))
    });
    primary.commit("one");
    assert!(standbys.iter().all(|standby| standby.line() == "one"));
}

#[test]
fn with_the_release_as_their_writer_logs_open_today() {
    for (is_killed, flags) in [
        (false, "--durability on"),
        (true, "--durability on"),
        (true, "--send-early"),
        (false, "--retain 8kB"),
        (true, "--retain 8kB"),
    ] {
        println!("killed: {is_killed}, {flags}");
        let dir = tempdir().unwrap();
        let dir = dir.path();
        let start = |version: Version, line: &str| {
            Node::spawn(&mut version(dir, &format!("{line} --segment-bytes 4kB")))
        };
        let follow = |version, name: &str, upstream: &Node| {
            let url = upstream.url();
            start(
                version,
                &format!("standby --dir {name} --name {name} --slot {name} --primary {url}"),
            )
        };
        let primary = start(released, &format!("primary --dir p --policy a {LISTEN} {flags}"));
        let a = follow(released, "a", &primary);
        let records: Vec<_> = (0..40).map(|number| format!("{number:1000}\n")).collect();
        for record in &records {
            primary.commit(record.trim_end());
            assert_eq!(a.line(), record.trim_end());
        }
        let is_trimmed = flags.contains("--retain");
        wait_until("it is trimmed", || (primary.status()["start"] != "0/40000000") == is_trimmed);
        for mut node in [primary, a] {
            if is_killed { node.kill() } else { node.stop() }
        }

        for log in ["p", "a"] {
            let inspect = |version: Version| json(&mut version(dir, &format!("inspect {log}")));
            assert_extends(&inspect(today), &inspect(released));
        }
        let kept = stdout(&mut released(dir, "cat p"));
        assert!(kept.len() >= 8000 && records.concat().ends_with(&kept));

        let primary = start(today, &format!("primary --dir p {LISTEN}"));
        let status = primary.status();
        assert_eq!([&status["policy"], &status["slots"][0]["name"]], ["FIRST 1 (a)", "a"]);
        let a = follow(today, "a", &primary);
        primary.commit("today");
        [primary, a].into_iter().for_each(Node::stop);
        assert!(stdout(&mut today(dir, "cat p")) == kept + "today\n");
        assert!(stdout(&mut today(dir, "cat a")) == records.concat() + "today\n");

        for line in ["primary --dir p", "cat a", "inspect a"] {
            let refusal = stderr(&mut released(dir, line), 1);
            assert!(refusal.contains("has format version 2"), "{refusal}");
        }
    }
}
