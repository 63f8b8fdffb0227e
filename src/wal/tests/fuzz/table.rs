//! The recovery table of `docs/wal-format.md`, written a second time with no thought for speed or
//! for a running writer. Recovery must agree with it to the byte.

use std::ops::Range;

use super::image::{Files, Image};
use crate::fuzz::reach;
use crate::wal::format::control::{Control, State};
use crate::wal::format::record::{HEADER_BYTES, framed_bytes};

#[derive(Debug)]
pub(super) enum Verdict {
    Damaged,
    /// The log ends where this range starts, and the files are unwritten from where it ends.
    Ends(Range<u64>),
}

/// Returns `None` if the control file is missing or damaged.
pub(super) fn verdict(files: &Files) -> Option<Verdict> {
    let image = Image::new(files)?;
    let Control { state, synced, .. } = image.control;
    let limit = if state == State::Cutting { synced } else { u64::MAX };
    let (end, bad) = walk(&image, first_checked(&image), limit);
    let tail = end..image.tail_end(end);
    let damage = match bad {
        _ if end < synced => Some("damage below the synced position"),
        Some(bad) => damage(&image, bad, end..image.written_end(end..u64::MAX)),
        None => None,
    };
    damage.inspect(|row| reach(row));
    if image.is_reused(end) {
        reach(match damage {
            Some(_) => "damage in a reused segment",
            None if tail.is_empty() => "a clean end in a reused segment",
            None => "a torn tail in a reused segment",
        });
    }
    Some(if damage.is_some() { Verdict::Damaged } else { Verdict::Ends(tail) })
}

/// A bad record. If its header is bad, it ends with that.
struct Bad {
    place: Range<u64>,
    has_header: bool,
}

/// The row of the table by which a bad record above the synced position is damage, if there is one.
fn damage(image: &Image<'_>, bad: Bad, tail: Range<u64>) -> Option<&'static str> {
    let Control { window_bytes, segment_bytes, .. } = image.control;
    let window_end = bad.place.end + window_bytes;
    let limit = window_end.next_multiple_of(if image.is_reused(window_end) { 4096 } else { 1 });
    let passes_window = tail.end > limit;
    // A header that the files hold only in part is missing, not wrong.
    let is_held = image.read(bad.place.clone()).is_some();
    let is_written = image.written_end(bad.place.clone()) > bad.place.start;
    let is_rotten = !bad.has_header && is_held && is_written;
    match image.headers(tail.clone()).last() {
        _ if image.has_lost_bytes(bad.place) => Some("a segment that has lost bytes"),
        Some(&(lsn, _)) if lsn >= window_end => Some("a header beyond the window"),
        Some(&(lsn, header)) if passes_window && lsn + header.framed_bytes() > limit => {
            Some("a payload beyond the window")
        }
        _ if passes_window && is_rotten => Some("a rotten header with bytes beyond the window"),
        _ if tail.end > image.base(window_end) + 2 * segment_bytes => Some("a stray segment"),
        _ => None,
    }
}

/// The start of the unit that lies a window below the synced position.
fn first_checked(image: &Image<'_>) -> u64 {
    let Control { start, synced, window_bytes, payload_bytes_max, .. } = image.control;
    let lsn = synced.saturating_sub(window_bytes);
    let lowest = lsn.saturating_sub(framed_bytes(payload_bytes_max)) / 8 * 8;
    let headers = image.headers(lowest.max(start)..lsn + 1);
    headers.iter().rfind(|(_, header)| header.begins_unit).map_or(start, |&(lsn, _)| lsn)
}

/// Returns the end of the last whole unit, and the bad record unless `limit` came first.
fn walk(image: &Image<'_>, mut lsn: u64, limit: u64) -> (u64, Option<Bad>) {
    let (framing, mut units_end) = (image.control.framing(), lsn);
    while lsn < limit {
        let body = lsn + HEADER_BYTES as u64;
        let Some(header) = image.read(lsn..body).and_then(|bytes| framing.decode(lsn, &bytes))
        else {
            return (units_end, Some(Bad { place: lsn..body, has_header: false }));
        };
        let place = lsn..lsn + header.framed_bytes();
        lsn = place.end;
        if !image.read(body..lsn).is_some_and(|bytes| header.matches(&bytes)) {
            return (units_end, Some(Bad { place, has_header: true }));
        }
        if header.ends_unit && lsn <= limit {
            units_end = lsn;
        }
    }
    (units_end, None)
}
