//! Changes of primary under load.

use crate::{json, number, text};

/// Each flag, and whether it kills the primary.
const FLAGS: [(&str, bool); 2] = [("--switchover", false), ("--take-over", true)];

#[test]
fn the_take_over_is_in_the_json() {
    for (flag, kills) in FLAGS {
        // The warm-up makes sure that the old primary commits, however soon the take-over comes.
        let report = json(&format!("-c 20 --warmup 20ms -d 200ms {flag} s2@50ms"));
        let take_over = &report["take_over"];
        assert_eq!(take_over["new_primary"], "s2");
        assert_eq!(take_over["primary_killed"], kills);
        assert!(number(take_over, "/commits_before") >= 20.0, "{report}");
        assert_eq!(report["unfinished"], 0);
        assert_eq!(take_over["pause_us"].is_null(), take_over["commits_after"] == 0, "{report}");
    }
}

#[test]
fn commits_that_the_kill_cuts_off_are_unknown_and_are_made_again() {
    // No reply reaches the primary before it is killed, unless the kill comes very late.
    let report = json("-c 5 -d 1ms --policy 'ANY 2 (a, b)' --delay 150ms --take-over a@0s");
    let take_over = &report["take_over"];
    let [before, after, unknown] =
        ["/commits_before", "/commits_after", "/unknown"].map(|field| number(take_over, field));
    assert_eq!((number(&report, "/commits"), before + after), (5.0, 5.0), "{report}");
    assert!(unknown <= after, "{report}");
    // The first commit at the new primary needs b, which is delayed.
    assert!(after == 0.0 || number(take_over, "/pause_us") >= 150_000.0, "{report}");
}

#[test]
fn nothing_is_lost_under_any_policy_or_level() {
    for (flags, new_primary) in [
        // The candidate lags, so it has to fetch acknowledged commits from another node.
        ("--policy 'ANY 1 (a, b)' --slow-standby a=20ms --take-over a@100ms", "a"),
        ("--policy 'FIRST 2 (a, b, c)' --durability apply --take-over b@100ms", "b"),
        // If the kill drops the slow standby first, the spare releases the commits that it lacks.
        ("--policy 'FIRST 2 (a, b, c)' --slow-standby a=30ms --take-over b@100ms", "b"),
        ("--policy 'ANY 1 (a, b) AND ANY 1 (c)' --durability write --take-over c@100ms", "c"),
        ("--policy 'ANY 2 (*)' --slow-standby s2=5ms --switchover s1@100ms", "s1"),
        ("--kill-standby s3@20ms --take-over s1@100ms", "s1"),
        ("--kill-standby s3@100ms --switchover s1@100ms", "s1"),
    ] {
        let report = json(&format!("-c 20 -d 250ms {flags}"));
        assert_eq!(report["take_over"]["new_primary"], new_primary, "{flags}");
        assert_eq!(report["unfinished"], 0, "{flags}");
    }
}

#[test]
fn each_step_of_a_sweep_has_its_own_take_over() {
    let sweep = text("-c 1,2 -d 100ms --switchover s1@0s");
    assert!(sweep.contains("a switchover to s1 at 0s"), "{sweep}");
    let is_told = |row: &&str| row.contains("paused for") || row.contains("no commit followed");
    assert_eq!(sweep.lines().filter(is_told).count(), 2, "{sweep}");
}

#[test]
fn a_run_without_a_take_over_has_no_such_field() {
    assert!(json("-c 2 -d 10ms").get("take_over").is_none());
}
