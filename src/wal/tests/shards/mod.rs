//! Shards on the storage double. `tests/shards.rs` has them on a real disk.

#[cfg(test)]
mod changes;
#[cfg(test)]
mod compaction;
#[cfg(test)]
mod crashes;
pub(crate) mod fuzz;
mod history;
#[cfg(test)]
mod waits;

use super::*;
use crate::wal::format::control::LogKind;
use crate::wal::{Shards, Unit};

fn try_open(disk: &Memory, options: &Options) -> Result<Shards, Error> {
    Shards::open_in(options, &disk.dir())
}

/// Opens the log of some shards without them, to write what they never would.
fn open_bare(disk: &Memory) -> Wal {
    tiny().open_as(&disk.dir(), LogKind::Shards).unwrap()
}

fn open(disk: &Memory) -> Shards {
    try_open(disk, &tiny()).unwrap()
}

fn fresh() -> (Memory, Shards) {
    let disk = Memory::new(0);
    let shards = open(&disk);
    (disk, shards)
}

fn flush(shards: &Shards) {
    shards.commit_unit_blocking(&Unit::new()).unwrap();
}

/// Appends `count` records that take 240 bytes each to a shard, and then trims them all.
fn churn(shards: &Shards, id: u64, count: u64) {
    let shard = shards.shard(id);
    (0..count).for_each(|seed| _ = shard.append_blocking(payload(seed, 200)).unwrap());
    shard.trim_through_blocking(shard.last_index()).unwrap();
}
