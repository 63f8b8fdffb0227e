//! Policy expressions on the command line.

use serde_json::json;
use tempfile::tempdir;

use crate::cluster::wait_until_settled;
use crate::node::{Node, command, stderr, stdout};

fn explain(policy: &str) -> String {
    stdout(command("/", "policy --explain").arg(policy))
}

#[test]
fn a_policy_is_explained_with_no_server() {
    assert_eq!(
        explain("2 of (any 1 (a1, a2), any 1 (b1, b2), first 1 (\"c-1\") and any 1 (A1, c2))"),
        "\
policy    2 OF (ANY 1 (a1, a2), ANY 1 (b1, b2), FIRST 1 (\"c-1\") AND ANY 1 (A1, c2))
standbys  6 named
can lose  any 2 of the 6 named; losing 3 can stop commits

a commit needs any 2 of these:
  any 1 of (a1, a2)
  any 1 of (b1, b2)
  all of these:
    the first 1 streaming of (\"c-1\")
    any 1 of (A1, c2)
"
    );
    for (policy, words) in [
        ("", "commits wait for no standby"),
        ("a", "none of the 1 named; losing 1 can stop commits"),
        ("ANY 2 (a, A)", "no commit can pass"),
        ("ANY 2 (*)", "depends on how many standbys match *"),
        ("ANY 1 (a, b, *)", "any 1 of the 2 named, if no others are connected"),
        ("\"a\nb\"", r#"("a\nb")"#),
    ] {
        assert!(explain(policy).contains(words), "{}", explain(policy));
    }
    assert!(stderr(&mut command("/", "policy --explain ANY_1_(a)_OR"), 2).contains("character 13"));
    stderr(&mut command("/", "policy --explain a postgres://127.0.0.1:1"), 2);
    assert!(stderr(&mut command("/", "policy"), 2).contains("<URL>"));
}

#[test]
fn the_status_names_a_short_operand_and_a_restart_keeps_the_operators_policy() {
    let dir = tempdir().unwrap();
    let line = "primary --dir p --listen 127.0.0.1:0 --initial-policy ANY_1_(a)_AND_ANY_1_(b,c)";
    let primary = Node::start(&dir, line);
    let url = primary.url();
    let a = Node::start(&dir, &format!("standby --dir a --name a --primary {url}"));
    primary.send("x");
    a.says("streaming");
    assert!(primary.says("commits are blocked").contains("the operand ANY 1 (b, c) is short"));

    let either = stdout(&mut command(&dir, &format!("policy {url} ANY_1_(a)_or_ANY_1_(b,c)")));
    primary.line();
    assert_eq!(a.line(), "x");
    assert_eq!(primary.status()["short_operands"], json!(["ANY 1 (b, c)"]));
    let summary = stdout(&mut command(&dir, &format!("status {url}")));
    assert!(summary.contains("\nshort     ANY 1 (b, c): too few are voting\n"), "{summary}");

    [a, primary].into_iter().for_each(Node::stop);
    assert_eq!(Node::start(&dir, line).status()["policy"], either.trim_end());
}

#[test]
fn a_standby_that_no_longer_listens_holds_up_no_change() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, "primary --dir p --listen 127.0.0.1:0 --policy a");
    let follow = format!("standby --dir a --name a --primary {}", primary.url());
    let a = Node::start(&dir, &format!("{follow} --listen 127.0.0.1:0"));
    wait_until_settled(&[&primary, &a]);
    a.stop();

    let change = |flags| command(&dir, &format!("policy {} ANY_1_(a,b) {flags}", primary.url()));
    assert!(stderr(&mut change("--timeout=1s --wait"), 3).contains("more of a have stored it"));
    let _a = Node::start(&dir, &follow);
    stdout(&mut change("--timeout=60s --wait"));
    primary.commit("x");
}
