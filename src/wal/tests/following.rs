//! The readers' async calls, and the stream.

use std::sync::mpsc;

use futures::executor::{block_on, block_on_stream};
use futures_lite::future::poll_once;

use super::*;
use crate::wal::storage::memory::Fault;

fn next(reader: &mut RecordReader) -> Option<Entry> {
    block_on(reader.next()).unwrap().map(|it| (it.start()..it.end(), it.data().into()))
}

#[test]
fn next_reads_the_files_on_another_thread_and_then_follows_until_the_close() {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, 50);
    let this_thread = std::thread::current().id();
    disk.before_each(move |_, _| assert_ne!(std::thread::current().id(), this_thread));
    let mut reader = wal.read_records(Lsn::ZERO).unwrap();
    entries.iter().for_each(|entry| assert_eq!(next(&mut reader).as_ref(), Some(entry)));
    assert!(reader.counters().file_bytes > 0);
    disk.clear_hook();

    assert!(block_on(reader.read()).unwrap().is_none());
    assert!(block_on(poll_once(reader.next())).is_none());
    let late = commit_many(&wal, 1).pop();
    drop(wal);
    assert_eq!((next(&mut reader), next(&mut reader)), (late, None));
}

#[test]
fn a_call_that_is_dropped_during_a_read_of_the_files_loses_no_record() {
    for reads_meanwhile in [false, true] {
        let (disk, wal) = fresh();
        let entries = commit_many(&wal, 50);
        let (gate, opened) = mpsc::channel::<()>();
        let opened = std::sync::Mutex::new(opened);
        disk.before_each(move |_, _| _ = opened.lock().unwrap().recv());
        let mut reader = wal.read_records(Lsn::ZERO).unwrap();
        assert!(block_on(poll_once(reader.next())).is_none());
        drop(gate);
        if reads_meanwhile {
            reader.read_blocking().unwrap();
        }
        assert_eq!(next(&mut reader).unwrap(), entries[usize::from(reads_meanwhile)]);
    }
}

#[test]
fn the_stream_starts_inside_a_record_and_ends_after_the_failure_of_the_log() {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, 50);
    disk.inject(0, Fault::DiskFull);
    wal.commit_blocking("lost").unwrap_err();
    let mut items: Vec<_> = block_on_stream(wal.read_records(at(24)).unwrap()).collect();
    assert!(items.pop().unwrap().unwrap_err().is_disk_full());
    assert!(items.iter().flatten().all(|it| it.as_record().is_flushed()));
    let found = items.into_iter().flatten().map(|it| (it.start()..it.end(), it.into_data()));
    assert_eq!(Vec::from_iter(found), entries[1..]);
}

#[test]
fn damage_and_a_trim_are_errors_of_the_async_calls() {
    let (disk, wal) = fresh();
    commit_many(&wal, 50);
    flip(&disk, at(20));
    let mut reader = wal.read_records(Lsn::ZERO).unwrap();
    assert_eq!(damage(block_on(reader.next()).err()).lsn, Some(at(0)));
    let mut reader = wal.read_records(at(256)).unwrap();
    wal.trim_blocking(wal.end()).unwrap();
    assert!(matches!(block_on(reader.next()), Err(Error::Trimmed { .. })));
}

#[test]
fn bytes_are_read_from_the_files_and_then_from_the_buffers() {
    let (_disk, wal) = fresh();
    commit_many(&wal, 50);
    let (mut reader, mut bytes, mut buf) = (wal.read_bytes(at(0)).unwrap(), Vec::new(), [0; 1000]);
    while let Some(chunk) = block_on(reader.read(&mut buf)).unwrap() {
        bytes.extend_from_slice(&buf[..chunk.len()]);
    }
    assert_eq!(bytes, stream(&wal, at(0)..wal.end()));
}
