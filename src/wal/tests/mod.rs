//! The log on the storage double. Unless a test says otherwise, it has no threads.

#[cfg(test)]
mod crashes;
#[cfg(test)]
mod follower;
#[cfg(test)]
mod following;
#[cfg(test)]
mod format;
#[cfg(test)]
mod full_disk;
pub(crate) mod fuzz;
#[cfg(test)]
mod kinds;
#[cfg(test)]
mod operator;
#[cfg(test)]
mod reading;
#[cfg(test)]
mod recovery;
#[cfg(test)]
mod reuse;
pub(crate) mod shards;
#[cfg(test)]
mod threads;
#[cfg(test)]
mod trimming;
#[cfg(test)]
mod writing;

use std::ops::Range;

use super::format::FIRST_LSN;
use super::storage::memory::Memory;
use super::{Damage, Error, Options, RecordReader, Wal};
use crate::Lsn;

impl Wal {
    /// The steps that a log's threads run, for tests that stand in for those threads.
    #[cfg(any(feature = "replication", feature = "openraft-0_10"))]
    pub(crate) fn steps(&self) -> &super::write::Writer {
        self.writer()
    }
}

/// The size of a segment, of the ring and of the window, so that all three are crossed often.
const TINY: u64 = 4096;

fn threaded() -> Options {
    Options::new().segment_bytes(TINY).buffer_bytes(TINY).max_unsynced_bytes(TINY)
}

fn tiny() -> Options {
    threaded().without_threads()
}

fn open(disk: &Memory) -> Wal {
    tiny().open_in(&disk.dir()).unwrap()
}

fn fresh() -> (Memory, Wal) {
    let disk = Memory::new(0);
    let wal = open(&disk);
    (disk, wal)
}

/// The position `offset` bytes into a log.
fn at(offset: u64) -> Lsn {
    Lsn::new(FIRST_LSN + offset)
}

/// Bytes that depend on `seed`.
fn payload(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

type Entry = (Range<Lsn>, Vec<u8>);

/// Commits `count` records that take 256 bytes each.
fn commit_many(wal: &Wal, count: u64) -> Vec<Entry> {
    let commit = |data: Vec<u8>| (wal.commit_blocking(&data).unwrap(), data);
    (0..count).map(|_| commit(payload(wal.end().get(), 240))).collect()
}

/// Reads to the end, or to the first error.
fn read_some(reader: &mut RecordReader) -> (Vec<Entry>, Option<Error>) {
    let mut entries = Vec::new();
    loop {
        match reader.read_blocking() {
            Ok(Some(record)) => entries.push((record.start()..record.end(), record.data().into())),
            result => return (entries, result.err()),
        }
    }
}

#[track_caller]
fn drain(reader: &mut RecordReader) -> Vec<Entry> {
    let (entries, error) = read_some(reader);
    assert!(error.is_none(), "{error:?}");
    entries
}

#[track_caller]
fn replay(wal: &Wal) -> Vec<Entry> {
    drain(&mut wal.read_records(Lsn::ZERO).unwrap())
}

/// The stream's bytes in `range`, by way of a reader.
fn stream(wal: &Wal, range: Range<Lsn>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end.get() - range.start.get()) as usize];
    let mut reader = wal.read_bytes(range.start).unwrap().include_unflushed();
    let count = reader.read_blocking(&mut bytes).unwrap().map_or(0, |chunk| chunk.len());
    assert_eq!(count, bytes.len());
    bytes
}

fn segment_of(lsn: Lsn) -> (String, usize) {
    (format!("{:016X}.wal", lsn.get() / TINY * TINY), (lsn.get() % TINY) as usize)
}

fn flip(disk: &Memory, lsn: Lsn) {
    let (name, offset) = segment_of(lsn);
    disk.corrupt(&name, |bytes| bytes[offset] ^= 0x10);
}

#[track_caller]
fn damage(error: Option<Error>) -> Damage {
    match error {
        Some(Error::Damaged(damage)) => damage,
        other => panic!("expected damage, not {other:?}"),
    }
}
