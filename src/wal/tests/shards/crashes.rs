//! Every fault, at every storage operation of histories with cuts, trims, removals and moves.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::history::History;
use super::*;
use crate::fuzz::Input;
use crate::wal::format::shard::{Kind, Record};
use crate::wal::storage::memory::Fault;

const IDS: Range<u64> = 0..4;

/// Runs the history of `seed` until it ends or fails. The shards are returned so that they stay open.
fn work(disk: &Memory, seed: u64) -> (History, Option<Shards>) {
    let (mut history, shards) = (History::new(IDS), try_open(disk, &tiny()).ok());
    if let Some(shards) = &shards {
        _ = history.run(shards, &mut Input::new(&payload(seed, 4000)), 160);
    }
    (history, shards)
}

/// Returns how many operations the history of `seed` has, and the kinds of record that it writes.
fn rehearse(seed: u64) -> (u64, BTreeSet<u8>) {
    let (disk, kinds) = (Memory::new(seed), Arc::new(Mutex::new(BTreeSet::new())));
    let (machine, seen) = (disk.clone(), Arc::clone(&kinds));
    // Each trim stores the control file first, so this sees every record.
    disk.before_each(move |_, name| {
        for bytes in machine.files().values().filter(|_| name == "control.tmp") {
            let prefixes = bytes.chunks(8).filter(|word| Record::has_magic(word));
            seen.lock().unwrap().extend(prefixes.map(|word| word[7]));
        }
    });
    let (history, shards) = work(&disk, seed);
    disk.clear_hook();
    let ops = disk.ops();
    history.assert_latest(&shards.unwrap());
    (ops, kinds.lock().unwrap().clone())
}

/// Injects `fault` at each operation in turn, and then ends the process with `crash`.
fn at_every_operation(seed: u64, fault: Fault, crash: fn(&Memory)) {
    let (ops, kinds) = rehearse(seed);
    for kind in [Kind::Move, Kind::Truncate, Kind::Trim, Kind::Remove, Kind::Checkpoint] {
        assert!(kinds.contains(&(kind as u8)), "seed {seed} gives a history with no {kind:?}");
    }
    for op in 0..=ops {
        println!("seed {seed}, {fault:?} at operation {op} of {ops}");
        let disk = Memory::new(seed << 32 | op);
        disk.inject(op, fault);
        let (mut history, _dies_unclosed) = work(&disk, seed);
        crash(&disk);

        let shards = history.recover(&disk, &tiny());
        history.run(&shards, &mut Input::new(&payload(op, 400)), 8).unwrap();
        disk.cut_power();
        history.recover(&disk, &tiny());
    }
}

#[test]
fn a_power_cut_at_any_operation_loses_nothing_confirmed_and_revives_nothing_removed() {
    (0..3).for_each(|seed| at_every_operation(seed, Fault::Halt, Memory::cut_power));
}

#[test]
fn nor_does_a_kill_that_a_power_cut_follows() {
    at_every_operation(3, Fault::Halt, Memory::kill);
}

#[test]
fn nor_does_a_failed_operation_or_a_full_disk() {
    at_every_operation(4, Fault::Error, Memory::kill);
    at_every_operation(5, Fault::DiskFull, Memory::cut_power);
}

#[test]
fn a_long_history_survives_power_cuts_and_changes_of_the_limit_on_a_record() {
    let (disk, mut history) = (Memory::new(6), History::new(IDS));
    for round in 0..200 {
        let options = tiny().max_record_bytes(if round % 20 < 10 { 2048 } else { 256 });
        let shards = history.recover(&disk, &options);
        disk.inject(round * 7 % 300, Fault::Halt);
        _ = history.run(&shards, &mut Input::new(&payload(round, 2000)), 60);
        disk.cut_power();
    }
}

#[test]
fn threads_that_change_and_read_shards_beside_the_compactor_find_what_they_wrote() {
    let disk = Memory::new(7);
    let shards = try_open(&disk, &threaded()).unwrap();
    let histories = std::thread::scope(|scope| {
        let shards = &shards;
        let run = move |first: u64| {
            let mut history = History::new(first..first + 4);
            history.run(shards, &mut Input::new(&payload(first, 40_000)), 1500).unwrap();
            history
        };
        [0, 4, 8, 12].map(|first| scope.spawn(move || run(first))).map(|it| it.join().unwrap())
    });
    shards.close_blocking().unwrap();
    let shards = open(&disk);
    histories.iter().for_each(|history| history.assert_latest(&shards));
}
