//! Every fault, at every operation of a workload, and then every way of coming back.

use fastrand::Rng;

use super::*;
use crate::wal::View;
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::{Fault, Op};

/// What the log's user has done and been told.
#[derive(Clone, Default)]
struct Ledger {
    units: Vec<Vec<Entry>>,
    acknowledged: Lsn,
    trim_asked: Lsn,
    trim_done: Lsn,
}

impl Ledger {
    /// Runs until the end or the first error.
    fn work(&mut self, disk: &Memory, options: &Options, seed: u64) -> Option<()> {
        let mut rng = Rng::with_seed(seed);
        for _ in 0..2 {
            let wal = options.open_in(&disk.dir()).ok()?;
            for _ in 0..60 {
                self.step(&wal, &mut rng)?;
            }
            wal.close_blocking().ok()?;
            self.acknowledged = wal.end();
        }
        Some(())
    }

    fn step(&mut self, wal: &Wal, rng: &mut Rng) -> Option<()> {
        match rng.u8(..12) {
            0..=2 => self.acknowledged = wal.wait_blocking(wal.end()).ok()?,
            3 | 4 => while wal.writer().prepare_step() {},
            5 => {
                self.trim_asked = self.trim_asked.max(wal.end().checked_sub(rng.u64(..9000))?);
                self.trim_done = wal.trim_blocking(self.trim_asked).ok()?;
            }
            // Records of all zeros, and units larger than the window, are the hard ones.
            6 => self.append(wal, vec![vec![0; rng.usize(..1500)]])?,
            7 => {
                self.append(wal, (0..3).map(|_| payload(rng.u64(..), rng.usize(..2500))).collect())?
            }
            _ => self.append(wal, vec![payload(rng.u64(..), rng.usize(..700))])?,
        }
        Some(())
    }

    fn append(&mut self, wal: &Wal, payloads: Vec<Vec<u8>>) -> Option<()> {
        let mut end = wal.append_unit_blocking(&payloads).ok()?.start;
        let place = |data: Vec<u8>| {
            let start = end;
            end = Lsn::new(start.get() + 16 + data.len().next_multiple_of(8) as u64);
            (start..end, data)
        };
        self.units.push(payloads.into_iter().map(place).collect());
        Some(())
    }

    /// Opens the log, and checks that it holds all it promised and nothing else. All that it
    /// shows is promised from then on.
    fn reopen(&mut self, disk: &Memory, options: &Options) -> Wal {
        let wal = options.open_in(&disk.dir()).unwrap();
        let (start, end) = (wal.start(), wal.flushed().get());
        assert!(end >= self.acknowledged, "lost {end}..{}", self.acknowledged);
        assert!(start >= self.trim_done && start <= self.trim_asked.max(at(0)));

        self.units.retain(|unit| unit[0].0.start >= start && unit[0].0.start < end);
        assert!(replay(&wal) == self.units.concat(), "the records differ");
        self.acknowledged = end;
        wal
    }

    /// Checks that the log recovers, goes on, and keeps all that through another power cut.
    fn check(mut self, disk: &Memory, options: &Options) {
        if let Ok(report) = inspect_in(&disk.dir()) {
            assert_eq!(report.damage, []);
        }
        let wal = self.reopen(disk, options);
        self.append(&wal, vec![payload(1, 100)]).unwrap();
        self.acknowledged = wal.wait_blocking(wal.end()).unwrap();
        disk.cut_power();
        self.reopen(disk, options);
    }
}

fn options(seed: u64) -> Options {
    tiny().segment_bytes(TINY << (seed % 3)).buffer_bytes(4 * TINY).direct_io(seed % 2 == 1)
}

/// Calls `aftermath` on what is left by `fault` at each operation in turn.
fn at_every_operation(
    seed: u64,
    fault: Fault,
    mut aftermath: impl FnMut(&Memory, Ledger, &Options),
) {
    let (whole, options) = (Memory::new(seed), options(seed));
    Ledger::default().work(&whole, &options, seed).unwrap();
    assert!(whole.ops() > 100);
    for op in 0..=whole.ops() {
        println!("seed {seed}, {fault:?} at operation {op}");
        let (disk, mut ledger) = (Memory::new(seed << 32 | op), Ledger::default());
        disk.inject(op, fault);
        ledger.work(&disk, &options, seed);
        aftermath(&disk, ledger, &options);
    }
}

#[test]
fn a_power_cut_at_any_operation_loses_nothing_and_invents_nothing() {
    for seed in 0..8 {
        at_every_operation(seed, Fault::Halt, |disk, ledger, options| {
            disk.cut_power();
            ledger.check(disk, options);
        });
    }
}

#[test]
fn a_kill_at_any_operation_loses_nothing_even_to_a_later_power_cut() {
    for seed in 8..12 {
        at_every_operation(seed, Fault::Halt, |disk, ledger, options| {
            disk.kill();
            ledger.check(disk, options);
        });
    }
}

#[test]
fn a_failure_of_any_operation_is_recovered_by_reopening() {
    for (seed, fault) in
        (12..20).zip([Fault::Error, Fault::Error, Fault::DiskFull].into_iter().cycle())
    {
        at_every_operation(seed, fault, |disk, ledger, options| {
            disk.kill();
            ledger.check(disk, options);
        });
    }
}

#[test]
fn recovery_survives_faults_of_its_own() {
    let mut rng = Rng::with_seed(0);
    for seed in 20..26 {
        at_every_operation(seed, Fault::Halt, |disk, ledger, options| {
            disk.cut_power();
            for _ in 0..4 {
                disk.inject(rng.u64(15..60), if rng.bool() { Fault::Halt } else { Fault::Error });
                let _dies_unclosed = options.open_in(&disk.dir());
                if rng.bool() { disk.cut_power() } else { disk.kill() }
            }
            ledger.check(disk, options);
        });
    }
}

#[test]
fn what_a_view_shows_of_a_killed_or_failed_writer_outlives_a_power_cut() {
    for (seed, fault) in (26..29).flat_map(|seed| [(seed, Fault::Halt), (seed, Fault::Error)]) {
        at_every_operation(seed, fault, |disk, mut ledger, options| {
            disk.kill();
            if let Ok(view) = View::open_in(&disk.dir()) {
                assert!(view.end() >= ledger.acknowledged);
                ledger.acknowledged = view.end();
            }
            disk.cut_power();
            ledger.check(disk, options);
        });
    }
}

#[test]
fn one_seed_gives_one_run() {
    let run = |seed| {
        let disk = Memory::new(seed);
        disk.inject(90, Fault::Halt);
        Ledger::default().work(&disk, &options(0), 0);
        disk.cut_power();
        disk.files()
    };
    assert!(run(1) == run(1) && run(1) != run(2));
}

#[test]
fn no_fault_at_any_operation_on_reused_segments_loses_or_revives_a_record() {
    // Every record takes a quarter of a window. The equal ones match the bytes that they replace.
    let work = |disk: &Memory, ledger: &mut Ledger, options: &Options, are_equal: bool| {
        let wal = options.open_in(&disk.dir()).ok()?;
        for round in 0..wal.segment_bytes() / 512 {
            for record in 0..3 {
                let seed = if are_equal { 0 } else { round * 3 + record };
                ledger.append(&wal, vec![payload(seed, 1008)])?;
            }
            ledger.acknowledged = wal.wait_blocking(wal.end()).ok()?;
            ledger.trim_asked = wal.end().checked_sub(1024)?;
            ledger.trim_done = wal.trim_blocking(ledger.trim_asked).ok()?;
            while wal.writer().prepare_step() {}
        }
        wal.writer().source.segments.is_reused(wal.end().get()).ok()
    };
    for seed in 0..12 {
        let (options, are_equal) = (options(seed % 2), seed % 4 < 2);
        let fault = [Fault::Halt, Fault::Error, Fault::DiskFull][seed as usize / 4];
        let whole = Memory::new(seed);
        assert_eq!(work(&whole, &mut Ledger::default(), &options, are_equal), Some(true));
        for op in 0..=whole.ops() {
            println!("seed {seed}, {fault:?} at operation {op}");
            let (disk, mut ledger) = (Memory::new(seed << 32 | op), Ledger::default());
            disk.inject(op, fault);
            work(&disk, &mut ledger, &options, are_equal);
            if op % 3 == 0 {
                disk.kill()
            } else {
                disk.cut_power()
            }
            ledger.check(&disk, &options);
        }
    }
}

/// Interrupts, at each operation in turn, the commit of a record of zeros that is several windows
/// long and crosses into a new segment. Such a record is valid as soon as its header is written.
fn during_a_long_record_of_zeros(
    seed: u64,
    fault: Fault,
    mut aftermath: impl FnMut(&Memory, Ledger, &Options),
) {
    let options = tiny().segment_bytes(4 * TINY).buffer_bytes(8 * TINY);
    for is_prepared in [false, true] {
        for op in 0.. {
            println!("seed {seed}, {fault:?} at operation {op}, prepared: {is_prepared}");
            let (disk, mut ledger) = (Memory::new(seed << 32 | op), Ledger::default());
            let wal = options.open_in(&disk.dir()).unwrap();
            ledger.append(&wal, vec![payload(0, 10_000)]).unwrap();
            ledger.acknowledged = wal.wait_blocking(wal.end()).unwrap();
            while is_prepared && wal.writer().prepare_step() {}

            ledger.append(&wal, vec![vec![0; 15_000]]).unwrap();
            disk.inject(op, fault);
            if wal.wait_blocking(wal.end()).is_ok() {
                break;
            }
            disk.kill();
            aftermath(&disk, ledger, &options);
        }
    }
}

#[test]
fn a_record_whose_zeros_were_never_written_is_durable_once_recovered() {
    for (seed, fault) in (0..16).zip([Fault::Halt, Fault::Error].into_iter().cycle()) {
        during_a_long_record_of_zeros(seed, fault, |disk, ledger, options| {
            ledger.check(disk, options)
        });
    }
}

#[test]
fn the_name_of_a_segment_is_synced_before_recovery_relies_on_its_zeros() {
    for seed in 0..16 {
        during_a_long_record_of_zeros(seed, Fault::Halt, |disk, ledger, options| {
            let halting = disk.clone();
            disk.before_each(move |op, name| {
                if (op, name) == (Op::Rename, "control") {
                    halting.inject(1, Fault::Halt);
                }
            });
            assert!(options.open_in(&disk.dir()).is_err());
            disk.clear_hook();
            disk.cut_power();
            ledger.check(disk, options);
        });
    }
}

#[test]
fn a_view_syncs_the_name_of_a_segment_whose_zeros_it_shows() {
    for seed in 0..8 {
        during_a_long_record_of_zeros(seed, Fault::Halt, |disk, mut ledger, options| {
            ledger.acknowledged = View::open_in(&disk.dir()).unwrap().end();
            disk.cut_power();
            ledger.check(disk, options);
        });
    }
}
