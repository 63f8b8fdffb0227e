//! Faults that strike at a chosen operation.

use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::super::*;
use crate::fuzz::Input;
use crate::wal::storage::memory::{Fault, Op};

/// Brings on a fault at one of the next `changes` operations that change the disk, or at one of the
/// next syncs of a segment. Reads are not counted, since they are far more and leave no trace.
pub(super) fn arm(disk: &Memory, changes: usize, input: &mut Input<'_>) -> Fault {
    // A failed sync is the hardest case, because its bytes can still be read.
    let syncs_only = input.one_in(2);
    let (fault, skip) = match syncs_only {
        true => (input.pick(&[Fault::Error, Fault::Error, Fault::Halt]), input.pick(&[0, 0, 1, 2])),
        false => (input.pick(&[Fault::Halt, Fault::Error, Fault::DiskFull]), input.below(changes)),
    };
    let (faulty, left) = (disk.clone(), AtomicIsize::new(skip as isize));
    disk.before_each(move |op, name| {
        let counts = match op {
            _ if syncs_only => op == Op::Sync && name.ends_with(".wal"),
            Op::Lock | Op::List | Op::Open | Op::Read => false,
            _ => true,
        };
        if counts && left.fetch_sub(1, Relaxed) == 0 {
            faulty.inject(0, fault);
        }
    });
    fault
}

/// Runs `work` with a fault, and then kills its process or cuts the power.
pub(super) fn interrupt<T>(
    disk: &Memory,
    input: &mut Input<'_>,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    arm(disk, 28, input);
    let outcome = work();
    disk.clear_hook();
    if input.one_in(2) {
        disk.cut_power();
    }
    disk.kill();
    outcome
}
