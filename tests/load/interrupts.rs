//! Ctrl-C.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::{SYSTEMS, command, number};

/// A run with a temporary directory of its own, which tells its progress on stderr.
struct Running {
    child: Option<Child>,
    stderr: Lines<BufReader<ChildStderr>>,
    dir: TempDir,
}

impl Running {
    fn start(flags: &str) -> Running {
        let dir = tempdir().unwrap();
        let mut command = command(flags);
        command.env("RUST_LOG", "commitwait::load=debug").env("TMPDIR", dir.path());
        command.current_dir(&dir).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap()).lines();
        Running { child: Some(child), stderr, dir }
    }

    fn wait_for(&mut self, mut is_wanted: impl FnMut(&str) -> bool) {
        assert!(self.stderr.any(|line| is_wanted(&line.unwrap())), "it ended too soon");
    }

    fn interrupt_after_commits(&mut self, phase: &str) {
        self.wait_for(|line| line.contains(phase) && !line.contains("commits=0"));
        self.interrupt();
    }

    fn interrupt(&self) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::INT).unwrap();
    }

    /// Returns its stdout, and the names of the files that it left.
    fn finish(&mut self) -> (String, Vec<String>) {
        self.wait_for(|line| line.starts_with("error: interrupted"));
        let output = self.child.take().unwrap().wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        let names = fs::read_dir(&self.dir).unwrap().map(|entry| entry.unwrap().file_name());
        let names = names.map(|name| name.into_string().unwrap()).collect();
        (String::from_utf8(output.stdout).unwrap(), names)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

#[test]
fn the_figures_so_far_are_shown_and_the_logs_removed() {
    for system in SYSTEMS {
        let mut running = Running::start(&format!("{system} -c 10 -d 1h --chart so-far.svg"));
        running.interrupt_after_commits("measuring");
        let (summary, left) = running.finish();
        assert!(summary.contains("then interrupted") && summary.contains('█'), "{summary}");
        assert_eq!(left, ["so-far.svg"]);
    }
}

#[test]
fn clients_go_on_at_the_new_primary_and_the_pause_is_shown() {
    for (flag, told) in [
        ("--switchover", "a switchover to s1 at 20ms"),
        ("--take-over", "the primary is killed at 20ms, and s1 takes over"),
    ] {
        let mut running = Running::start(&format!("-c 1 -d 1h {flag} s1@20ms"));
        running.wait_for(|line| line.contains("the clients have a new primary"));
        // The only client may still report one commit of the old primary, so the count must rise twice.
        let mut counts = BTreeSet::new();
        running.wait_for(|line| {
            counts.extend(line.split_once("commits=").map(|(_, count)| count.to_owned()));
            counts.len() == 3
        });
        running.interrupt();
        let (summary, left) = running.finish();
        for words in [told, "take-over    commits paused for ", "none lost"] {
            assert!(summary.contains(words), "{summary}");
        }
        assert!(left.is_empty(), "{left:?}");
    }
}

#[test]
fn a_take_over_whose_time_has_not_come_is_null() {
    let mut running = Running::start("-c 2 -d 2h --take-over s1@1h --json");
    running.interrupt_after_commits("measuring");
    let report: Value = serde_json::from_str(&running.finish().0).unwrap();
    assert_eq!(report.get("take_over"), Some(&Value::Null));
}

#[test]
fn a_sweep_keeps_its_completed_steps() {
    let mut running = Running::start("--in-memory --json -d 1s -c 1,2,2,2,2,2,2,2,2,2,2,2");
    running.interrupt_after_commits("measuring clients=2");
    let sweep: Value = serde_json::from_str(&running.finish().0).unwrap();
    assert_eq!(sweep["interrupted"], true);
    assert_eq!(sweep["steps"][0]["interrupted"], false);
    assert!(number(&sweep, "/steps/0/seconds") >= 1.0 && number(&sweep, "/steps/1/commits") > 0.0);
}

#[test]
fn in_the_warm_up_there_are_no_figures_and_no_chart() {
    let mut running =
        Running::start("--standbys 1 -c 2 --json -R 100 --warmup 1h --chart none.svg");
    running.interrupt_after_commits("warming up");
    let (stdout, left) = running.finish();
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!((&report["interrupted"], &report["commits"]), (&true.into(), &0.into()));
    assert!(report["latency_us"]["p50"].is_null() && left.is_empty(), "{report} {left:?}");
    assert_eq!(report.get("rate_kept"), Some(&Value::Null));
}

#[test]
fn a_second_one_ends_at_once() {
    // After the first, this standby needs seconds more to catch up.
    let mut running = Running::start("-c 2 -d 1h --policy a --standbys 2 --slow-standby s1=2s");
    running.interrupt_after_commits("measuring");
    running.wait_for(|line| line.contains("Ctrl-C again"));
    running.interrupt();
    assert_eq!(running.finish(), (String::new(), Vec::new()));
}
