//! Stored data always opens: today's command runs on copies of the nodes in `tests/data`.

use std::path::Path;

use serde_json::{Value, json};

use crate::cluster::{Cluster, TAKE_OVER, record, records};
use crate::node::{Node, stderr, stdout};
use crate::support::wait_until;

/// Returns a cluster whose directory is a copy of the samples in `name`.
fn copy(name: &str) -> Cluster {
    let cluster = Cluster::of("abc");
    cluster.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name), ".");
    cluster
}

fn inspect(samples: &Cluster, dir: &str) -> Value {
    serde_json::from_str(&stdout(&mut samples.command(&format!("inspect {dir} --json")))).unwrap()
}

/// Starts a node whose `line` gives its directory, and its name and address if it has any.
fn start(samples: &Cluster, line: &str) -> Node {
    Node::spawn(&mut samples.command(line))
}

/// The name, kind and position of each slot, in the order of their names.
fn slots(status: &Value) -> Vec<String> {
    let describe = |slot: &Value| {
        ["name", "kind", "restart"].map(|field| slot[field].as_str().unwrap()).join(" ")
    };
    let mut slots: Vec<_> = status["slots"].as_array().unwrap().iter().map(describe).collect();
    slots.sort();
    slots
}

#[test]
fn every_record_of_every_sample_reads_back() {
    let (first, second, third) = (copy("aeee7f4"), copy("69df590"), copy("format-3"));
    for (samples, dir, role, term, expected) in [
        (&first, "primary", "primary", 1, records(1..=10)),
        (&first, "standby", "standby", 1, records(1..=10)),
        (&first, "promoted", "primary", 2, records(1..=12)),
        (&second, "cluster/a", "standby", 2, records(1..=18)),
        (&second, "cluster/b", "primary", 2, records(1..=18)),
        (&second, "cluster/c", "standby", 2, records(1..=18)),
        (&second, "cluster/a-deposed", "primary", 1, records(1..=9) + "never released\n"),
        (&second, "cluster/c-restored", "standby", 2, records(1..=11)),
        (&second, "pending/a", "primary", 1, records(1..=3)),
        (&second, "pending/b", "standby", 1, records(1..=3)),
        (&second, "nameless/primary", "primary", 1, records(24..=34)),
        (&second, "nameless/standby", "standby", 1, records(1..=34)),
        (&second, "nameless/trimmed", "standby", 1, records(29..=32)),
        (&second, "nameless/copied", "standby", 1, records(29..=32)),
        (&second, "nameless/full-disk", "standby", 1, records(29..=32)),
        (&third, "a", "standby", 2, records(1..=18)),
        (&third, "b", "primary", 2, records(1..=18)),
        (&third, "c", "standby", 2, records(1..=18)),
        (&third, "a-deposed", "primary", 1, records(1..=9) + "never released\n"),
    ] {
        assert!(samples.cat(dir) == expected, "{dir}");
        let report = inspect(samples, dir);
        let epoch = report["epochs"].as_array().unwrap().last().unwrap();
        assert_eq!(json!([report["role"], epoch["term"]]), json!([role, term]), "{dir}");
    }
}

#[test]
fn a_nameless_primary_keeps_its_policy_and_slots_and_commits_with_its_old_standby() {
    for (name, first, last, end, slots_start) in [
        ("aeee7f4", 1, 10, "0/40001450", "0/40001040"),
        ("69df590/nameless", 24, 34, "0/40004510", "0/40004100"),
    ] {
        let samples = copy(name);
        let primary = start(&samples, "primary --dir primary --listen 127.0.0.1:0");
        let status = primary.status();
        let kept = json!([status["policy"], status["name"], status["term"]]);
        assert_eq!(kept, json!(["FIRST 1 (a)", null, 1]), "{name}");
        let expected = [
            format!("a physical {end}"),
            format!("archive physical {slots_start}"),
            format!("feed logical {slots_start}"),
        ];
        assert_eq!(slots(&status), expected);
        assert!(status["slots"].as_array().unwrap().iter().all(|slot| slot["lost"].is_null()));

        let line = format!("standby --dir standby --name a --slot a --primary {}", primary.url());
        let standby = start(&samples, &line);
        primary.commit(&record(last + 1));
        (1..=last + 1).for_each(|number| assert_eq!(standby.line(), record(number)));
        [primary, standby].into_iter().for_each(Node::stop);
        assert!(samples.cat("primary") == records(first..=last + 1), "{name}");
    }
}

#[test]
fn a_promoted_node_keeps_its_term_and_its_empty_policy() {
    let samples = copy("aeee7f4");
    let primary = start(&samples, "primary --dir promoted --listen 127.0.0.1:0");
    let status = primary.status();
    assert_eq!(json!([status["policy"], status["term"]]), json!(["", 2]));
    primary.commit(&record(13));
    samples.wait_until_holds("promoted", 1..=13);
}

#[test]
fn a_trim_goes_as_far_as_the_stored_released_position_and_no_further() {
    for (name, dir, start) in [
        ("69df590/nameless", "primary", "0/40004100"),
        // These have stored no released position, although their slots are far ahead.
        ("69df590/cluster", "a-deposed", "0/40000000"),
        ("aeee7f4", "primary", "0/40000000"),
    ] {
        let samples = copy(name);
        let end = inspect(&samples, dir)["flushed"].as_str().unwrap().to_owned();
        stdout(&mut samples.command(&format!("trim {dir} --to {end}")));
        assert_eq!(inspect(&samples, dir)["start"], start, "{name}");
    }
}

#[test]
fn standbys_that_were_trimmed_or_copied_catch_up_and_vote() {
    for (dir, name) in [("trimmed", "b"), ("copied", "c"), ("full-disk", "d")] {
        let samples = copy("69df590/nameless");
        let primary = start(&samples, "primary --dir primary --listen 127.0.0.1:0");
        let url = primary.url();
        let old = start(&samples, &format!("standby --dir standby --name a --primary {url}"));
        primary.commit(&record(35));
        let _new = start(&samples, &format!("standby --dir {dir} --name {name} --primary {url}"));
        samples.wait_until_holds(dir, 29..=35);

        stdout(&mut samples.command(&format!("policy {url} {name} --wait --timeout 60s")));
        old.stop();
        primary.commit(&record(36));
        samples.wait_until_holds(dir, 29..=36);
    }
}

#[test]
fn a_cluster_starts_again_and_a_standby_takes_over_when_its_primary_dies() {
    let samples = copy("69df590/cluster");
    let [a, b, c] = [samples.follow("a"), samples.run("b", "primary"), samples.follow("c")];
    b.commit(&record(19));
    for (node, name) in [(&a, "a"), (&b, "b"), (&c, "c")] {
        samples.wait_until_holds(name, 1..=19);
        let status = node.status();
        assert_eq!(json!([status["name"], status["term"]]), json!([name, 2]));
    }
    let status = b.status();
    assert_eq!(status["policy"], "ANY 2 (a, b, c)");
    for slot in ["a physical ", "c physical "] {
        assert!(slots(&status).iter().any(|kept| kept.starts_with(slot)), "{status}");
    }

    drop(b);
    c.stop();
    let c = samples.take_over("c");
    c.commit(&record(20));
    assert_eq!(c.status()["policy"], "ANY 2 (a, b, c)");
    samples.wait_until_holds("a", 1..=20);
}

#[test]
fn a_take_over_that_a_line_has_kept_from_before_the_upgrade_is_not_repeated() {
    let samples = copy("69df590/cluster");
    let b = samples.run("b", &format!("{TAKE_OVER} --force"));
    let _c = samples.follow("c");
    b.commit(&record(19));
    assert_eq!(b.status()["term"], 2);
}

#[test]
fn a_standby_takes_over_from_a_primary_that_never_starts_again() {
    for (candidate, other) in [("a", "c"), ("c", "a")] {
        let samples = copy("69df590/cluster");
        let _standby = samples.follow(other);
        let primary = samples.take_over(candidate);
        primary.commit(&record(19));
        let status = primary.status();
        assert_eq!(json!([status["policy"], status["term"]]), json!(["ANY 2 (a, b, c)", 3]));
        samples.wait_until_holds(other, 1..=19);
    }
}

#[test]
fn a_deposed_primary_sets_its_unreleased_record_aside_and_follows() {
    for name in ["69df590/cluster", "format-3"] {
        let samples = copy(name);
        let [_a, b, _c] =
            [samples.follow("a-deposed"), samples.run("b", "primary"), samples.follow("c")];
        b.commit(&record(19));
        samples.wait_until_holds("a-deposed", 1..=19);
    }
}

#[test]
fn a_restored_standby_helps_no_take_over_until_it_has_caught_up() {
    let samples = copy("69df590/cluster");
    let c = samples.follow("c-restored");
    let plan = |hosts: &str| samples.node("a", &format!("primary --take-over {hosts} --dry-run"));
    stderr(&mut plan(&c.url()), 1);

    let [a, b] = [samples.follow("a"), samples.run("b", "primary")];
    b.commit(&record(19));
    samples.wait_until_holds("c-restored", 1..=19);
    wait_until("c is enough for a take-over", || plan(&c.url()).output().unwrap().status.success());
    drop(b);
    a.stop();
    samples.take_over("a").commit(&record(20));
    samples.wait_until_holds("c-restored", 1..=20);
}

#[test]
fn a_pending_change_of_policy_still_waits_for_its_new_node() {
    let samples = copy("69df590/pending");
    let [a, b] = [samples.run("a", "primary"), samples.follow("b")];
    a.send(&record(4));
    wait_until("b has flushed the record", || b.status()["flushed"] == "0/40000820");
    wait_until("a knows that", || a.status()["standbys"][0]["flush"] == "0/40000820");
    assert_ne!(a.status()["released"]["flush"], "0/40000820");

    let _c = samples.follow("c");
    assert_eq!(a.line(), "0/40000820");
    wait_until("the change has settled", || a.status()["policy"] == "ANY 3 (a, b, c)");
    samples.wait_until_holds("c", 1..=4);
}

/// From format 3 on, each node of a sample knows that it is a copy, and takes a new id. So the
/// primary must hear from every member, and opens a new term.
#[test]
fn a_cluster_that_was_copied_whole_keeps_its_policy_and_slots_and_commits_again() {
    let samples = copy("format-3");
    let (b, _c) = (samples.run("b", TAKE_OVER), samples.follow("c"));
    b.wait_for_alert("copied");
    let _a = samples.follow("a");
    b.commit(&record(19));
    let status = b.status();
    let kept = json!([status["name"], status["policy"], status["term"]]);
    assert_eq!(kept, json!(["b", "ANY 2 (a, b, c)", 3]));
    for slot in ["archive physical 0/40001248", "feed logical 0/40001248"] {
        assert!(slots(&status).iter().any(|kept| kept == slot), "{status}");
    }
    for dir in ["a", "b", "c"] {
        samples.wait_until_holds(dir, 1..=19);
    }
}

#[test]
fn a_rewind_knows_how_far_a_sample_was_released() {
    let samples = copy("format-3");
    let said = stderr(&mut samples.command("rewind a-deposed --to 0/40001040"), 1);
    assert!(said.contains("to 0/40001248 are released"), "{said}");
    stdout(&mut samples.command("rewind a-deposed --to 0/40001248"));
    assert!(samples.cat("a-deposed") == records(1..=9));
}
