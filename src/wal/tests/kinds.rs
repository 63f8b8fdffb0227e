//! A log of one kind is never changed as another. `tests/wal_command.rs` has the commands.

use super::*;
use crate::wal::format::control::LogKind::{self, OldRaft, Plain, Shards};

const KINDS: [LogKind; 3] = [Plain, Shards, OldRaft];

const SHARD: &[u8] = b"\xC0shard\x01\x01";
const RAFT: &[u8] = b"\xC1\x01\x02\x82\xA9leader_id";
/// A user's number, which begins like a vote.
const NUMBER: &[u8] = &0x0002_01C1_u64.to_le_bytes();

fn write(kind: LogKind, records: &[&[u8]]) -> Memory {
    let disk = Memory::new(0);
    let wal = tiny().open_as(&disk.dir(), kind).unwrap();
    records.iter().for_each(|record| _ = wal.commit_blocking(record).unwrap());
    disk
}

/// Writes a log whose control file has no kind, as in formats 1 and 2.
fn write_without_kind(records: &[&[u8]]) -> Memory {
    write(OldRaft, records)
}

/// Returns the kinds as which the log opens, and checks that each refusal changes nothing.
fn opens_as(disk: &Memory) -> Vec<LogKind> {
    let files = disk.files();
    let opens = |&kind: &LogKind| {
        disk.restore(files.clone());
        let error = tiny().open_as(&disk.dir(), kind).err();
        assert!(error.is_none() || disk.files() == files, "{error:?}");
        error.is_none()
    };
    KINDS.into_iter().filter(opens).collect()
}

#[test]
fn a_stored_kind_holds_whatever_the_records_are() {
    for kind in [Plain, Shards] {
        for records in [&[][..], &[SHARD], &[RAFT], &[b"set x = 1"]] {
            assert_eq!(opens_as(&write(kind, records)), [kind], "{records:?}");
        }
    }
}

#[test]
fn without_a_stored_kind_the_first_records_decide() {
    for (records, kinds) in [
        (&[][..], &KINDS[..]),
        (&[&b""[..]], &[Plain]),
        (&[b"\xC1\x01\x08"], &[Plain]),
        (&[RAFT, b"set x = 1"], &[Plain]),
        (&[SHARD, b"set x = 1"], &[Plain]),
        (&[SHARD, SHARD], &[Shards]),
        (&[RAFT, RAFT], &[OldRaft]),
        (&[RAFT, SHARD], &[OldRaft]),
        (&[NUMBER; 20], &[Plain, OldRaft]),
        (&[NUMBER, RAFT], &[OldRaft]),
        (&[NUMBER, SHARD], &[OldRaft]),
    ] {
        assert_eq!(opens_as(&write_without_kind(records)), kinds, "{records:?}");
    }
}

#[test]
fn opening_stores_the_kind() {
    let disk = write_without_kind(&[]);
    open(&disk).commit_blocking(SHARD).unwrap();
    assert_eq!(opens_as(&disk), [Plain]);
}

#[test]
fn a_log_that_was_trimmed_to_its_end_is_plain() {
    let disk = Memory::new(0);
    let wal = tiny().open_as(&disk.dir(), OldRaft).unwrap();
    wal.trim_blocking(wal.commit_blocking("set x = 1").unwrap().end).unwrap();
    drop(wal);
    assert_eq!(opens_as(&disk), [Plain]);
}

#[test]
fn a_damaged_first_record_is_reported_as_damage_and_not_as_another_kind() {
    for offset in [0, 16] {
        let disk = write_without_kind(&[SHARD]);
        flip(&disk, at(offset));
        assert_eq!(damage(tiny().open_as(&disk.dir(), Shards).err()).offset, 0);
    }
}

#[test]
fn damage_before_the_tail_lets_a_plain_log_open_and_makes_no_other_log_plain() {
    for (prefix, kinds) in [(&b"set x = 1"[..], &[Plain][..]), (RAFT, &[]), (SHARD, &[])] {
        let record = [prefix, &[7; 1000]].concat();
        // The damage is in a header, in a payload, and in the second record's payload.
        for offset in [Some(0), Some(16), Some(32 + record.len().next_multiple_of(8) as u64), None]
        {
            let disk = write_without_kind(&[&record[..]; 40]);
            match offset {
                Some(offset) => flip(&disk, at(offset)),
                None => disk.delete("0000000040000000.wal"),
            }
            assert_eq!(opens_as(&disk), kinds, "{prefix:?} at {offset:?}");
        }
    }
}
