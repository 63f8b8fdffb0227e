//! `commitwait load`, run as a user runs it.

use std::process::{Command, Output};

use serde_json::Value;

fn load(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_commitwait")).arg("load").args(args).output().unwrap()
}

fn in_memory(args: &[&str]) -> Value {
    let output = load(&[&["--in-memory", "--json", "--duration", "100ms"], args].concat());
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn json_has_the_figures() {
    let report = in_memory(&["--clients", "50"]);
    assert_eq!(report["policy"], "ANY 2 (s1, s2, s3)");
    assert!(report["commits"].as_u64().unwrap() >= 50);
    assert!(report["commits_per_second"].as_f64().unwrap() > 0.0);
    let [p50, p99, max] = ["p50", "p99", "max"].map(|p| report["latency_us"][p].as_f64().unwrap());
    assert!(0.0 < p50 && p50 <= p99 && p99 <= max);
    assert!(report["releases_per_commit"].as_f64().unwrap() > 0.0);
    assert!((0.0..=1.0).contains(&report["fast_path_share"].as_f64().unwrap()));
}

#[test]
fn every_kind_of_policy_commits_in_every_mode() {
    for (policy, standbys) in [("FIRST 2 (a, \"b-1\", c)", 3), ("ANY 4 (*)", 4), ("a", 1), ("", 3)]
    {
        for (level, name) in [("write", "remote_write"), ("on", "on"), ("apply", "remote_apply")] {
            let report = in_memory(&["--policy", policy, "--durability", level, "--jitter", "2ms"]);
            assert_eq!(
                (&report["standbys"], &report["durability"]),
                (&standbys.into(), &name.into())
            );
        }
    }
}

#[test]
fn no_commit_is_faster_than_the_standbys() {
    let report = in_memory(&["--clients", "1", "--delay", "20ms"]);
    assert!(report["latency_us"]["p50"].as_f64().unwrap() >= 20_000.0);
}

#[test]
fn the_summary_is_on_stdout_alone() {
    let output = load(&["--in-memory", "--duration", "50ms"]);
    assert!(String::from_utf8(output.stdout).unwrap().contains("commits a second"));
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
}

#[test]
fn flags_that_cannot_work_are_refused_with_the_reason() {
    for (args, reason) in [
        (&["--policy", "ANY 3 (*)", "--standbys", "2"][..], "needs 3 standbys, but only 2"),
        (&["--policy", "ANY 2 (a, A)"], "needs 2 standbys, but only 1"),
        (&["--policy", "a", "--standbys", "0"], "could ever commit"),
        (&["--policy", "node-1"], "needs double quotes: \"node-1\""),
        (&["--durability", "local"], "has no disk"),
        (&["--clients", "0"], "--clients"),
        (&["--duration", "0s"], "above zero"),
        (&["--delay", "9999years"], "a year or less"),
    ] {
        let output = load(&[&["--in-memory"], args].concat());
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{args:?}: {stderr}");
        assert!(stderr.contains(reason), "{args:?}: {stderr}");
    }
}
