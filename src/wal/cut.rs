//! Cuts the tail off a log that is not open.
//!
//! Positions never go back, so an open log cannot be cut. Close it, cut it, and open it again, with
//! new watermarks and readers.

use std::ops::Range;
use std::path::PathBuf;

use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, LogKind, State};
use super::history::{Epoch, Role};
use super::recover::end_at;
use super::scan::Scanner;
use super::segments::Segments;
use super::tail::{self, Reason};
use crate::Lsn;

/// What a cut did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    /// How many bytes were cut off.
    pub(crate) bytes: u64,
    /// The file that holds them, if there were any.
    pub(crate) saved: Option<PathBuf>,
}

/// Makes the log end at `to`, the end of a unit, and makes it a standby's.
///
/// What lies above `to` may be damaged, and is saved in a tail file. Only a [`Reason::Rewind`] or
/// [`Reason::Abandoned`] may cut off what a primary has confirmed. A crash leaves the log as it was,
/// or cut.
pub(crate) fn cut(dir: &Dir, to: Lsn, reason: Reason) -> Result<Cut> {
    cut_if(dir, to, reason, |_| Ok(()))
}

/// Like [`cut`], but once the cut is known to be possible it calls `approve` with the end of the
/// log's records. That runs under the directory's lock, and can still call the cut off.
pub(crate) fn cut_if<E: From<Error>>(
    dir: &Dir,
    to: Lsn,
    reason: Reason,
    approve: impl FnOnce(Lsn) -> Result<(), E>,
) -> Result<Cut, E> {
    let _lock = dir.lock(false, None)?;
    let mut control = dir.require_control_of(LogKind::Plain)?;
    let mut scanner = Scanner::new(dir, &control);
    let ends = check_boundary(&mut scanner, &control, to)?;
    let end = to.get();

    let shown = control.visible(ends.records);
    if !matches!(reason, Reason::Rewind | Reason::Abandoned) && end < shown {
        let shown = Lsn::new(shown);
        let reason = format!("cannot discard the log above {to}: it is confirmed up to {shown}");
        return Err(Error::Invalid(reason).into());
    }
    approve(ends.records.into())?;
    // On a full disk, the tail file needs the space of those that a killed writer had kept.
    dir.remove_spares()?;
    let save = || tail::save(&mut scanner, end..ends.tail, reason, control.cuts);
    let saved = (ends.tail > end).then(save).transpose()?;

    control.role = Role::Standby;
    close_at(dir, control, end..ends.tail, end < shown)?;
    Ok(Cut { bytes: ends.tail - end, saved })
}

/// Deletes what a migration has written after the old records of a Raft log, and saves none of it.
/// Under the directory's lock, `find_copy` says where that begins, if there is any.
#[cfg(feature = "openraft-0_10")]
pub(crate) fn discard_copy(
    dir: &Dir,
    find_copy: impl FnOnce() -> Result<Option<Lsn>>,
) -> Result<()> {
    let _lock = dir.lock(false, None)?;
    let control = dir.require_control_of(LogKind::OldRaft)?;
    let Some(start) = find_copy()? else { return Ok(()) };
    let ends = check_boundary(&mut Scanner::new(dir, &control), &control, start)?;
    close_at(dir, control, start.get()..ends.tail, true)
}

/// Clears `tail`, and leaves the log closed where that starts.
fn close_at(dir: &Dir, mut control: Control, tail: Range<u64>, was_shown: bool) -> Result<()> {
    control.confirmed = control.confirmed.map(|confirmed| confirmed.min(tail.start));
    control.cuts += 1;
    control.rewinds += u64::from(was_shown);
    control.epochs.retain(|epoch| epoch.start.get() <= tail.start);
    end_at(dir, &mut control, tail)?;
    control.state = State::Closed;
    dir.store_control(&control)
}

/// Forgets the whole of a log that was closed cleanly, and makes it a standby's that will go on
/// from `start` in the history `epochs`. This is a trim beyond the log's end. The records from
/// `keep` on are first saved in a tail file, which is returned.
#[cfg_attr(not(feature = "replication"), allow(dead_code))]
pub(crate) fn skip_to(
    dir: &Dir,
    start: Lsn,
    epochs: &[Epoch],
    keep: Lsn,
) -> Result<Option<PathBuf>> {
    let _lock = dir.lock(false, None)?;
    let mut control = dir.require_control_of(LogKind::Plain)?;
    if control.state != State::Closed || start.get() < control.synced {
        return Err(Error::Invalid(format!("the log may hold records beyond {start}")));
    }
    let kept = keep.get().max(control.start)..control.synced;
    let save = |kept| tail::save(&mut Scanner::new(dir, &control), kept, Reason::Skipped, 0);
    let saved = Some(kept).filter(|kept| !kept.is_empty()).map(save).transpose()?;
    control.trim_to(start.get());
    (control.role, control.origin, control.epochs) = (Role::Standby, start.get(), epochs.to_vec());
    dir.store_control(&control)?;
    Segments::buffered(dir, control.segment_bytes).remove_before(control.start)?;
    Ok(saved)
}

struct Ends {
    /// Where the log's records end.
    records: u64,
    /// Nothing is written from here on.
    tail: u64,
}

/// Checks that whole, valid units lead up to `to`, and finds how far the files go on from there.
fn check_boundary(scanner: &mut Scanner<'_>, control: &Control, to: Lsn) -> Result<Ends> {
    let end = to.get();
    if end < control.start {
        return Err(Error::Trimmed { lsn: to, start: Lsn::new(control.start) });
    }
    let limit = if control.state == State::Cutting { end.min(control.synced) } else { end };
    let from = scanner.tail_start(end.min(control.synced))?;
    let run = scanner.run(from, limit)?;
    match run.flaw {
        _ if run.end == end => {}
        Some(flaw) if run.end < control.synced => {
            return Err(Error::Damaged(scanner.describe(flaw)?));
        }
        _ => {
            let nearest = Lsn::new(run.end);
            return Err(Error::Invalid(format!(
                "cannot cut the log at {to}: no record or unit ends there; the last to end below it \
                 ends at {nearest}"
            )));
        }
    }
    let records = scanner.run_to_end(end.max(control.synced))?.end;
    Ok(Ends { records, tail: scanner.scan_remainder(records, u64::MAX)?.tail_end })
}
