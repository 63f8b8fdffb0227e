//! `commitwait backup`, `commitwait salvage`, and restoring from what they leave.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use commitwait::Lsn;
use commitwait::replication::{Durability, Primary, backup};
use commitwait::wal::{Options, inspect};
use tempfile::tempdir;

use crate::cluster::{Cluster, FOLLOW, FOUND, commit, records, wait_until_settled};
use crate::node::{Node, stderr, stdout};

const SMALL: &str = "--segment-bytes 4kB";

#[test]
fn a_backup_of_a_log_that_grows_and_is_trimmed_opens_with_all_that_was_released() {
    let (dir, runtime) = (tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let builder = Primary::builder(dir.path().join("log")).retain_bytes(1 << 20);
    let builder = builder.log_options(Options::new().segment_bytes(64 << 10));
    let (primary, is_done) = (runtime.block_on(builder.open()).unwrap(), AtomicBool::new(false));
    let commit = || primary.commit_blocking([7; 3000], Durability::On).unwrap().lsn();
    let first = primary.wal().start();
    while primary.wal().start() == first {
        commit();
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                commit();
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        let copies = Vec::from_iter((0..3).map(|number| {
            let (released, copy) = (commit(), dir.path().join(number.to_string()));
            (released, backup(dir.path().join("log"), &copy), copy)
        }));
        is_done.store(true, Relaxed);
        for (released, records, copy) in copies {
            let (records, report) = (records.unwrap(), inspect(&copy).unwrap());
            assert!(records.end >= released && report.damage.is_empty(), "{report:?}");
            assert_eq!(report.start..report.end, records);
            let restored = runtime.block_on(Primary::builder(&copy).open()).unwrap();
            let next = restored.commit_blocking("next", Durability::On).unwrap();
            assert_eq!(next.range().start, records.end);
        }
    });
}

#[test]
fn a_backup_into_the_logs_own_directory_is_refused_and_creates_nothing() {
    let dir = tempdir().unwrap();
    let log = dir.path().join("log");
    Options::new().segment_bytes(4 << 10).open(&log).unwrap().commit_blocking("x").unwrap();
    for to in ["log/copy", "log/copy/monday", "log/../log/copy"] {
        let error = backup(&log, dir.path().join(to)).unwrap_err().to_string();
        assert!(error.contains("inside the log's own directory"), "{error}");
    }
    assert!(!log.join("copy").exists());
    for to in ["log-copy", "log/../copy"] {
        backup(&log, dir.path().join(to)).unwrap();
    }
}

#[test]
fn a_backup_knows_that_it_is_a_copy_and_restores_one_node_or_the_whole_cluster() {
    let (cluster, [a, b, c]) = Cluster::start(&format!("{FOUND} {SMALL}"));
    commit(&a, 1..=20);
    cluster.wait_until_holds("b", 0..=20);
    for line in ["backup a a-backup", "backup b b-backup", "backup b b-second"] {
        assert!(stdout(&mut cluster.command(line)).contains("has the log from 0/40000000 to"));
    }
    assert!(stderr(&mut cluster.command("backup a b-backup"), 1).contains("is not empty"));
    assert!(stderr(&mut cluster.command("backup nowhere new"), 1).contains("there is no log"));
    assert!(stderr(&mut cluster.command("backup HOSTS new"), 2).contains("from a directory"));
    assert!(!cluster.path("new").exists());

    // The backup is started where it was made, so only its own mark can tell it from the original.
    commit(&a, 21..=21);
    drop(b);
    let line = format!("{FOLLOW} --dir b-backup --name b");
    Node::spawn(&mut cluster.command(&line)).says("this directory is a copy");
    let b = cluster.follow("b-backup");
    cluster.wait_until_holds("b-backup", 0..=21);
    wait_until_settled(&[&a, &b, &c]);
    drop((a, b, c));

    for (dir, empty) in [("a-backup", ["b-1", "c-1"]), ("b-second", ["a-2", "c-2"])] {
        let restored = cluster.run(dir, FOLLOW);
        let _others = empty.map(|dir| cluster.follow(dir));
        stdout(&mut cluster.command(&format!("take-over {}", restored.url())));
        restored.send(records(21..=22).trim_end());
        empty.iter().for_each(|dir| cluster.wait_until_holds(dir, 0..=22));
    }
}

/// Copies those of `names` that are in `from`, as `tar` does.
fn copy_files(from: &Path, to: &Path, names: &[String]) {
    fs::create_dir_all(to).unwrap();
    for name in names.iter().filter(|name| from.join(name).exists()) {
        fs::copy(from.join(name), to.join(name)).unwrap();
    }
}

#[test]
fn a_copy_whose_control_file_is_ahead_of_its_segments_opens_after_the_command_that_the_error_names()
{
    let cluster = Cluster::of("a");
    let line = format!("primary --initial-policy ANY_1_(a) {SMALL}");
    let a = cluster.run("a", &line);
    commit(&a, 0..=20);
    // `tar --sort=name` lists the files, and reads the segments before the rest. The log grows while
    // it is at the one with the end, so the next has a later part, and the control file is further still.
    let (log, copy) = (cluster.path("a"), cluster.path("a-tar"));
    let names =
        fs::read_dir(&log).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names);
    names.sort();
    let end: Lsn = a.status()["flushed"].as_str().unwrap().parse().unwrap();
    let (early, late) =
        names.split_at(names.partition_point(|it| *it <= format!("{:016X}", end.get())));
    copy_files(&log, &copy, early);
    commit(&a, 21..=100);
    a.stop();
    copy_files(&log, &copy, late);

    for refused in [cluster.node("a-tar", &line), cluster.command("cat a-tar")] {
        let said = stderr(&mut { refused }, 1);
        assert!(said.contains("run: commitwait salvage ") && said.ends_with("a-tar\n"), "{said}");
    }
    let said = stdout(&mut cluster.command("salvage a-tar"));
    assert!(said.contains(&format!("from 0/40000000 to {end};")), "{said}");
    assert!(stdout(&mut cluster.command("salvage a-tar")).contains("it was whole"));
    let restored = cluster.run("a-tar", &line);
    restored.says("this copy is the primary again");
    commit(&restored, 21..=21);
    cluster.wait_until_holds("a-tar", 0..=21);

    // The same damage in a node's own directory may hide commits.
    fs::write(log.join("0000000040001000.wal"), [0; 4096]).unwrap();
    let control = fs::read(log.join("control")).unwrap();
    assert!(stderr(&mut cluster.command("salvage a"), 1).contains("a node's own directory"));
    assert_eq!(fs::read(log.join("control")).unwrap(), control);
}
