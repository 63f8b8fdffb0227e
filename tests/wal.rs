//! The write-ahead log on the real file system.

use std::fs;
use std::path::Path;

use commitwait::Lsn;
use commitwait::wal::{self, EpochKind, Error, Options, RecordReader, TryRead, View, Wal};
use tempfile::tempdir;

fn read_all(mut reader: RecordReader) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| reader.read_blocking().unwrap().map(|record| record.data().to_vec()))
        .collect()
}

/// Both I/O modes, or the buffered one where the file system has no other.
fn io_modes() -> Vec<Options> {
    match Options::new().segment_bytes(4096).direct_io(true).open(tempdir().unwrap()) {
        Ok(_) => vec![Options::new(), Options::new().direct_io(true)],
        Err(Error::DirectIoRefused { .. }) => vec![Options::new()],
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn records_of_every_size_survive_reopening_in_either_io_mode() {
    let (dir, mut written) = (tempdir().unwrap(), Vec::new());
    for options in io_modes().iter().cycle().take(4) {
        let wal = options.clone().segment_bytes(1 << 20).open(dir.path().join("new/log")).unwrap();
        assert!(read_all(wal.read_records(Lsn::ZERO).unwrap()) == written);
        for len in [0, 1, 4079, 4080, 4081, 100_000, if written.is_empty() { 8 << 20 } else { 5 }] {
            let mut record = vec![0; len];
            fastrand::fill(&mut record);
            wal.commit_blocking(&record).unwrap();
            written.push(record);
        }
    }
    assert!(
        read_all(View::open(dir.path().join("new/log")).unwrap().read_records(0).unwrap())
            == written
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_share_syncs_and_a_task_follows_them() {
    for options in io_modes() {
        let dir = tempdir().unwrap();
        let wal = options.segment_bytes(1 << 16).buffer_bytes(1 << 14).open(&dir).unwrap();
        let mut reader = wal.read_records(Lsn::ZERO).unwrap();
        let client = |id: u8| {
            let wal = wal.clone();
            tokio::spawn(async move {
                for count in 0..40 {
                    let range = wal.commit([[id, count]; 200].concat()).await.unwrap();
                    assert!(wal.flushed().get() >= range.end);
                }
            })
        };
        let clients: Vec<_> = (0..100).map(client).collect();

        let mut counts = [0; 100];
        while counts != [40; 100] {
            match reader.try_read().unwrap() {
                TryRead::Ready(record) => {
                    let id = record.data()[0];
                    assert_eq!(record.data(), [[id, counts[usize::from(id)]]; 200].concat());
                    counts[usize::from(id)] += 1;
                }
                TryRead::CaughtUp => _ = reader.wait().await.unwrap(),
                TryRead::NeedsFiles => {
                    let fetch = move || reader.fetch_blocking().map(|()| reader);
                    reader = tokio::task::spawn_blocking(fetch).await.unwrap().unwrap();
                }
            }
        }
        futures::future::try_join_all(clients).await.unwrap();
        assert!(wal.counters().flushes < 4000);
        wal.close().await.unwrap();
    }
}

#[test]
fn a_directory_has_one_writer_until_its_last_handle_is_dropped() {
    let dir = tempdir().unwrap();
    let options = Options::new().segment_bytes(4096);
    let wal = options.open(&dir).unwrap();
    let (clone, id) = (wal.clone(), wal.id());
    drop(wal);
    assert!(matches!(options.open(&dir), Err(Error::Locked { .. })));

    clone.append_blocking("flushed by the drop").unwrap();
    drop(clone);
    let wal = options.open(&dir).unwrap();
    assert_eq!((wal.id(), read_all(wal.read_records(0).unwrap()).len()), (id, 1));
}

#[test]
fn a_path_without_a_log_is_an_error_and_is_left_alone() {
    let dir = tempdir().unwrap();
    let (absent, file) = (dir.path().join("absent"), dir.path().join("file"));
    assert!(matches!(View::open(&absent), Err(Error::NotFound { .. })));
    assert!(matches!(wal::inspect(&absent), Err(Error::NotFound { .. })));
    assert!(matches!(Options::new().promote(true).open(&absent), Err(Error::NotFound { .. })));
    assert!(!absent.exists());

    fs::write(&file, "mine").unwrap();
    assert!(matches!(Wal::open(&file), Err(Error::Io { .. })));
    assert_eq!(fs::read(&file).unwrap(), b"mine");
}

#[test]
fn handles_and_futures_can_cross_threads() {
    fn shareable(_: impl Send + Sync) {}

    let dir = tempdir().unwrap();
    let wal = Options::new().segment_bytes(4096).open(&dir).unwrap();
    let (records, bytes) = (wal.read_records(0).unwrap(), wal.read_bytes(0).unwrap());
    shareable((
        wal.commit(vec![1]),
        wal.commit_unit(&["a"]),
        wal.close(),
        records.wait(),
        bytes.wait(),
    ));
    shareable((View::open(&dir), records, bytes, wal.commit_blocking("")));
}

/// Commits and trims records until the last of them lies in a reused file, and returns it.
#[cfg(unix)]
fn commit_until_reuse(wal: &Wal, dir: &Path) -> (wal::Segment, Vec<u8>) {
    loop {
        let record = fastrand::u64(..).to_le_bytes().repeat(30);
        let start = wal.commit_blocking(&record).unwrap().start;
        wal.trim_blocking(start).unwrap();
        let first = wal::inspect(dir).unwrap().segments.remove(0);
        if first.bytes > wal.segment_bytes() {
            return (first, record);
        }
    }
}

#[cfg(unix)]
#[test]
fn trimmed_files_are_reused_in_either_io_mode_but_not_those_of_a_backup() {
    use std::os::unix::fs::PermissionsExt;

    for options in io_modes() {
        let (dir, backup) = (tempdir().unwrap(), tempdir().unwrap());
        let wal = options.clone().segment_bytes(4096).open(&dir).unwrap();
        wal.commit_blocking([1; 9000]).unwrap();
        drop(wal);
        let name = "0000000040001000.wal";
        fs::hard_link(dir.path().join(name), backup.path().join(name)).unwrap();

        let wal = options.clone().file_mode(0o640).open(&dir).unwrap();
        let (segment, record) = commit_until_reuse(&wal, dir.path());
        assert_eq!(fs::metadata(segment.path).unwrap().permissions().mode() & 0o777, 0o640);
        drop(wal);
        assert_eq!(read_all(options.open(&dir).unwrap().read_records(0).unwrap()), [record]);
        assert!(fs::read(backup.path().join(name)).unwrap() == [1; 4096]);
    }
}

fn copy_of_sample(name: &str) -> tempfile::TempDir {
    let dir = tempdir().unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name);
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    dir
}

/// `tests/data/wal-v2` and `wal-v2-standby` are never rewritten: every release must open them.
#[test]
fn logs_of_format_2_open() {
    for sample in ["wal-v2", "wal-v2-standby"] {
        let dir = copy_of_sample(sample);
        let report = wal::inspect(&dir).unwrap();
        assert_eq!((report.format_version, report.torn_tail, report.damage), (2, None, vec![]));

        let wal = Options::new().promote(true).open(&dir).unwrap();
        let expected: Vec<_> = (35..=54).map(|n| format!("{n:0700}").into_bytes()).collect();
        assert_eq!(read_all(wal.read_records(Lsn::ZERO).unwrap()), expected);
        assert_eq!(wal.commit_blocking("more").unwrap().start, Lsn::new(0x4000_97E0));
    }
}

#[cfg(feature = "replication")]
#[tokio::test]
async fn a_primary_of_format_2_has_its_policy_and_its_slot() {
    let dir = copy_of_sample("wal-v2");
    let primary = commitwait::replication::Primary::builder(dir.path()).open().await.unwrap();
    assert_eq!(primary.policy().to_string(), "ANY 1 (a) OR ANY 2 (b, c)");
    assert_eq!(primary.status().slots[0].name, "a");
}

/// `tests/data/wal-v2-term` is never rewritten: every release must open it.
#[cfg(feature = "replication")]
#[tokio::test]
async fn a_primary_of_format_2_has_its_term_its_name_and_its_pending_change() {
    let dir = copy_of_sample("wal-v2-term");
    let primary = commitwait::replication::Primary::builder(dir.path()).open().await.unwrap();
    let status = primary.status();
    assert_eq!((status.term, status.name.as_deref(), status.counts), (2, Some("b"), true));
    assert_eq!(status.policy.to_string(), "ANY 2 (a, b) AND ANY 1 (c)");
    assert_eq!(read_all(primary.wal().read_records(Lsn::ZERO).unwrap()), [b"one", b"two"]);
}

/// `tests/data/wal-v1` is never rewritten: every release must open it.
#[test]
fn a_log_of_format_1_opens() {
    let dir = copy_of_sample("wal-v1");
    let report = wal::inspect(&dir).unwrap();
    assert_eq!(report.id.to_string(), "47e6be038d7fb2953723622a1b40cd67");
    assert_eq!((report.format_version, report.segment_bytes, report.damage), (1, 4096, vec![]));
    assert_eq!(
        report.epochs.iter().map(|epoch| epoch.kind).collect::<Vec<_>>(),
        [EpochKind::Restart; 2]
    );

    let wal = Wal::open(&dir).unwrap();
    let long: Vec<u8> = (0..=255).cycle().take(5000).collect();
    let expected: [&[u8]; 7] = [b"first", b"", &long, b"one", b"two", b"three", b"after a restart"];
    assert_eq!(read_all(wal.read_records(Lsn::ZERO).unwrap()), expected);
    assert_eq!(wal.commit_blocking("more").unwrap().start, report.end);
    assert_eq!(wal::inspect(&dir).unwrap().format_version, 3);
}

#[test]
fn a_trim_needs_no_runtime_and_a_blocking_wait_can_time_out() {
    use std::time::Duration;

    let dir = tempdir().unwrap();
    let wal = Options::new().flush_delay(Duration::from_secs(3600)).open(&dir).unwrap();
    let [first, second] =
        ["first", "second"].map(|record| wal.append_blocking(record).unwrap().end);
    assert_eq!(wal.wait_blocking_timeout(first, Duration::MAX).unwrap(), second);
    let error = wal.wait_blocking_timeout(Lsn::MAX, Duration::from_millis(1)).unwrap_err();
    assert_eq!((error.kind(), error.reached()), (commitwait::WaitErrorKind::TimedOut, second));

    assert_eq!(futures::executor::block_on(wal.trim(first)).unwrap(), first);
    assert_eq!(read_all(wal.read_records(Lsn::ZERO).unwrap()), [b"second"]);
    wal.close_blocking().unwrap();
    assert!(matches!(futures::executor::block_on(wal.trim(second)), Err(Error::Closed)));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_idle_log_does_not_touch_its_buffers() {
    let dir = tempdir().unwrap();
    let options = Options::new().segment_bytes(4096).buffer_bytes(1 << 30);
    let wal = options.open_async(&dir).await.unwrap();
    wal.commit("one").await.unwrap();
    // The other tests in this process need far less than the margin.
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    let kibibytes: u64 = resident.trim_end_matches("kB").trim().parse().unwrap();
    assert!(kibibytes < 512 << 10, "{resident}");
}

#[tokio::test]
async fn a_task_opens_a_log_and_follows_it_from_the_files_until_it_is_closed() {
    let dir = tempdir().unwrap();
    Wal::open(&dir).unwrap().commit_blocking("from a file").unwrap();
    let wal = tokio::spawn(Wal::open_async(dir.path().to_owned())).await.unwrap().unwrap();
    let mut reader = wal.read_records(Lsn::ZERO).unwrap();
    let follower = tokio::spawn(async move {
        let mut records = Vec::new();
        while let Some(record) = reader.next().await.unwrap() {
            records.push(String::from_utf8(record.data().to_vec()).unwrap());
        }
        records
    });
    wal.commit("from the buffers").await.unwrap();
    wal.close().await.unwrap();
    assert_eq!(follower.await.unwrap(), ["from a file", "from the buffers"]);
}
