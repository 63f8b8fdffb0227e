//! A standby's log, and cutting a tail.

use futures::FutureExt;

use super::*;
use crate::wal::cut::cut;
use crate::wal::follower::{Follower, ReceiveError};
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::Fault;
use crate::wal::tail::Reason;
use crate::wal::{AppendError, Epoch, EpochKind, Role, View};

fn epochs(wal: &Wal) -> Vec<Epoch> {
    wal.writer().control(|control| control.epochs.clone())
}

/// A primary with 40 records, and an empty standby of it that starts at record `first`.
fn pair(first: u64, sends_early: bool, seed: u64) -> (Wal, Vec<Entry>, Memory, Follower) {
    let ((_, primary), disk) = (fresh(), Memory::new(seed));
    let entries = commit_many(&primary, 40);
    let mut follower =
        Follower::create(&disk.dir(), &tiny(), primary.id(), at(first * 256), &[]).unwrap();
    follower.adopt(&epochs(&primary), sends_early).unwrap();
    (primary, entries, disk, follower)
}

/// Appends, and flushes whenever the ring is full.
fn receive(follower: &mut Follower, lsn: Lsn, bytes: &[u8]) -> Result<(), ReceiveError> {
    let wal = follower.wal().clone();
    let mut append = Box::pin(follower.append(lsn, bytes));
    loop {
        let result = (&mut append).now_or_never();
        wal.writer().flush_step();
        if let Some(result) = result {
            return result;
        }
    }
}

fn catch_up(follower: &mut Follower, primary: &Wal) {
    let from = follower.received();
    receive(follower, from, &stream(primary, from..primary.end())).unwrap();
}

fn confirm(follower: &mut Follower, lsn: Lsn) {
    follower.confirm(lsn);
    follower.wal().writer().flush_step();
}

fn shown_elsewhere(disk: &Memory) -> Vec<Entry> {
    drain(&mut View::open_in(&disk.dir()).unwrap().read_records(0).unwrap())
}

#[test]
fn a_standby_stores_the_same_bytes_from_mid_segment_in_chunks_of_any_size() {
    for chunk_bytes in [1, 15, 256, 1000, 100_000] {
        let (primary, _, disk, mut follower) = pair(19, false, 0);
        let unit = primary.commit_unit_blocking(&[[1; 600], [2; 600], [3; 600]]).unwrap();
        let bytes = stream(&primary, at(19 * 256)..primary.end());
        for chunk in bytes.chunks(chunk_bytes) {
            let lsn = follower.received();
            receive(&mut follower, lsn, chunk).unwrap();
            let end = follower.wal().end();
            assert!(end <= unit.start || end == unit.end, "whole units only");
        }
        disk.cut_power();
        let follower = Follower::open(&disk.dir(), &tiny()).unwrap();
        assert!(stream(follower.wal(), at(19 * 256)..primary.end()) == bytes);
        assert_eq!((follower.wal().id(), epochs(follower.wal())), (primary.id(), epochs(&primary)));
        assert!(follower.wal().read_stored_bytes(at(19 * 256 - 1)).is_err());
    }
}

#[test]
fn bad_bytes_are_refused_and_the_stream_can_start_again() {
    let (primary, entries, _, mut follower) = pair(0, false, 0);
    let mut bytes = stream(&primary, at(0)..at(1024));
    let skipped = receive(&mut follower, at(256), &bytes[256..]);
    assert!(matches!(skipped, Err(ReceiveError::OutOfOrder { .. })));
    bytes[600] ^= 1;
    let flipped = receive(&mut follower, at(0), &bytes);
    assert!(matches!(flipped, Err(ReceiveError::BadRecord { lsn, .. }) if lsn == at(512)));

    let stranger = open(&Memory::new(5));
    commit_many(&stranger, 1);
    assert!(receive(&mut follower, at(0), &stream(&stranger, at(0)..at(256))).is_err());
    assert!(matches!(follower.wal().append_blocking("own"), Err(AppendError::Standby)));

    catch_up(&mut follower, &primary);
    assert_eq!(replay(follower.wal()), entries);
}

#[test]
fn a_unit_over_the_limit_is_refused_before_it_fills_memory() {
    let primary = tiny().buffer_bytes(1 << 20).open_in(&Memory::new(0).dir()).unwrap();
    primary.commit_blocking(payload(0, 100_000)).unwrap();
    let mut follower =
        Follower::create(&Memory::new(1).dir(), &tiny(), primary.id(), at(0), &[]).unwrap();
    let bytes = stream(&primary, at(0)..at(3000));
    assert!(matches!(receive(&mut follower, at(0), &bytes), Err(ReceiveError::NotAdopted)));
    follower.adopt(&epochs(&primary), false).unwrap();
    assert!(matches!(receive(&mut follower, at(0), &bytes), Err(ReceiveError::TooLarge { .. })));
}

#[test]
fn impossible_starts_and_epochs_from_a_peer_are_errors() {
    let (primary, _, _, mut follower) = pair(0, false, 0);
    for start in [0, FIRST_LSN + 1, u64::MAX - 7] {
        assert!(
            Follower::create(&Memory::new(0).dir(), &tiny(), primary.id(), start.into(), &[])
                .is_err()
        );
    }
    assert!(follower.adopt(&[], false).is_err());
    assert!(follower.adopt(&epochs(&primary).repeat(2), false).is_err());
    follower.adopt(&epochs(&primary), false).unwrap();
    catch_up(&mut follower, &primary);
}

#[test]
fn a_cancelled_append_is_finished_by_the_next() {
    let (primary, entries, _, mut follower) = pair(0, false, 0);
    assert!(follower.append(at(0), &stream(&primary, at(0)..at(9000))).now_or_never().is_none());
    catch_up(&mut follower, &primary);
    assert_eq!(replay(follower.wal()), entries);
}

#[test]
fn early_bytes_are_shown_to_no_reader_until_confirmed_even_after_a_restart() {
    let (primary, entries, disk, mut follower) = pair(0, true, 0);
    catch_up(&mut follower, &primary);
    assert_eq!(follower.wal().flushed().get(), primary.end());
    assert_eq!(drain(&mut follower.wal().read_records(0).unwrap().include_unflushed()), []);
    assert_eq!(shown_elsewhere(&disk), []);

    // A position inside a record shows none of that record, and wakes nobody who waits for it.
    confirm(&mut follower, at(10 * 256 + 100));
    let mut reader = follower.wal().read_records(0).unwrap();
    assert_eq!(drain(&mut reader), entries[..10]);
    assert!(reader.wait().now_or_never().is_none());
    assert_eq!(follower.wal().trim_blocking(at(256)).unwrap(), at(256));
    follower.confirm(at(12 * 256));
    assert!(follower.wal().writer().store_confirmed_step());
    disk.cut_power();

    assert_eq!(shown_elsewhere(&disk), entries[1..12]);
    assert_eq!(inspect_in(&disk.dir()).unwrap().confirmed, Some(at(12 * 256)));
    let mut follower = Follower::open(&disk.dir(), &tiny()).unwrap();
    follower.adopt(&epochs(&primary), false).unwrap();
    assert_eq!(
        (replay(follower.wal()), follower.wal().confirmed()),
        (entries[1..12].into(), at(12 * 256))
    );
    confirm(&mut follower, primary.end());
    assert_eq!(replay(follower.wal()), entries[1..]);
}

#[test]
fn the_file_of_the_confirmed_position_counts_only_while_it_is_whole_and_nothing_was_cut() {
    let (primary, entries, disk, mut follower) = pair(0, true, 0);
    catch_up(&mut follower, &primary);
    confirm(&mut follower, at(20 * 256));
    disk.kill();
    assert_eq!(shown_elsewhere(&disk), entries[..20]);
    let file = disk.files()["confirmed"].clone();
    disk.corrupt("confirmed", |bytes| bytes[20] ^= 8);
    assert_eq!(shown_elsewhere(&disk), []);

    disk.corrupt("confirmed", |bytes| bytes.clone_from(&file));
    cut(&disk.dir(), at(10 * 256), Reason::Rewind).unwrap();
    assert_eq!(disk.dir().require_control().unwrap().confirmed, Some(at(10 * 256).get()));
}

#[test]
fn a_reader_that_meets_a_standbys_restart_misses_nothing_that_was_confirmed() {
    let (primary, _, disk, mut follower) = pair(0, true, 0);
    catch_up(&mut follower, &primary);
    confirm(&mut follower, at(20 * 256));
    disk.kill();
    let own = disk.clone();
    disk.before_each(move |_, name| {
        if name == "confirmed" {
            own.clear_hook();
            Follower::open(&own.dir(), &tiny()).unwrap();
        }
    });
    assert_eq!(disk.dir().require_control().unwrap().confirmed, Some(at(20 * 256).get()));
}

#[test]
fn a_confirmation_of_records_that_rotted_does_not_cover_those_that_replace_them() {
    for seed in 0..8 {
        let (primary, entries, disk, mut follower) = pair(0, true, seed);
        catch_up(&mut follower, &primary);
        confirm(&mut follower, primary.end());
        disk.kill();
        disk.corrupt("confirmed", |_| {});
        flip(&disk, at(38 * 256));

        let mut follower = Follower::open(&disk.dir(), &tiny()).unwrap();
        follower.adopt(&epochs(&primary), true).unwrap();
        catch_up(&mut follower, &primary);
        disk.cut_power();
        assert_eq!(shown_elsewhere(&disk), entries[..38]);
    }
}

#[test]
fn a_confirmation_ahead_of_the_bytes_lasts_for_its_connection_only() {
    let (primary, entries, _, mut follower) = pair(0, true, 0);
    follower.confirm(primary.end());
    receive(&mut follower, at(0), &stream(&primary, at(0)..at(600))).unwrap();
    assert_eq!(replay(follower.wal()), entries[..2]);

    follower.adopt(&epochs(&primary), true).unwrap();
    catch_up(&mut follower, &primary);
    assert_eq!(replay(follower.wal()), entries[..2]);
}

#[test]
fn confirming_costs_no_io_when_the_primary_does_not_send_early() {
    let (primary, entries, disk, mut follower) = pair(0, false, 0);
    catch_up(&mut follower, &primary);
    let ops = disk.ops();
    follower.confirm(primary.end());
    follower.adopt(&epochs(&primary), false).unwrap();
    assert!(!follower.wal().writer().store_confirmed_step() && disk.ops() == ops);
    assert_eq!(shown_elsewhere(&disk), entries);
}

#[test]
fn a_standby_opens_as_a_writer_only_by_a_promotion_which_keeps_early_bytes() {
    let (primary, entries, disk, mut follower) = pair(0, true, 0);
    let first = epochs(&primary)[0];
    let unreached = Epoch { counter: 7, start: at(1 << 20), ..first };
    follower.adopt(&[first, unreached], true).unwrap();
    catch_up(&mut follower, &primary);
    drop(follower);

    assert!(matches!(tiny().open_in(&disk.dir()), Err(Error::Standby { .. })));
    let promoted = tiny().promote(true).open_in(&disk.dir()).unwrap();
    let [old, new] = epochs(&promoted)[..] else { panic!() };
    assert_eq!(
        (old, new.counter, new.start, new.kind),
        (first, 8, primary.end(), EpochKind::Promotion)
    );
    assert_eq!((replay(&promoted), shown_elsewhere(&disk)), (entries.clone(), entries));
    drop(promoted);
    assert_eq!(epochs(&open(&disk))[2].kind, EpochKind::Restart);
}

#[test]
fn an_old_primary_becomes_a_standby_only_when_it_adopts_a_history() {
    let (disk, primary) = fresh();
    primary.close_blocking().unwrap();
    let mut follower = Follower::open(&disk.dir(), &tiny()).unwrap();
    assert_eq!(inspect_in(&disk.dir()).unwrap().role, Role::Primary);
    follower.adopt(&epochs(&primary), false).unwrap();
    assert_eq!(inspect_in(&disk.dir()).unwrap().role, Role::Standby);
}

#[test]
fn only_unconfirmed_bytes_are_discarded_and_only_at_the_end_of_a_unit() {
    let (primary, entries, disk, mut follower) = pair(0, true, 0);
    let unit = primary.commit_unit_blocking(&["a", "b"]).unwrap();
    catch_up(&mut follower, &primary);
    follower.confirm(at(10 * 256));
    assert!(matches!(
        cut(&disk.dir(), at(10 * 256), Reason::Unconfirmed),
        Err(Error::Locked { .. })
    ));
    drop(follower);

    let (before, mut view) = (disk.files(), View::open_in(&disk.dir()).unwrap());
    let mid_unit = unit.start.checked_add(24).unwrap();
    for to in [at(9 * 256), at(10 * 256 + 8), mid_unit, at(1 << 20), Lsn::MAX, Lsn::ZERO] {
        assert!(
            cut(&disk.dir(), to, Reason::Unconfirmed).is_err() && disk.files() == before,
            "{to}"
        );
    }
    let saved = cut(&disk.dir(), at(10 * 256), Reason::Unconfirmed).unwrap().saved.unwrap();
    let saved = &disk.files()[saved.file_name().unwrap().to_str().unwrap()];
    assert!(*saved == stream(&primary, at(10 * 256)..primary.end()));
    assert_eq!(view.refresh_blocking().unwrap(), at(10 * 256));
    assert_eq!(replay(&tiny().promote(true).open_in(&disk.dir()).unwrap()), entries[..10]);
}

#[test]
fn a_rewind_moves_the_tail_aside_even_if_it_is_damaged() {
    let (disk, wal) = fresh();
    let entries = commit_many(&wal, 40);
    wal.commit_blocking([0; 100]).unwrap();
    let mut tail = stream(&wal, at(30 * 256)..wal.end());
    drop(wal);
    flip(&disk, at(30 * 256));
    tail[0] ^= 0x10;
    let mut view = View::open_in(&disk.dir()).unwrap();

    let saved = cut(&disk.dir(), at(30 * 256), Reason::Rewind).unwrap().saved.unwrap();
    assert!(disk.files()[saved.file_name().unwrap().to_str().unwrap()] == tail);
    assert!(matches!(view.refresh_blocking(), Err(Error::Replaced { .. })));
    assert_eq!(replay(Follower::open(&disk.dir(), &tiny()).unwrap().wal()), entries[..30]);
    assert!(matches!(tiny().open_in(&disk.dir()), Err(Error::Standby { .. })));
}

#[test]
fn a_stray_file_far_ahead_does_not_make_a_cut_fill_the_disk() {
    for (missing, is_saved) in [(64, true), (65, false), (1 << 40, false)] {
        let (disk, wal) = fresh();
        commit_many(&wal, 2);
        drop(wal);
        let (stray, _) = segment_of(at((1 + missing) * TINY));
        disk.dir().replace(&stray, |file| file.write_at(0, b"stray")).unwrap();

        let before = disk.files();
        match cut(&disk.dir(), at(256), Reason::Rewind) {
            Ok(cut) => assert!(is_saved && cut.saved.is_some()),
            Err(error) => {
                assert!(!is_saved && error.to_string().contains(&stray), "{error}");
                assert!(disk.files() == before);
            }
        }
    }
}

#[test]
fn a_power_cut_at_any_operation_of_a_cut_leaves_the_log_whole_or_cut() {
    for (op, seed) in (0..).flat_map(|op| (0..4).map(move |seed| (op, seed))) {
        let (primary, entries, disk, mut follower) = pair(0, false, op * 4 + seed);
        catch_up(&mut follower, &primary);
        disk.kill();
        disk.inject(op, Fault::Halt);
        let finished = cut(&disk.dir(), at(3 * 256), Reason::Rewind).is_ok();
        disk.cut_power();

        let read = replay(Follower::open(&disk.dir(), &tiny()).unwrap().wal());
        if read != entries || finished {
            assert_eq!(read, entries[..3]);
            let saved = &disk.files()["rewound-1-0000000040000300.tail"];
            assert!(*saved == stream(&primary, at(3 * 256)..primary.end()));
            assert_eq!(inspect_in(&disk.dir()).unwrap().torn_tail, None);
        }
        if finished {
            return assert!(op > 30);
        }
    }
}
