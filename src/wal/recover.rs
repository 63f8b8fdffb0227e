//! Brings the files to a known state: synced up to the log's end, and unwritten beyond it.
//!
//! The caller holds the directory's lock. A crash at any point leaves files that recover to the
//! same end.

use std::io;
use std::ops::Range;

use super::dir::Dir;
use super::error::Result;
use super::format::control::{Control, State};
use super::format::trailer::SECTOR_BYTES;
use super::scan::{CHUNK_BYTES, Scanner};
use super::segments::Segments;
use super::storage::Access;
use super::tail::{self, Reason};
use crate::Lsn;

/// Recovers the log, and leaves its end in `control.synced` for the caller to store.
///
/// If the tail is damaged, no file is changed.
pub(super) fn recover(dir: &Dir, control: &mut Control) -> Result<()> {
    let mut scanner = Scanner::new(dir, control);
    let torn_tail = scanner.check_tail()?;
    dir.remove_spares()?;
    // In the state `Cutting` the tail was saved before, and part of it may be cleared by now.
    if !torn_tail.is_empty() && control.state != State::Cutting {
        // The segment that was made ahead of need is empty, and a full disk needs its space.
        scanner.segments.remove_after(torn_tail.end)?;
        let path = tail::save(&mut scanner, torn_tail.clone(), Reason::Torn, control.cuts)?;
        let (lsn, bytes) = (Lsn::new(torn_tail.start), torn_tail.end - torn_tail.start);
        let advice = "these bytes are saved; they were never acknowledged if a crash tore them, \
                      but may have been if they were damaged later";
        tracing::warn!(dir = ?dir.path(), %lsn, bytes, ?path, advice, "clearing the log's torn tail");
    }
    end_at(dir, control, torn_tail)
}

/// Makes the log end where `tail` starts. The files must be unwritten from where it ends.
pub(super) fn end_at(dir: &Dir, control: &mut Control, tail: Range<u64>) -> Result<()> {
    let segments = Segments::buffered(dir, control.segment_bytes);
    let end = tail.start;

    if control.synced < end {
        make_durable(dir, control, end)?;
    }

    // A half-cleared tail can look like damage, so the decision is stored before it is acted on. If
    // an earlier recovery stored it, the zeros that were seen may be in the page cache only.
    let resumed = control.state == State::Cutting;
    control.synced = end;
    if resumed || !tail.is_empty() || segments.lacks_bytes(end)? {
        control.state = State::Cutting;
        dir.store_control(control)?;
        let rest = end..segments.next_base(end);
        // A stale sector that was zeroed in part would count as written.
        let tail_end = tail.end.next_multiple_of(SECTOR_BYTES);
        let zeros = if resumed { rest } else { end..rest.end.min(tail_end) };
        clear(&segments, zeros)?;
    }
    // Segments below the start are left over from a trim that was interrupted.
    segments.remove_before(control.start)?;
    segments.remove_after(end)
}

/// Durably zeroes `range`, which lies in one segment, and gives that segment its full size.
fn clear(segments: &Segments, range: Range<u64>) -> Result<()> {
    let Some(mut file) = segments.open(range.start, Access::Write)? else {
        return segments.create(range.start).map(drop);
    };
    if file.size()? < segments.bytes {
        file.set_size(segments.bytes)?;
        file.sync()?;
    }
    rewrite(segments, range, |_, _| Ok(()))
}

/// Makes sure that the valid records from `control.synced` to `end` are on the disk.
fn make_durable(dir: &Dir, control: &Control, end: u64) -> Result<()> {
    let mut scanner = Scanner::new(dir, control);
    let segments = scanner.segments.clone();

    // A record's last bytes are valid before they are written if the file happens to hold them, as
    // it does zeros. So the writer is only known to have got as far as the last other byte. It may
    // not have synced the name of their segment either.
    let written = scanner.written_end(control.synced..end)?;
    dir.sync()?;

    // The window of unsynced bytes below `written` may be in the page cache only. A sync would not
    // be enough for it: after a failed one, the kernel takes those pages for clean.
    let unsynced = control.synced.max(written.saturating_sub(control.window_bytes));
    let mut cursor = segments.cursor();
    rewrite(&segments, unsynced..end, |lsn, buf| cursor.read_or_zero(lsn, buf))?;

    // The kernel may also have dropped those pages since they were checked. The next recovery then
    // finds a torn tail.
    let from = scanner.unit_start(unsynced)?;
    if scanner.run(from, end)?.end < end {
        let error = io::Error::other("its tail changed while it was read; try again");
        return Err(dir.context("recover the log in")(error));
    }
    Ok(())
}

/// Writes and syncs `range`, with what `fill` puts in a zeroed buffer.
fn rewrite(
    segments: &Segments,
    range: Range<u64>,
    mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<()> {
    for part in segments.pieces(range, segments.bytes) {
        let mut file = segments.require(part.start, Access::Write)?;
        for piece in segments.pieces(part, CHUNK_BYTES) {
            let mut buf = vec![0; (piece.end - piece.start) as usize];
            fill(piece.start, &mut buf)?;
            file.write_at(piece.start - segments.base(piece.start), &buf)?;
        }
        file.sync()?;
    }
    Ok(())
}
