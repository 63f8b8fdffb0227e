//! Standbys that are slow, die and come back, in memory and in the whole pipeline.

use serde_json::Value;

use crate::{json, load, number};

const REPLICATED: [&str; 2] = ["--in-memory", ""];

#[test]
fn no_commit_is_faster_than_the_standbys_that_it_needs() {
    for system in REPLICATED {
        for slow in [
            "--delay 20ms",
            "--policy 'ANY 2 (a, b)' --slow-standby b=20ms",
            "--policy 'ANY 1 (a, c) AND ANY 1 (b)' --slow-standby b=20ms",
        ] {
            let report = json(&format!("{system} -c 4 -d 100ms {slow}"));
            assert!(number(&report, "/latency_us/min") >= 19_900.0, "{report}");
        }
    }
}

#[test]
fn a_slow_standby_that_is_not_needed_is_not_waited_for() {
    let report = json("--in-memory -c 4 -d 50ms --slow-standby s2=1h");
    assert_eq!(report["unfinished"], 0);
}

#[test]
fn commits_pass_their_checks_as_standbys_come_and_go() {
    let faults = "--slow-standby a=3ms --kill-standby a@50ms --restart-standby a@100ms \
                  --kill-standby a@250ms --restart-standby a@251ms --kill-standby c@300ms";
    for system in ["--in-memory", "--no-send-early"] {
        for (policy, level) in [
            ("ANY 1 (a, b, c)", "write"),
            ("FIRST 2 (a, b, c)", "apply"),
            ("1 (a, c, *)", "on"),
            ("FIRST 1 (a, b) AND ANY 1 (b, c) OR 1 OF (ANY 3 (*))", "on"),
        ] {
            let flags = format!("-c 20 -d 400ms --policy '{policy}' --durability {level}");
            assert_eq!(json(&format!("{system} {flags} {faults}"))["unfinished"], 0);
        }
    }
}

#[test]
fn an_outage_is_in_the_latency_of_every_step() {
    for system in REPLICATED {
        // The delay keeps the first commit from completing before the kill, and the rate makes
        // its latency count from the very start, however late it begins.
        let faults = "--policy a --delay 1s --kill-standby a@0s --restart-standby a@1500ms";
        let sweep = json(&format!("{system} -c 1,2 -R 1 -d 1501ms {faults}"));
        for step in sweep["steps"].as_array().unwrap() {
            assert!(number(step, "/latency_us/max") >= 1_500_000.0, "{step}");
        }
    }
}

#[test]
fn a_policy_that_can_no_longer_be_met_ends_the_run() {
    for system in REPLICATED {
        let faults = "--kill-standby s1@50ms --kill-standby s3@100ms";
        let (code, stdout, stderr) = load(&format!("{system} -c 5,6 -d 1h --json {faults}"));
        assert!(code == 1 && stderr.contains("can no longer be met"), "{stderr}");
        let sweep: Value = serde_json::from_str(&stdout).unwrap();
        assert!(stderr.contains(sweep["error"].as_str().unwrap()));
        assert_eq!(sweep["steps"].as_array().unwrap().len(), 1);
        assert_eq!(sweep["interrupted"], false);
    }
}

#[test]
fn commits_that_a_death_strands_are_not_reported_as_done() {
    let (code, stdout, _) =
        load("--in-memory -c 5 --policy a --delay 1h --kill-standby a@1s --json");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!((code, number(&report, "/commits"), number(&report, "/unfinished")), (1, 0.0, 5.0));
}

#[test]
fn local_commits_outlive_every_standby() {
    let report = json("-c 2 -d 100ms --policy a --durability local --kill-standby a@10ms");
    assert!(number(&report, "/seconds") >= 0.1);
}

#[test]
fn the_operand_that_cannot_be_met_is_named() {
    let policy = "--in-memory -c 2 --policy 'ANY 1 (a, b) AND ANY 1 (c, d)'";
    let (code, _, stderr) = load(&format!("{policy} --standbys 2"));
    assert!(code == 2 && stderr.contains("commit: ANY 1 (c, d) in --policy"), "{stderr}");
    let (code, _, stderr) = load(&format!("{policy} --kill-standby c@0s --kill-standby d@20ms"));
    assert!(code == 1 && stderr.contains("met: ANY 1 (c, d) needs 1, and from 20ms"), "{stderr}");
}
