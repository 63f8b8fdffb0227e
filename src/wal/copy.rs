//! Copies a log whose writer may be running, and mends a copy that another program has made of one.

use std::ops::Range;

use super::cut::Cut;
use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, LogKind, State};
use super::format::names::Positioned;
use super::history::Role;
use super::recover::end_at;
use super::scan::{CHUNK_BYTES, Scanner};
use super::segments::Segments;
use super::storage::Lock;
use super::tail::{self, Reason};
use super::view::View;
use crate::Lsn;

/// A directory that a log is being copied to. It has no control file until the copy is whole, and
/// does not open without one.
pub(crate) struct Destination {
    dir: Dir,
    _lock: Lock,
}

impl Destination {
    /// Creates and locks `dir`, which must be empty if it exists.
    pub(crate) fn create(dir: &Dir) -> Result<Destination> {
        // The first is left by an attempt that failed, and the second is in a new file system.
        if dir.list()?.iter().any(|name| !["lock", "lost+found"].contains(&name.as_str())) {
            let path = dir.path();
            let error = format!("{} is not empty; name a new directory", path.display());
            return Err(Error::Invalid(error));
        }
        let _lock = dir.lock(true, None)?;
        dir.require_no_log()?;
        Ok(Destination { dir: dir.clone(), _lock })
    }

    /// Copies and checks all the records that a reader of `source` would be shown now. Returns the
    /// copy's control file, or `None` if the writer has got in the way: it has trimmed what was yet
    /// to be copied, or its history is no longer that in `before`.
    pub(crate) fn copy(&self, source: &Dir, before: &Control) -> Result<Option<Control>> {
        let end = View::open_in(source)?.end().get();
        let mut control = source.require_control()?;
        let has_same_history = |it: &Control| {
            (it.id, it.role, it.cuts, &it.epochs)
                == (before.id, before.role, before.cuts, &before.epochs)
        };
        // Shards trim what they have moved to the log's end, and that may lie beyond `end`.
        let start_max = if control.kind == Some(LogKind::Plain) { end } else { before.start };
        if !has_same_history(&control) || control.start > start_max {
            return Ok(None);
        }
        (control.synced, control.state) = (end, State::Closed);
        control.confirmed = control.confirmed.map(|_| end);
        self.copy_segments(source, &control)?;

        let run = Scanner::new(&self.dir, &control).run(control.start, end)?;
        let after = source.require_control()?;
        match run.flaw {
            _ if (after.id, after.cuts) != (control.id, control.cuts) => Ok(None),
            _ if run.end == end => Ok(Some(control)),
            Some(flaw) if after.start <= run.end => {
                Err(Error::Damaged(Scanner::new(source, &after).describe(flaw)?))
            }
            _ => Ok(None),
        }
    }

    fn copy_segments(&self, source: &Dir, control: &Control) -> Result<()> {
        let segments = Segments::buffered(&self.dir, control.segment_bytes);
        let mut cursor = Segments::buffered(source, control.segment_bytes).cursor();
        let mut buf = vec![0; CHUNK_BYTES as usize];
        // PostgreSQL's clients start at a segment's boundary, so the first is copied from there.
        let bases = segments.base(control.start)..=control.synced;
        for base in bases.step_by(segments.bytes as usize) {
            let mut file = segments.create(base)?;
            let end = control.synced.min(segments.next_base(base));
            for piece in segments.pieces(base..end, CHUNK_BYTES) {
                let buf = &mut buf[..(piece.end - piece.start) as usize];
                cursor.read_or_zero(piece.start, buf)?;
                file.write_at(piece.start - base, buf)?;
            }
            file.sync()?;
        }
        Ok(())
    }

    /// Removes the segments of an attempt that has failed.
    pub(crate) fn clear(&self) -> Result<()> {
        self.dir.remove_all(Positioned::Created, |_| true)?;
        self.dir.remove_all(Positioned::Segment, |_| true)
    }

    /// Stores the control file, which makes the directory a log.
    pub(crate) fn finish(self, control: &Control) -> Result<()> {
        self.dir.store_control(control)
    }
}

/// Makes a log end with its last whole unit, even if its control file says that there is more.
/// Whatever is written beyond that is saved in a tail file. Returns the records that are left.
///
/// If anything is to be changed, it first calls `approve`, under the directory's lock.
pub(crate) fn salvage<E: From<Error>>(
    dir: &Dir,
    approve: impl FnOnce() -> Result<(), E>,
) -> Result<(Range<Lsn>, Option<Cut>), E> {
    let _lock = dir.lock(false, None)?;
    let mut control = dir.require_control_of(LogKind::Plain)?;
    let mut scanner = Scanner::new(dir, &control);
    let (start, end) = (control.start, scanner.run_to_end(control.start)?.end);
    let records = Lsn::new(start)..Lsn::new(end);
    if end >= control.synced && scanner.check_tail().is_ok() {
        return Ok((records, None));
    }
    approve()?;
    if end == start {
        return Err(Error::Invalid(format!(
            "{} lacks the log's first record, at {}, so nothing can be salvaged; take another copy, \
             with commitwait backup",
            dir.path().display(),
            records.start
        ))
        .into());
    }
    let tail = end..scanner.scan_remainder(end, u64::MAX)?.tail_end;
    let save = || tail::save(&mut scanner, tail.clone(), Reason::Rewind, control.cuts);
    let saved = (!tail.is_empty()).then(save).transpose()?;

    // A log that lacks the start of its latest epoch cannot go on as that epoch's primary.
    if control.epochs.last().is_some_and(|epoch| epoch.start > records.end) {
        control.role = Role::Standby;
        control.epochs.retain(|epoch| epoch.start <= records.end);
    }
    control.confirmed = control.confirmed.map(|confirmed| confirmed.min(end));
    (control.cuts, control.rewinds) = (control.cuts + 1, control.rewinds + 1);
    let bytes = control.synced.max(tail.end) - end;
    end_at(dir, &mut control, tail)?;
    control.state = State::Closed;
    dir.store_control(&control)?;
    Ok((records, Some(Cut { bytes, saved })))
}
