//! `trim`, `slot`, and the warnings of `policy` and `status`.

use serde_json::Value;
use tempfile::tempdir;

use crate::node::{Node, command, stderr, stdout};

#[test]
fn slots_are_listed_created_and_dropped_and_hold_back_a_trim_of_the_stopped_log() {
    let dir = tempdir().unwrap();
    let line = "primary --dir p --policy= --segment-bytes 4kB --listen 127.0.0.1:0";
    let primary = Node::start(&dir, line);
    let slot =
        |action: &str, rest: &str| command(&dir, &format!("slot {action} {}{rest}", primary.url()));
    assert_eq!(stdout(&mut slot("list", "")), "");
    stdout(&mut slot("create", " archive"));
    let first = primary.commit("first");
    assert_eq!(
        stdout(&mut slot("create", " feed --logical")),
        format!("slot feed keeps the log from {first}\n")
    );
    assert!(stderr(&mut slot("create", " feed"), 1).contains("exists already"));
    assert!(stderr(&mut slot("drop", " other"), 1).contains("no slot other"));
    stdout(&mut slot("drop", " archive"));
    let listed: Value = serde_json::from_str(&stdout(&mut slot("list", " --json"))).unwrap();
    assert_eq!(listed, primary.status()["slots"]);
    assert_eq!(
        stdout(&mut slot("list", "")),
        format!("slot feed (logical, idle) keeps the log from {first}\n")
    );

    let long = primary.commit(&"x".repeat(20_000));
    primary.commit("last");
    drop(primary);
    stderr(&mut command(&dir, "trim p"), 2);
    assert!(stderr(&mut command(&dir, "trim nowhere --retain 0"), 1).contains("no log"));
    let said = stdout(&mut command(&dir, &format!("trim p --to {long}")));
    assert!(said.starts_with(&format!("the log starts at {first}, because slot feed")), "{said}");
    let said = stdout(&mut command(&dir, &format!("trim p --to {long} --force")));
    assert!(said.starts_with(&format!("the log starts at {long}, although slot feed")), "{said}");
    assert_eq!(stdout(&mut command(&dir, "cat p")), "last\n");
}

#[test]
fn a_policy_that_cannot_be_met_is_named_by_the_primary_by_policy_and_by_status() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, "primary --dir p --policy= --listen 127.0.0.1:0");
    let reason = "needs 3 standbys but names only 2";
    let set = format!("policy {} ANY_3_(a,_b)", primary.url());
    assert!(stderr(&mut command(&dir, &set), 0).contains(reason));
    assert!(primary.says("no commit can pass").contains(reason));
    assert_eq!(primary.status()["alerts"][0]["kind"], "too_few_voters");
    let status = stdout(&mut command(&dir, &format!("status {}", primary.url())));
    assert!(status.contains("\nALERT too_few_voters: ") && status.contains(reason), "{status}");
}
