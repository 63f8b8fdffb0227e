//! Disks that hang, and files that may not grow.

use tempfile::{TempDir, tempdir};

use super::*;

/// A process in a directory of its own, whose disk can be made to hang.
struct OnDisk {
    process: Process,
    dir: TempDir,
}

impl OnDisk {
    fn start(library: &Path, line: &str, is_stuck: bool) -> OnDisk {
        let dir = tempdir().unwrap();
        if is_stuck {
            fs::write(dir.path().join("stall"), "").unwrap();
        }
        OnDisk { process: Process::start(command(&dir, line).env("LD_PRELOAD", library)), dir }
    }

    fn stall(&self) {
        fs::write(self.dir.path().join("stall"), "").unwrap();
    }

    fn stop_once_stalled(&self) {
        wait_until("a sync hangs", || self.dir.path().join("stalled").exists());
        self.process.signal(Signal::TERM);
    }
}

#[test]
fn a_disk_that_hangs_holds_up_no_exit() {
    let build = tempdir().unwrap();
    let library = build.path().join("stall.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replication/supervision/stall.rs");
    let mut rustc = Command::new("rustc");
    stdout(rustc.args(["--edition=2024", "--crate-type=cdylib", source, "-o"]).arg(&library));
    let start = |line: &str, is_stuck| OnDisk::start(&library, line, is_stuck);

    let mut opening = start("primary --dir p", true);
    let mut load = start("load --dir . -c 1 -d 1h", true);
    let mut committing = start("primary --dir p", false);
    let mut closing = start("primary --dir p", false);
    let upstream = start(&format!("primary --dir p --policy= {LISTEN}"), false);
    let line = format!("standby --dir a --name a --primary {}", upstream.process.url());
    let mut standby = start(&line, false);
    [&committing, &closing, &upstream].iter().for_each(|node| node.process.send("one"));
    for node in [&committing, &closing, &standby] {
        node.process.wait_to_print(1);
        node.stall();
    }
    [&committing, &upstream].iter().for_each(|node| node.process.send("two"));
    [&opening, &load, &committing, &standby].into_iter().for_each(OnDisk::stop_once_stalled);
    closing.process.signal(Signal::TERM);

    opening.process.assert_exits(1, "interrupted while the log was being opened");
    committing.process.assert_exits(3, "not done after 7s; lines 2 to 2 may be committed");
    assert_eq!(committing.process.printed(), "0/40000018\n");
    closing.process.assert_exits(1, "the log may not be closed");
    standby.process.assert_exits(1, "the log may not be closed");
    load.process.assert_exits(1, "interrupted");
    assert_eq!(fs::read_dir(&load.dir).unwrap().count(), 2, "load left its logs");
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_kills_no_command() {
    let dir = tempdir().unwrap();
    let limited = |script: &str, line: &str| {
        let script = format!(r#"ulimit -f 64; {script}"#);
        Process::start(&mut wrapped(&["sh", "-c", &script, "sh"], &dir, line))
    };
    let line = format!("primary --dir p --policy= {LISTEN}");
    let primary = Process::start(&mut command(&dir, &line));
    primary.send(&"x".repeat(100_000));
    primary.wait_to_print(1);

    for (script, line) in [
        (r#"yes | "$@""#, "primary --dir q"),
        (r#"exec "$@""#, &format!("standby --dir a --name a --primary {}", primary.url())),
        (r#"exec "$@""#, "cat p"),
        (r#"exec "$@""#, "load --dir . -c 1 -d 1h"),
    ] {
        let mut process = limited(script, line);
        let (status, said) = (process.wait(), process.said());
        assert!(matches!(status.code(), Some(1 | 3)), "{line}: {status}: {said}");
        assert!(said.contains("File too large"), "{line}: {said}");
    }
}
