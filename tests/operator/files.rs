//! Files that are deleted, shortened, copied or shared.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use commitwait::wal::{Error, Options, Wal};
use tempfile::tempdir;

use crate::node::{Node, command, stderr, stdout};

const FIRST_SEGMENT: &str = "0000000040000000.wal";

fn names(dir: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    fs::read_dir(dir).unwrap().map(|entry| name(entry).unwrap()).collect()
}

#[test]
fn a_second_writer_is_refused_after_the_lock_file_is_deleted() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, "primary --dir p --segment-bytes 64kB");
    primary.commit("first");
    // Where a directory cannot be locked, this is the only lock.
    assert!(fs::File::open(dir.path().join("p/lock")).unwrap().try_lock().is_err());
    fs::remove_file(dir.path().join("p/lock")).unwrap();
    for second in ["primary --dir p", "rewind p --to 0/40000000", "trim p --retain 0"] {
        assert!(stderr(&mut command(&dir, second), 1).contains("open in another writer"));
    }
    primary.commit("second");
    assert_eq!(stdout(&mut command(&dir, "cat p")), "first\nsecond\n");
}

#[test]
fn a_writer_whose_segment_was_deleted_moved_or_replaced_confirms_nothing_more() {
    let mishaps: [fn(&Path, &Path) -> std::io::Result<()>; 4] = [
        |segment, _| fs::remove_file(segment),
        |segment, other| fs::rename(segment, other),
        |segment, other| fs::copy(segment, other).and_then(|_| fs::rename(other, segment)),
        |segment, other| fs::rename(segment.parent().unwrap(), other),
    ];
    for mishap in mishaps {
        let dir = tempdir().unwrap();
        let wal = Options::new().segment_bytes(1 << 16).open(dir.path().join("p")).unwrap();
        wal.commit_blocking("first").unwrap();
        mishap(&dir.path().join("p").join(FIRST_SEGMENT), &dir.path().join("other")).unwrap();
        let error = wal.commit_blocking("second").unwrap_err().to_string();
        assert!(error.starts_with("outcome unknown") && error.contains("missing"), "{error}");
    }
}

#[test]
fn a_writer_whose_directory_was_moved_leaves_the_new_one_alone() {
    let (dir, options) = (tempdir().unwrap(), Options::new().segment_bytes(4096));
    let path = dir.path().join("p");
    let old = options.open(&path).unwrap();
    fs::rename(&path, dir.path().join("moved")).unwrap();
    let new = options.open(&path).unwrap();
    new.commit_blocking([1; 5000]).unwrap();

    let error = old.close_blocking().unwrap_err().to_string();
    assert!(error.contains("was moved"), "{error}");
    drop(new);
    let report = commitwait::wal::inspect(&path).unwrap();
    assert_eq!((report.records, report.damage), (1, vec![]));
}

#[test]
fn a_shortened_emptied_or_deleted_segment_is_damage_after_a_kill() {
    for size in [Some(100 << 10), Some(0), None] {
        let dir = tempdir().unwrap();
        let mut primary = Node::start(&dir, "primary --dir p --segment-bytes 1MB");
        (0..200).for_each(|_| primary.send(&"x".repeat(1000)));
        (0..200).for_each(|_| _ = primary.line());
        primary.kill();
        let segment = dir.path().join("p").join(FIRST_SEGMENT);
        match size {
            Some(size) => fs::File::options().write(true).open(segment).unwrap().set_len(size),
            None => fs::remove_file(segment),
        }
        .unwrap();
        let place = format!("{FIRST_SEGMENT} is damaged at offset {}", size.unwrap_or(0));
        for line in ["inspect p", "primary --dir p", "cat p"] {
            let error = stderr(&mut command(&dir, line), 1);
            assert!(error.contains(&place), "{line}: {error}");
        }
    }
}

#[test]
fn commits_that_a_restored_primary_lacks_stay_on_the_standby() {
    let dir = tempdir().unwrap();
    let (p, copy) = (dir.path().join("p"), dir.path().join("copy"));
    let lead = |name: &str| {
        let flags = "--listen 127.0.0.1:0 --policy a --segment-bytes 64kB";
        Node::start(&dir, &format!("primary --dir {name} {flags}"))
    };
    let follow = |primary: &Node| {
        let flags = "--dir a --name a --segment-bytes 64kB";
        Node::start(&dir, &format!("standby {flags} --primary {}", primary.url()))
    };
    let mut primary = lead("p");
    let mut standby = follow(&primary);
    primary.commit("in the copy");
    fs::create_dir(&copy).unwrap();
    for name in names(&p).iter().filter(|name| !name.ends_with(".tmp")) {
        fs::copy(p.join(name), copy.join(name)).unwrap();
    }
    (0..20).for_each(|n| _ = primary.commit(&format!("commit {n}.")));
    standby.kill();
    primary.kill();

    let mut primary = lead("copy");
    let _standby = follow(&primary);
    assert!(primary.says("has given way").contains("start it as a standby"));
    assert_eq!(primary.exit_code(), Some(1));
    let kept = stdout(&mut command(&dir, "cat a"));
    assert!((0..20).all(|n| kept.contains(&format!("commit {n}."))));
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

#[test]
fn a_new_log_is_its_owners_alone_unless_a_mode_is_given_and_keeps_its_mode() {
    for (flag, file_mode, dir_mode) in [("", 0o600, 0o700), (" --file-mode 640", 0o640, 0o750)] {
        let dir = tempdir().unwrap();
        let p = dir.path().join("p");
        for flag in [flag, ""] {
            let line = format!("primary --dir p --policy= --segment-bytes 4kB{flag}");
            Node::start(&dir, &line).commit(&"x".repeat(5000));
        }
        assert_eq!(mode(&p), dir_mode);
        for name in names(&p) {
            assert_eq!(mode(p.join(&name)), file_mode, "{name}");
        }
    }
    let dir = tempdir().unwrap();
    assert!(
        stderr(&mut command(&dir, "primary --dir p --file-mode 755"), 2).contains("--file-mode")
    );
    assert!(matches!(Options::new().file_mode(0o400).open(&dir), Err(Error::Invalid(_))));
}

#[test]
fn a_directory_that_holds_other_files_keeps_its_mode() {
    for (other, expected) in [(Some("notes"), 0o755), (None, 0o700)] {
        let dir = tempdir().unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        other.inspect(|name| fs::write(dir.path().join(name), "").unwrap());
        drop(Wal::open(&dir).unwrap());
        assert_eq!(mode(&dir), expected);
    }
}
