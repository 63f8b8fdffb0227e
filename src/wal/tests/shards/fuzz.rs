//! The fuzz harness of shards: a history with crashes, and then records that no writer made.

use super::history::{History, contents};
use super::*;
use crate::fuzz::{Input, reach};
use crate::wal::format::shard::{Kind, Parts, Record};
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::Fault;

const IDS: Range<u64> = 0..4;

pub(crate) fn shards(input: &mut Input<'_>) {
    // These choices come first, so that a long history cannot use up the input before them.
    let forgery = &mut Input::new(input.bytes(96));
    let (disk, mut history) = (Memory::new(input.below(256) as u64), History::new(IDS));
    for _ in 0..input.pick(&[1, 2, 3]) {
        // With the lower limit, records that were written before are moved in parts.
        let options = tiny().max_record_bytes(input.pick(&[2048, 2048, 256]));
        let shards = history.recover(&disk, &options);
        if input.one_in(2) {
            let fault = input.pick(&[Fault::Halt, Fault::Error, Fault::DiskFull]);
            disk.inject(input.below(200) as u64, fault);
        }
        let steps = input.below(100);
        _ = history.run(&shards, input, steps);
        input.pick(&[Memory::cut_power, Memory::kill])(&disk);
    }
    drop(history.recover(&disk, &tiny()));
    if !forgery.is_empty() {
        forge(&disk, forgery);
    }
}

/// Adds records with valid checksums. The log must then be refused, or else stay what it opens as.
fn forge(disk: &Memory, input: &mut Input<'_>) {
    let wal = open_bare(disk);
    for _ in 0..input.pick(&[1, 1, 2, 4]) {
        let positions = [wal.start().get(), wal.end().get()];
        let (shard, kind) = (input.number(&[0, 1, 2, 3]), input.pick(&Kind::ALL));
        let number = input.number(&[0, 1, 2, 3, 1000, positions[0], positions[1]]);
        let parts = Parts { first: input.number(&positions), framed_bytes: input.number(&[48]) };
        let body = match kind {
            Kind::AppendParts | Kind::MoveParts => &parts.encode(),
            Kind::Append | Kind::Move | Kind::Value | Kind::Part => input.bytes(16),
            _ => &[],
        };
        let mut record = [&Record::new(shard, kind, number, body).prefix(), body].concat();
        if input.one_in(8) {
            input.edit(&mut record);
        }
        _ = wal.append_blocking(record);
    }
    drop(wal);

    let report = inspect_in(&disk.dir()).unwrap();
    let Ok(shards) = try_open(disk, &tiny()) else {
        assert!(report.shards.is_empty());
        return reach("a forged log that is refused");
    };
    reach("a forged log that opens");
    assert_eq!(Vec::from_iter(report.shards.iter().map(|shard| shard.id)), shards.ids());
    let Ok(found) = contents(&shards, 0..u64::MAX) else { return reach("a forged location") };
    let unused = (4..).find(|id| !found.contains_key(id)).unwrap();
    churn(&shards, unused, 100);
    shards.shard(unused).remove_blocking().unwrap();
    shards.compact_blocking().unwrap();
    disk.cut_power();
    assert_eq!(contents(&open(disk), 0..u64::MAX).unwrap(), found);
}

#[test]
fn any_history_is_recovered_and_any_forgery_is_refused_or_kept() {
    let milestones = [
        "a move",
        "a bad index",
        "a crash that loses unconfirmed changes",
        "a forged log that is refused",
        "a forged log that opens",
    ];
    crate::fuzz::run_seeded(shards, 500, &milestones);
}
