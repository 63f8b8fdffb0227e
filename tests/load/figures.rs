//! What a run reports.

use serde_json::Value;

use crate::{SYSTEMS, json, load, number, text};

#[test]
fn json_has_the_figures() {
    let report = json("--in-memory --duration 100ms --clients 50");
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
            let report = json(&format!(
                "--in-memory -d 100ms --policy '{policy}' --durability {level} --jitter 2ms"
            ));
            assert_eq!(
                (&report["standbys"], &report["durability"]),
                (&standbys.into(), &name.into())
            );
        }
    }
}

#[test]
fn the_summary_is_on_stdout_alone_and_its_histogram_has_every_commit() {
    let (code, summary, stderr) = load("--in-memory --duration 50ms");
    assert_eq!((code, stderr.as_str()), (0, ""));
    assert!(summary.contains("commits a second"));
    let count = |line: &str, from_end| -> u64 {
        line.split_whitespace().nth_back(from_end).unwrap().replace(',', "").parse().unwrap()
    };
    let commits = count(summary.lines().find(|line| line.starts_with("commits")).unwrap(), 5);
    let rows = summary.lines().skip_while(|line| !line.contains("cumulative")).skip(1);
    assert_eq!(rows.map(|row| count(row, 1)).sum::<u64>(), commits, "{summary}");
    assert!(summary.contains('█') && summary.ends_with("100.000%\n"), "{summary}");
}

#[test]
fn a_sweep_is_one_object_with_the_fields_of_its_last_step() {
    for system in SYSTEMS {
        let mut sweep = json(&format!("{system} --clients 8,1,3 --duration 50ms"));
        let Some(Value::Array(steps)) = sweep.as_object_mut().unwrap().remove("steps") else {
            panic!("{sweep}");
        };
        assert_eq!(steps.iter().map(|step| &step["clients"]).collect::<Vec<_>>(), [8, 1, 3]);
        assert_eq!(sweep, steps[2]);
        assert!(steps.iter().all(|step| number(step, "/commits") >= number(step, "/clients")));
        assert_eq!(sweep["buffer_hit_rate"].is_number(), system != "--in-memory");
    }
}

#[test]
fn a_sweep_is_a_table_with_a_row_for_each_step() {
    let table = text("--in-memory -c 1,32,1000 -d 20ms");
    let rows = table.lines().skip_while(|line| !line.contains("commits/s"));
    let first: Vec<_> = rows.map(|row| row.split_whitespace().next().unwrap()).collect();
    assert_eq!(first, ["clients", "1", "32", "1,000"]);
}

#[test]
fn the_warm_up_is_in_no_figure() {
    for system in SYSTEMS {
        // The time is too short for a second commit.
        let report = json(&format!("{system} --clients 1 --warmup 300ms --duration 1ns"));
        assert_eq!((number(&report, "/commits"), number(&report, "/warmup_seconds")), (1.0, 0.3));
        assert_eq!(report["latency_us"]["p50"], report["latency_us"]["max"]);
        assert!(report["flushes"].as_u64().is_none_or(|flushes| flushes == 1), "{report}");
        // One for each mode, for this commit and for late replies to the warm-up's last two.
        assert!(report["releases_per_commit"].as_f64().is_none_or(|n| n <= 9.0), "{report}");
    }
}

#[test]
fn a_fixed_rate_makes_exactly_the_commits_that_are_due() {
    for system in SYSTEMS {
        let report = json(&format!("{system} --rate 1k --duration 100ms --warmup 50ms"));
        let [commits, unstarted] = ["/commits", "/unstarted"].map(|field| number(&report, field));
        assert_eq!((commits + unstarted, number(&report, "/due")), (100.0, 100.0));
        assert_eq!((number(&report, "/target_rate"), number(&report, "/queued")), (1000.0, 0.0));
        for part in ["/service_time_us/max", "/schedule_lag_us/max"] {
            assert!(number(&report, part) <= number(&report, "/latency_us/max"), "{report}");
        }
    }
}

#[test]
fn a_rate_out_of_reach_is_said_to_be_and_its_backlog_is_in_the_latency() {
    let flags = "--in-memory --clients 1 --delay 50ms --rate 1000 --duration 200ms";
    let summary = text(flags);
    assert!(summary.contains("NOT KEPT") && summary.contains("never started"), "{summary}");

    let (code, stdout, stderr) = load(&format!("{flags} --json"));
    assert!(code == 0 && stderr.contains("NOT KEPT"), "{stderr}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(report["rate_kept"], false);
    assert_eq!(number(&report, "/commits") + number(&report, "/unstarted"), 200.0);
    assert!(number(&report, "/latency_us/p50") >= 1e6, "{report}");
}
