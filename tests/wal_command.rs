//! `primary`, `cat`, `inspect` and `load --standbys 0`, run as a user runs them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::thread;

use commitwait::Lsn;
use commitwait::wal::{Options, Shards, Unit, View};
use serde_json::Value;
use tempfile::tempdir;

/// Starts the command, with `dir` in the place of the word `DIR`.
fn spawn(line: &str, dir: impl AsRef<Path>) -> Child {
    let args = line.split(' ').map(|arg| if arg == "DIR" { dir.as_ref() } else { Path::new(arg) });
    let mut command = Command::new(env!("CARGO_BIN_EXE_commitwait"));
    command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn run(line: &str, dir: impl AsRef<Path>, input: &[u8]) -> Output {
    finish(spawn(line, dir), input)
}

fn finish(mut child: Child, input: &[u8]) -> Output {
    let mut stdin = child.stdin.take().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

#[track_caller]
fn succeed(line: &str, dir: impl AsRef<Path>, input: &[u8]) -> Vec<u8> {
    let output = run(line, dir, input);
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), ""));
    output.stdout
}

#[track_caller]
fn fail(line: &str, dir: impl AsRef<Path>, input: &[u8], code: i32, reason: &str) -> Vec<u8> {
    let output = run(line, dir, input);
    assert_eq!(output.status.code(), Some(code));
    assert!(text(&output.stderr).contains(reason), "{}", text(&output.stderr));
    output.stdout
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

/// Sends a line to a running primary, and returns its answer.
fn commit(primary: &mut Child, line: &str) -> String {
    writeln!(primary.stdin.as_ref().unwrap(), "{line}").unwrap();
    next_line(primary)
}

/// For output that comes a line at a time.
fn next_line(child: &mut Child) -> String {
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

const PRIMARY: &str = "primary --dir DIR --segment-bytes 4kB";

#[test]
fn lines_are_bytes_at_every_durability() {
    for level in ["off", "local", "on", "apply"] {
        let dir = tempdir().unwrap();
        let ends =
            succeed(&format!("{PRIMARY} --durability {level}"), &dir, b"a\n\n\xff\0\r\nlast");
        assert_eq!(text(&ends), "0/40000018\n0/40000028\n0/40000040\n0/40000058\n");
        assert_eq!(succeed("cat DIR", &dir, b""), b"a\n\n\xff\0\r\nlast\n");
    }
}

#[test]
fn cat_resumes_from_a_printed_end() {
    let dir = tempdir().unwrap();
    succeed(PRIMARY, &dir, b"a\nb\n");
    assert_eq!(succeed("cat DIR --from 0/40000018 --show-lsn", &dir, b""), b"0/40000030\tb\n");
    assert_eq!(succeed("cat DIR --from 0/40000030", &dir, b""), b"");
    assert_eq!(succeed("cat DIR --from 0/0", &dir, b""), b"a\nb\n");
    fail("cat DIR --from 1/0", &dir, b"", 1, "beyond the log's end, 0/40000030");
}

#[test]
fn a_running_primary_can_be_followed_and_inspected_but_not_joined() {
    let dir = tempdir().unwrap();
    let mut primary = spawn(PRIMARY, &dir);
    commit(&mut primary, "one");
    let mut cat = spawn("cat DIR --follow", &dir);
    assert_eq!(next_line(&mut cat), "one");
    let end = commit(&mut primary, "two");
    assert_eq!(next_line(&mut cat), "two");

    let report = json(&succeed("inspect DIR --json", &dir, b""));
    assert_eq!(
        (&report["flushed"], &report["records"], &report["epoch"]),
        (&end.into(), &2.into(), &1.into())
    );
    fail(PRIMARY, &dir, b"", 1, "open in another writer");

    assert!(finish(primary, b"").status.success());
    cat.kill().unwrap();
    cat.wait().unwrap();
}

#[cfg(unix)]
#[test]
fn a_closed_pipe_ends_cat_quietly() {
    let dir = tempdir().unwrap();
    succeed("primary --dir DIR", &dir, &b"a line\n".repeat(50_000));
    for line in ["cat DIR", "cat DIR --follow", "cat DIR --follow --from 1/0"] {
        let mut cat = spawn(line, &dir);
        drop(cat.stdout.take());
        let output = cat.wait_with_output().unwrap();
        assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), ""));
    }
}

#[test]
fn a_line_over_the_limit_stops_the_input_after_the_earlier_lines_commit() {
    let dir = tempdir().unwrap();
    let line = format!("{PRIMARY} --max-record-bytes 4");
    assert_eq!(
        fail(&line, &dir, b"four\nfive!\nx\n", 1, "line 2 is over the limit of 4"),
        b"0/40000018\n"
    );
    assert_eq!(succeed("cat DIR", &dir, b""), b"four\n");
}

#[test]
fn damage_is_named_by_every_command_and_changes_nothing() {
    let dir = tempdir().unwrap();
    succeed(PRIMARY, &dir, b"good\nbad\nunreachable\n");
    let segment = dir.path().join("0000000040000000.wal");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[41] ^= 1;
    fs::write(&segment, &bytes).unwrap();

    let place = "0000000040000000.wal is damaged at offset 24";
    assert_eq!(fail("cat DIR", &dir, b"", 1, place), b"good\n");
    assert_eq!(fail(PRIMARY, &dir, b"more\n", 1, place), b"");
    assert!(text(&fail("inspect DIR", &dir, b"", 1, place)).contains("2 good records, DAMAGED"));
    assert_eq!(json(&fail("inspect DIR --json", &dir, b"", 1, place))["damage"][0]["offset"], 24);
    assert_eq!(json(&fail("inspect DIR --json", &dir, b"", 1, place))["complete"], true);
    assert!(fs::read(&segment).unwrap() == bytes);
}

#[test]
fn retain_keeps_the_newest_records() {
    let dir = tempdir().unwrap();
    let input: String = (0..5000).map(|number| format!("{number}\n")).collect();
    succeed(&format!("{PRIMARY} --retain 10kB"), &dir, input.as_bytes());
    let kept = succeed("cat DIR", &dir, b"");
    assert!(input.ends_with(text(&kept)));
    assert!((10 << 10..15 << 10).contains(&(text(&kept).lines().count() * 24)));
    fail("cat DIR --from 0/40000018", &dir, b"", 1, "has been trimmed");
}

#[test]
fn mistakes_get_a_reason_and_the_right_exit_code() {
    let dir = tempdir().unwrap();
    for line in ["cat DIR", "inspect DIR", "primary --dir DIR --promote"] {
        fail(line, &dir, b"", 1, "there is no log in");
    }
    fail("primary --dir DIR --segment-bytes 5000", &dir, b"", 2, "(see --segment-bytes)");
    fail("primary --dir DIR --max-record-bytes 2GB", &dir, b"", 2, "(see --max-record-bytes)");
    fail("primary --dir DIR --timeout 0s", &dir, b"", 2, "above zero");
    fail("primary --dir DIR --retain lots", &dir, b"", 2, "such as 64MB");
    fail("cat DIR --from nowhere", &dir, b"", 2, "nowhere");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn what_is_ignored_gets_a_warning() {
    let dir = tempdir().unwrap();
    succeed(PRIMARY, &dir, b"");
    succeed("primary --dir DIR", &dir, b"");
    let other = run("primary --dir DIR --segment-bytes 8kB", &dir, b"");
    assert!(other.status.success() && text(&other.stderr).contains("keeps the segment size"));

    let mut cat = Command::new(env!("CARGO_BIN_EXE_commitwait"));
    let cat = cat.arg("cat").arg(dir.path()).env("RUST_LOG", "commitwait=loud").output().unwrap();
    assert!(cat.status.success() && text(&cat.stderr).contains("RUST_LOG is ignored"));
}

#[test]
fn a_disk_that_fails_leaves_the_outcome_unknown_and_a_restart_recovers() {
    let dir = tempdir().unwrap();
    let mut primary = spawn(PRIMARY, &dir);
    commit(&mut primary, "kept");
    // With a directory in its place, the second segment cannot be created.
    let obstacle = dir.path().join("0000000040001000.wal");
    fs::create_dir(&obstacle).unwrap();
    let output = finish(primary, &[b'x'; 5000]);
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(3), ""));
    assert!(text(&output.stderr).contains("outcome unknown"));

    fs::remove_dir(obstacle).unwrap();
    assert!(run(PRIMARY, &dir, b"next").status.success());
    assert_eq!(succeed("cat DIR", &dir, b""), b"kept\nnext\n");
}

#[test]
fn load_runs_a_real_log_and_removes_it() {
    let dir = tempdir().unwrap();
    let line = "load --standbys 0 --clients 20 --duration 200ms --dir DIR --json";
    let report = json(&succeed(line, &dir, b""));
    assert!(report["commits"].as_u64().unwrap() >= 20 && report["flushes"].as_u64().unwrap() > 0);
    assert!((0.0..=1.0).contains(&report["buffer_hit_rate"].as_f64().unwrap()));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn two_hundred_kills_lose_no_acknowledged_record_and_invent_none() {
    let dir = tempdir().unwrap();
    let line = |round: usize, number: usize| {
        format!("{round} {number} {}", "x".repeat(number * 97 % 3000))
    };
    let mut checked = Lsn::ZERO;
    for round in 0..200 {
        let mut primary =
            spawn("primary --dir DIR --segment-bytes 64kB --max-record-bytes 4kB", &dir);
        let (mut stdin, mut stdout) =
            (primary.stdin.take().unwrap(), primary.stdout.take().unwrap());
        // Some die as they start, and the others at some point in the stream of commits.
        let mut printed = vec![0; if round % 10 == 9 { 0 } else { fastrand::usize(1..1500) }];
        thread::scope(|scope| {
            scope.spawn(move || {
                (0..).try_for_each(|number| writeln!(stdin, "{}", line(round, number)))
            });
            stdout.read_exact(&mut printed).unwrap();
            primary.kill().unwrap();
            primary.wait().unwrap();
        });
        stdout.read_to_end(&mut printed).unwrap();

        // Since the last check, the log has gained this round's first lines and nothing else.
        let mut reader = View::open(&dir).unwrap().read_records(checked).unwrap();
        let mut ends = String::new();
        for number in 0.. {
            let Some(record) = reader.read_blocking().unwrap() else { break };
            assert_eq!(text(record.data()), line(round, number));
            ends += &format!("{}\n", record.end());
        }
        assert!(ends.starts_with(text(&printed)), "round {round} lost an acknowledged record");
        checked = reader.position();
    }
    assert!(run(PRIMARY, &dir, b"").status.success());
    assert_eq!(json(&succeed("inspect DIR --json", &dir, b""))["flushed"], checked.to_string());
}

/// A set-user-id program is in this position, and so is a backup agent that has a capability.
#[cfg(target_os = "linux")]
#[test]
fn a_process_whose_real_user_may_not_enter_the_directory_reads_the_log() {
    if !rustix::process::geteuid().is_root() || !Path::new("/usr/bin/setpriv").exists() {
        return eprintln!("skipped: this needs root and setpriv");
    }
    let dir = tempdir().unwrap();
    succeed("primary --dir DIR", &dir, b"one\n");
    let mut command = Command::new("/usr/bin/setpriv");
    command.args(["--ruid", "65534", env!("CARGO_BIN_EXE_commitwait"), "cat"]).arg(dir.path());
    let output = command.output().unwrap();
    assert_eq!((text(&output.stdout), text(&output.stderr)), ("one\n", ""));
}

#[test]
fn inspect_lists_the_shards() {
    let dir = tempdir().unwrap();
    let shards = Shards::open(&dir).unwrap();
    let mut unit = Unit::new();
    unit.append(7, "one").append(7, "two").set_value(7, "vote").restart_at(u64::MAX, 50);
    shards.commit_unit_blocking(&unit).unwrap();

    let output = succeed("inspect DIR", &dir, b"");
    for line in [
        "7: records 1 to 2; a value of 4 bytes; 144 live bytes hold back 184 from 0/40000000\n",
        "18446744073709551615: no records, and the next is 50; 40 live bytes hold back 40 from",
    ] {
        assert!(text(&output).contains(line), "{}", text(&output));
    }
    let listed = &json(&succeed("inspect DIR --json", &dir, b""))["shards"];
    assert_eq!((&listed[0]["held_bytes"], &listed[0]["last_index"]), (&184.into(), &"2".into()));
    assert_eq!(listed[1]["id"], u64::MAX.to_string());
}

#[test]
fn no_command_changes_a_log_of_shards_or_a_raft_log_and_each_reader_takes_one() {
    let files = |dir: &Path| {
        let paths = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
        BTreeMap::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap())))
    };
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let standby =
        format!("standby --dir DIR --name a --primary postgres://{}", silent.local_addr().unwrap());
    for (sample, kind) in [
        (None, "holds a log of shards"),
        (Some("shards-v1"), "holds a log of shards"),
        (Some("openraft-v1"), "holds a Raft log of the first format"),
    ] {
        let dir = tempdir().unwrap();
        if let Some(sample) = sample {
            let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(sample);
            for (path, bytes) in files(&sample) {
                fs::write(dir.path().join(path.file_name().unwrap()), bytes).unwrap();
            }
            fs::write(dir.path().join("lock"), "").unwrap();
        } else {
            let shards = Shards::open_with(&dir, &Options::new().segment_bytes(4096)).unwrap();
            shards.shard(7).commit_blocking("one").unwrap();
        }
        let before = files(dir.path());
        for (line, code) in [
            ("primary --dir DIR", 2),
            ("primary --dir DIR --promote --policy=", 2),
            (&standby, 2),
            ("trim DIR --retain 0 --force", 1),
            ("rewind DIR --to 0/40000000 --force", 1),
            ("salvage DIR", 1),
        ] {
            fail(line, &dir, b"foreign\n", code, kind);
        }
        succeed("inspect DIR", &dir, b"");
        assert!(!succeed("cat DIR", &dir, b"").is_empty());
        let copy = tempdir().unwrap();
        commitwait::replication::backup(&dir, &copy).unwrap();
        fail("primary --dir DIR", &copy, b"foreign\n", 2, kind);
        assert!(files(dir.path()) == before, "{sample:?}");
    }
}
