//! Finds records, the log's end and damage in the files. It changes nothing, and a writer may be
//! running.
//!
//! Every scan ends at a bad record, since only *unwritten* bytes follow the log: zeros, or in a
//! reused segment the stale sectors that its trailer describes. What that record means:
//!
//! | the bad record lies | beyond it lies | verdict |
//! |---|---|---|
//! | below `synced` | anything | damage |
//! | at or above `synced` | a segment that has lost bytes | damage |
//! | at or above `synced` | a valid header, more than the window away | damage |
//! | at or above `synced` | a nearer one, whose record is written that far | damage |
//! | at or above `synced`, with a header that is wrong but written | written bytes that far | damage |
//! | at or above `synced` | written bytes, in a segment that no writer had reached | damage |
//! | at or above `synced` | anything else that is written | a torn tail |
//! | at or above `synced` | nothing that is written | the end |
//! | anywhere above `synced`, while cutting | anything | the log ends at `synced` |

use std::ops::Range;

use super::dir::Dir;
use super::error::{Damage, Error, Result};
use super::format::control::{Control, State};
use super::format::record::{ALIGN, BAD_HEADER, Framing, HEADER_BYTES, Header, framed_bytes};
use super::format::trailer::SECTOR_BYTES;
use super::format::verify::{BadRecord, Verifier};
use super::format::{BLOCK_BYTES, round_down};
use super::segments::{Cursor, MISSING, Segments};
use super::storage::Access;

/// Scans read little at first, as many end at once, and then up to this much at a time.
pub(super) const CHUNK_BYTES: u64 = 256 << 10;
const FIRST_CHUNK_BYTES: u64 = 4 << 10;

const STRAY_SEGMENT: &str = "the records end here, but a much later segment is not empty";

/// A stretch of whole, valid units.
#[derive(Debug)]
pub(super) struct Run {
    pub(super) end: u64,
    pub(super) records: u64,
    /// The bad record that ended the run, or `None` if it reached its limit.
    pub(super) flaw: Option<BadRecord>,
}

/// What follows a [`Run`].
#[derive(Debug)]
pub(super) enum Verdict {
    /// The log ends with the run. Bytes of no whole unit lie from there up to `tail_end`.
    End {
        tail_end: u64,
    },
    Damaged(BadRecord),
}

/// What lies in the files from some position on.
#[derive(Debug)]
pub(super) struct Remainder {
    /// Nothing is written from here on, unless `header` cut the remainder short.
    written_end: u64,
    /// The same, but stale sectors count inside a record: its payload may happen to equal them.
    pub(super) tail_end: u64,
    pub(super) header: Option<u64>,
    /// The end of the last record whose header was passed, or else where the remainder began.
    claimed_end: u64,
}

#[derive(Debug)]
pub(super) struct Scanner<'a> {
    pub(super) segments: Segments,
    control: &'a Control,
    cursor: Cursor,
    buf: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(dir: &Dir, control: &'a Control) -> Self {
        Self::over(Segments::buffered(dir, control.segment_bytes), control)
    }

    pub(super) fn over(segments: Segments, control: &'a Control) -> Self {
        Self { cursor: segments.cursor(), segments, control, buf: Vec::new() }
    }

    /// Reads the bytes of `range`, with zeros for what no file holds.
    pub(super) fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        self.buf.resize((range.end - range.start) as usize, 0);
        self.cursor.read_or_zero(range.start, &mut self.buf)?;
        Ok(&self.buf)
    }

    /// Reads the bytes of `range`, with zeros for all that is unwritten.
    fn read_written(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let sectors =
            round_down(range.start, SECTOR_BYTES)..range.end.next_multiple_of(SECTOR_BYTES);
        let index = |lsn: u64| (lsn - sectors.start) as usize;
        self.read(sectors.clone())?;
        for piece in self.segments.pieces(sectors.clone(), self.segments.bytes) {
            let bytes = &mut self.buf[index(piece.start)..index(piece.end)];
            self.cursor.zero_stale(piece.start, bytes)?;
        }
        Ok(&self.buf[index(range.start)..index(range.end)])
    }

    /// Returns the position after the last written byte of `range`, or else its start.
    pub(super) fn written_end(&mut self, Range { start, mut end }: Range<u64>) -> Result<u64> {
        while end > start {
            let from = end.saturating_sub(FIRST_CHUNK_BYTES).max(start);
            if let Some(last) = self.read_written(from..end)?.iter().rposition(|&byte| byte != 0) {
                return Ok(from + last as u64 + 1);
            }
            end = from;
        }
        Ok(start)
    }

    /// Returns the start of the unit that holds `lsn`. If that unit is damaged, it returns an
    /// earlier boundary.
    pub(super) fn unit_start(&mut self, lsn: u64) -> Result<u64> {
        let (framing, start) = (self.control.framing(), self.control.start);
        let unit_bytes_max = framed_bytes(self.control.payload_bytes_max);
        let lowest = round_down(lsn.saturating_sub(unit_bytes_max), ALIGN).max(start);
        let read = |lsn, buf: &mut [u8]| self.cursor.read_or_zero(lsn, buf);
        let found = search_back(framing, lowest..u64::MAX, lsn, read, |header| header.begins_unit)?;
        Ok(found.map_or(start, |(lsn, _)| lsn))
    }

    /// Returns a record boundary a window or so below `lsn`: where a check of the tail begins.
    pub(super) fn tail_start(&mut self, lsn: u64) -> Result<u64> {
        self.unit_start(lsn.saturating_sub(self.control.window_bytes))
    }

    /// Verifies the records from the boundary `from`, up to the first bad one or to `limit`.
    pub(super) fn run(&mut self, from: u64, limit: u64) -> Result<Run> {
        let mut verifier = Verifier::new(self.control.framing(), from);
        let mut flaw = None;
        let mut chunk = FIRST_CHUNK_BYTES;
        while flaw.is_none() && verifier.position() < limit {
            let at = verifier.position();
            self.buf.resize(chunk.min(limit - at) as usize, 0);
            // Missing bytes are not zeros here, or they could complete a record of zeros.
            let count = self.cursor.read(at, &mut self.buf)?;
            flaw = (count == 0).then(|| verifier.cut_short(MISSING));
            let mut bytes = &self.buf[..count];
            while flaw.is_none() && !bytes.is_empty() {
                flaw = verifier.take_unit(&mut bytes).err();
            }
            chunk = CHUNK_BYTES.min(chunk * 2);
        }
        Ok(Run { end: verifier.units_end(), records: verifier.records(), flaw })
    }

    /// Verifies the records from the boundary `from`, as far as they can belong to the log.
    pub(super) fn run_to_end(&mut self, from: u64) -> Result<Run> {
        let cutting = self.control.state == State::Cutting;
        self.run(from, if cutting { self.control.synced } else { u64::MAX })
    }

    /// Checks the log's tail, and returns the bytes after its end that belong to no whole unit. The
    /// range starts at the log's end, and is empty unless a write was torn.
    pub(super) fn check_tail(&mut self) -> Result<Range<u64>> {
        let from = self.tail_start(self.control.synced)?;
        let run = self.run_to_end(from)?;
        match self.judge(&run)? {
            Verdict::End { tail_end } => Ok(run.end..tail_end),
            Verdict::Damaged(flaw) => Err(Error::Damaged(self.describe(flaw)?)),
        }
    }

    /// Decides what ended `run`, by the table above.
    pub(super) fn judge(&mut self, run: &Run) -> Result<Verdict> {
        let synced = self.control.synced;
        if run.end < synced {
            let reason = "the records do not end where the control file says";
            return Ok(Verdict::Damaged(run.flaw.unwrap_or(BadRecord {
                lsn: run.end,
                end: synced,
                reason,
            })));
        }
        // If this is a torn write, it lies below the flaw's end, and all writes lie within a window
        // of it.
        let unwritten = run.flaw.map_or(u64::MAX, |flaw| flaw.end + self.control.window_bytes);
        let remainder = self.scan_remainder(run.end, unwritten)?;
        let Some(flaw) = run.flaw else {
            return Ok(Verdict::End { tail_end: remainder.tail_end });
        };

        // A running writer may have overtaken the scan. If so, the bad record is good by now.
        self.cursor.close();
        let lost_bytes = self.find_lost_bytes(flaw)?;
        let header = flaw.lsn..flaw.lsn + HEADER_BYTES as u64;
        let has_rotten_header =
            flaw.reason == BAD_HEADER && self.written_end(header.clone())? > header.start;
        if self.run(flaw.lsn, flaw.end)?.flaw.is_none() {
            return Ok(Verdict::End { tail_end: run.end });
        }
        // A record longer than the window has no header beyond the window, but its payload reaches
        // there.
        let claimed_end = if has_rotten_header { u64::MAX } else { remainder.claimed_end };
        // A write that failed within a sector leaves old bytes there that are not known as stale.
        let unit = if self.segments.is_reused(unwritten)? { BLOCK_BYTES } else { 1 };
        let was_synced = remainder.header.is_some()
            || claimed_end.min(remainder.written_end) >= unwritten.next_multiple_of(unit) + ALIGN;
        // No writer has made more than one segment beyond what it could have written.
        let is_far =
            remainder.written_end > self.segments.next_base(unwritten) + self.segments.bytes;
        Ok(match lost_bytes {
            _ if was_synced => Verdict::Damaged(flaw),
            Some(end) => Verdict::Damaged(BadRecord { end, reason: MISSING, ..flaw }),
            None if is_far => Verdict::Damaged(BadRecord { reason: STRAY_SEGMENT, ..flaw }),
            None => Verdict::End { tail_end: remainder.tail_end },
        })
    }

    /// Returns the end of the first segment that the bad record touches and that has lost bytes.
    fn find_lost_bytes(&self, flaw: BadRecord) -> Result<Option<u64>> {
        for piece in self.segments.pieces(flaw.lsn..flaw.end, self.segments.bytes) {
            if self.segments.lacks_bytes(piece.start)? {
                return Ok(Some(self.segments.next_base(piece.start)));
            }
            // No later segment was created either.
            if self.segments.size(piece.start)? == 0 {
                break;
            }
        }
        Ok(None)
    }

    /// Reads the files from `from`, until they end or show a header at or above `header_from`.
    pub(super) fn scan_remainder(&mut self, from: u64, header_from: u64) -> Result<Remainder> {
        let (segments, framing) = (self.segments.clone(), self.control.framing());
        let mut remainder =
            Remainder { written_end: from, tail_end: from, header: None, claimed_end: from };
        for base in segments.list()? {
            for piece in segments.pieces(from.max(base)..base + segments.bytes, CHUNK_BYTES) {
                // The read takes one more word, for a header that straddles the piece's end.
                let range = piece.start..piece.end + ALIGN;
                match nonzero_end(piece.start, self.read_written(range.clone())?) {
                    Some(end) => (remainder.written_end, remainder.tail_end) = (end, end),
                    None if remainder.claimed_end <= piece.start => continue,
                    None => {}
                }
                let bytes = self.read(range)?;
                for (lsn, header) in framing.headers(piece.start, bytes) {
                    if lsn >= header_from {
                        return Ok(Remainder { header: Some(lsn), ..remainder });
                    }
                    remainder.claimed_end = lsn + header.framed_bytes();
                }
                let claimed = remainder.claimed_end.clamp(piece.start, piece.end) - piece.start;
                let claimed = nonzero_end(piece.start, &bytes[..claimed as usize]);
                remainder.tail_end = remainder.tail_end.max(claimed.unwrap_or(0));
            }
        }
        Ok(remainder)
    }

    /// Names the file and offset of `flaw`, or of the missing bytes that explain it.
    pub(super) fn describe(&self, flaw: BadRecord) -> Result<Damage> {
        for piece in self.segments.pieces(flaw.lsn..flaw.end, self.segments.bytes) {
            let size = self.segments.size(piece.start)?;
            let held_end = self.segments.base(piece.start).saturating_add(size);
            if held_end < piece.end {
                return Ok(self.segments.damage(held_end.max(piece.start), MISSING));
            }
        }
        Ok(self.segments.damage(flaw.lsn, flaw.reason))
    }

    /// Syncs the files that hold `range`, so that what was read there outlives a power cut.
    pub(super) fn sync(&self, range: Range<u64>) -> Result<()> {
        for piece in self.segments.pieces(range.clone(), self.segments.bytes) {
            if let Some(mut file) = self.segments.open(piece.start, Access::Read)? {
                file.sync()?;
            }
        }
        // A record's last zeros can be read from a segment that is still being created.
        if self.segments.next_base(range.start) < range.end {
            self.segments.dir.sync_as_reader()?;
        }
        Ok(())
    }
}

/// Returns the end of the last word that is not zero in `bytes`, which lie at `lsn`.
fn nonzero_end(lsn: u64, bytes: &[u8]) -> Option<u64> {
    // Without an early exit, this compiles to vector instructions.
    if bytes.iter().fold(0, |any, byte| any | byte) == 0 {
        return None;
    }
    let last = bytes.iter().rposition(|&byte| byte != 0)?;
    Some((lsn + last as u64 + 1).next_multiple_of(ALIGN))
}

/// Returns the last header at or below `lsn` that `accept` takes, reading only inside `bounds`.
pub(super) fn search_back(
    framing: Framing,
    bounds: Range<u64>,
    lsn: u64,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
    accept: impl Fn(&Header) -> bool,
) -> Result<Option<(u64, Header)>> {
    let mut end = bounds.end.min(round_down(lsn, ALIGN) + HEADER_BYTES as u64);
    let mut chunk = FIRST_CHUNK_BYTES;
    let mut buf = Vec::new();
    while end >= bounds.start + HEADER_BYTES as u64 {
        let start = end.saturating_sub(chunk).max(bounds.start);
        buf.resize((end - start) as usize, 0);
        read(start, &mut buf)?;
        if let Some(found) = framing.headers(start, &buf).rfind(|(_, header)| accept(header)) {
            return Ok(Some(found));
        }
        // The chunks overlap by one word, for a header that straddles the chunk's start.
        end = start + ALIGN;
        chunk = CHUNK_BYTES.min(chunk * 2);
    }
    Ok(None)
}
