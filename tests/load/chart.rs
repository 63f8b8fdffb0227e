//! `--chart`.

use std::fs;

use tempfile::tempdir;

use crate::{json, load};

fn chart(flags: &str) -> String {
    let dir = tempdir().unwrap();
    let path = dir.path().join("chart.svg");
    json(&format!("--in-memory {flags} --chart '{}'", path.display()));
    fs::read_to_string(path).unwrap()
}

#[track_caller]
fn assert_shows(svg: &str, labels: &[&str]) {
    assert!(svg.starts_with("<svg") && svg.trim_end().ends_with("</svg>"));
    for label in labels {
        assert!(svg.lines().any(|line| line == *label), "no {label} in {svg}");
    }
}

#[test]
fn a_run_is_drawn_by_percentile_and_over_time() {
    let svg = chart("-d 200ms -R 5k --policy '\"<a>\", b' --kill-standby <a>@50ms");
    assert_shows(&svg, &["Latency by percentile", "99.9%", "service"]);
    assert_shows(&svg, &["Throughput over time", "target", "&lt;a&gt; killed"]);
}

#[test]
fn a_sweep_is_drawn_against_its_clients() {
    let svg = chart("-d 20ms -c 1,37,4");
    assert_shows(&svg, &["Throughput by clients", "Latency by clients", "37", "p99"]);
    // Three steps on each of four lines.
    assert_eq!(svg.matches("<circle").count(), 12);
}

#[test]
fn a_single_commit_can_be_drawn() {
    assert_shows(&chart("-d 1ns -c 1"), &["Latency by percentile"]);
    assert_shows(&chart("-d 1ns -c 1,1"), &["Latency by clients"]);
}

#[test]
fn a_path_that_cannot_be_written_fails_before_the_run() {
    let dir = tempdir().unwrap();
    fs::create_dir(dir.path().join("directory.svg")).unwrap();
    for name in ["missing/chart.svg", "directory.svg"] {
        let path = dir.path().join(name);
        let (code, stdout, stderr) = load(&format!("--in-memory --chart '{}'", path.display()));
        assert_eq!((code, stdout.as_str()), (1, ""));
        assert!(stderr.contains("--chart") && stderr.contains(name), "{stderr}");
    }
}
