//! Cutting the tail off a log that is not open.
//!
//! Positions never go back, so there is no cutting an open log: close it, cut it, and open it
//! again, with new watermarks and readers.

use std::ops::Range;
use std::path::PathBuf;

use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, State};
use super::history::Role;
use super::recover::end_at;
use super::scan::{CHUNK_BYTES, Scanner};
use super::segments::Segments;
use crate::Lsn;

/// A saved tail has zeros in place of missing files, so one stray file far ahead could fill the
/// disk.
const MISSING_FILES_MAX: u64 = 64;

/// What becomes of the bytes that are cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tail {
    /// They are lost. This is refused for any that a primary had confirmed.
    Discard,
    /// They are saved, as they are, in a file in the log's directory.
    MoveAside,
}

/// What a cut did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    /// How many bytes were cut off.
    pub(crate) bytes: u64,
    /// The file that holds them, if any were moved aside.
    pub(crate) saved: Option<PathBuf>,
}

/// Makes the log end at `to`, the end of a unit, and makes it a standby's.
///
/// What lies above `to` may be damaged. A crash leaves the log as it was, or cut.
pub(crate) fn cut(dir: &Dir, to: Lsn, tail: Tail) -> Result<Cut> {
    let _lock = dir.lock(false)?;
    let mut control = dir.require_control()?;
    let mut scanner = Scanner::new(dir, &control);
    let ends = check_boundary(&mut scanner, &control, to)?;
    let end = to.get();

    let shown = control.visible(ends.records);
    if tail == Tail::Discard && end < shown {
        let shown = Lsn::new(shown);
        let reason = format!("cannot discard the log above {to}: it is confirmed up to {shown}");
        return Err(Error::Invalid(reason));
    }
    let saved = if tail == Tail::MoveAside && ends.litter > end {
        let name = format!("rewound-{}-{end:016X}.tail", control.cuts + 1);
        let segments = scanner.segments.clone();
        check_gaps(&segments, end..ends.litter)?;
        dir.replace(&name, |file| {
            let mut pieces = segments.pieces(end..ends.litter, CHUNK_BYTES);
            pieces.try_for_each(|piece| file.write_at(piece.start - end, scanner.read(piece)?))
        })?;
        Some(dir.path().join(name))
    } else {
        None
    };

    control.role = Role::Standby;
    control.confirmed = control.confirmed.map(|confirmed| confirmed.min(end));
    control.cuts += 1;
    control.rewinds += u64::from(end < shown);
    control.epochs.retain(|epoch| epoch.start <= to);
    end_at(dir, &mut control, end..ends.litter)?;
    control.state = State::Closed;
    dir.store_control(&control)?;
    Ok(Cut { bytes: ends.litter - end, saved })
}

fn check_gaps(segments: &Segments, tail: Range<u64>) -> Result<()> {
    let bases = segments.base(tail.start)..tail.end;
    let held = segments.list()?.into_iter().filter(|base| bases.contains(base)).count() as u64;
    let missing = (bases.end - bases.start).div_ceil(segments.bytes) - held;
    if missing > MISSING_FILES_MAX {
        return Err(Error::Invalid(format!(
            "cannot save the log's tail: {missing} files are missing on the way to {}, and the \
             limit is {MISSING_FILES_MAX}; move the files beyond the gap out of the directory",
            segments.path(tail.end - 1).display()
        )));
    }
    Ok(())
}

struct Ends {
    /// Where the log's records end.
    records: u64,
    /// All is zero from here on.
    litter: u64,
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
    Ok(Ends { records, litter: scanner.survey(records, u64::MAX)?.litter_end })
}
