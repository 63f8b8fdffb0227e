//! Checks a stream of records that arrives in pieces of any size, in constant memory.

use crc32c::crc32c_append;

use super::record::{BAD_HEADER, BAD_PAYLOAD, Framing, HEADER_BYTES, Header};

/// A record that is not valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BadRecord {
    /// Where the record starts.
    pub(crate) lsn: u64,
    /// The first wrong byte lies below this: the record's end, or the header's if that is bad.
    pub(crate) end: u64,
    pub(crate) reason: &'static str,
}

#[derive(Clone, Debug)]
pub(crate) struct Verifier {
    framing: Framing,
    /// The start of the current record, and how many of its bytes have been taken.
    record: u64,
    taken: u64,
    header_bytes: [u8; HEADER_BYTES],
    header: Option<Header>,
    crc: u32,
    /// Records checked since the last whole unit.
    pending: u64,
    units_end: u64,
    records: u64,
}

impl Verifier {
    /// Makes a verifier that expects a record at `lsn`.
    pub(crate) fn new(framing: Framing, lsn: u64) -> Self {
        Self {
            framing,
            record: lsn,
            taken: 0,
            header_bytes: [0; HEADER_BYTES],
            header: None,
            crc: 0,
            pending: 0,
            units_end: lsn,
            records: 0,
        }
    }

    /// Returns the position of the next byte.
    pub(crate) fn position(&self) -> u64 {
        self.record + self.taken
    }

    /// Returns the end of the last whole unit.
    pub(crate) fn units_end(&self) -> u64 {
        self.units_end
    }

    /// Returns how many records the whole units hold.
    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    /// Takes bytes from the front of `input` until a unit ends, or `input` does.
    pub(crate) fn take_unit(&mut self, input: &mut &[u8]) -> Result<(), BadRecord> {
        loop {
            let Some(header) = self.take_header(input)? else { return Ok(()) };
            let payload_end = HEADER_BYTES as u64 + u64::from(header.len);
            let size = header.framed_bytes();

            let payload = self.take_until(payload_end, input);
            self.crc = crc32c_append(self.crc, payload);
            let padded = self.take_until(size, input).iter().all(|&byte| byte == 0);
            if !padded || (self.taken == size && self.crc != header.payload_crc) {
                return Err(self.flaw(size, BAD_PAYLOAD));
            }
            if self.taken < size {
                return Ok(());
            }

            (self.record, self.taken, self.header, self.crc) = (self.record + size, 0, None, 0);
            self.pending += 1;
            if header.ends_unit {
                self.units_end = self.record;
                self.records += std::mem::take(&mut self.pending);
                return Ok(());
            }
        }
    }

    /// Returns the flaw to report when the stream ends at the current position.
    pub(crate) fn cut_short(&self, reason: &'static str) -> BadRecord {
        self.flaw(self.header.map_or(HEADER_BYTES as u64, |header| header.framed_bytes()), reason)
    }

    fn take_header(&mut self, input: &mut &[u8]) -> Result<Option<Header>, BadRecord> {
        if self.header.is_none() {
            let offset = self.taken as usize;
            let part = self.take_until(HEADER_BYTES as u64, input);
            self.header_bytes[offset..][..part.len()].copy_from_slice(part);
            if self.taken == HEADER_BYTES as u64 {
                let header = self.framing.decode(self.record, &self.header_bytes);
                self.header = Some(header.ok_or(self.flaw(self.taken, BAD_HEADER))?);
            }
        }
        Ok(self.header)
    }

    /// Takes what `input` has of the current record's first `offset` bytes.
    fn take_until<'a>(&mut self, offset: u64, input: &mut &'a [u8]) -> &'a [u8] {
        let count = offset.saturating_sub(self.taken).min(input.len() as u64);
        let (taken, rest) = input.split_at(count as usize);
        self.taken += count;
        *input = rest;
        taken
    }

    fn flaw(&self, size: u64, reason: &'static str) -> BadRecord {
        BadRecord { lsn: self.record, end: self.record + size, reason }
    }
}
