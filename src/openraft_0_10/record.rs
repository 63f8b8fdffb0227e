//! The records that the store writes. `docs/raft.md` describes this format, which is kept for good.
//!
//! A record starts with all that opening needs, in fixed fields. A value of the user's types comes
//! last, in MessagePack, and is decoded only when it is asked for.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first byte of every record. Neither UTF-8 nor MessagePack can start with it, so the log of
/// another program is unlikely to pass for ours.
const MAGIC: u8 = 0xC1;

pub(super) const VERSION: u8 = 1;

const ENTRY: u8 = 1;
const VOTE: u8 = 2;
const COMMITTED: u8 = 3;
const TRUNCATE: u8 = 4;
const PURGE: u8 = 5;
const PART: u8 = 6;
const LAST_PART: u8 = 7;

/// What an entry, or a part of one, has before its value.
const ENTRY_FIXED_BYTES: usize = 11;

/// The change that one record makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// Adds the entry that is the record's value.
    Entry { index: u64 },
    /// Replaces the vote with the record's value.
    Vote,
    /// Replaces the committed log id with the record's value.
    Committed,
    /// Removes the entries at and above an index. The record has no value.
    Truncate { from: u64 },
    /// Removes the entries at and below an index, whose log id is the record's value. Nothing below
    /// the position `keep_from` is needed once this record is on disk.
    Purge { through: u64, keep_from: u64 },
    /// Holds the bytes from `offset` on of an entry that is too large for one record. It changes
    /// nothing by itself, so a crash before the last part leaves no trace of the entry.
    Part { offset: u64 },
    /// Adds the entry whose bytes are the parts since the one at offset 0, and this record's value.
    LastPart { index: u64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record<'a> {
    pub(super) change: Change,
    pub(super) value: &'a [u8],
}

/// Why some bytes are not a record.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ParseError {
    Foreign,
    NewerVersion(u8),
}

impl<'a> Record<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let (kind, mut rest) = match *bytes {
            [MAGIC, VERSION, kind, ref rest @ ..] => (kind, rest),
            [MAGIC, version, ..] if version > VERSION => {
                return Err(ParseError::NewerVersion(version));
            }
            _ => return Err(ParseError::Foreign),
        };
        let mut number = || {
            let (number, after) = rest.split_first_chunk().ok_or(ParseError::Foreign)?;
            rest = after;
            Ok(u64::from_le_bytes(*number))
        };
        let change = match kind {
            ENTRY => Change::Entry { index: number()? },
            VOTE => Change::Vote,
            COMMITTED => Change::Committed,
            TRUNCATE => Change::Truncate { from: number()? },
            PURGE => Change::Purge { through: number()?, keep_from: number()? },
            PART => Change::Part { offset: number()? },
            LAST_PART => Change::LastPart { index: number()? },
            _ => return Err(ParseError::Foreign),
        };
        Ok(Self { change, value: rest })
    }
}

/// Decodes a record's value. The error names it as `what`.
pub(super) fn decode<T: DeserializeOwned>(
    value: &[u8],
    what: impl std::fmt::Display,
) -> io::Result<T> {
    rmp_serde::from_slice(value).map_err(|error| {
        let advice = "the log may have been written with other types";
        let text = format!("cannot decode {what}: {error}; {advice}");
        io::Error::new(io::ErrorKind::InvalidData, text)
    })
}

/// Records that are encoded and not yet appended.
#[derive(Debug, Default)]
pub(super) struct Batch {
    bytes: Vec<u8>,
    /// Each record's change, and its end in `bytes`.
    ends: Vec<(Change, usize)>,
}

impl Batch {
    /// A batch that has grown beyond this gives the excess back when it is cleared.
    const KEPT_BYTES: usize = 1 << 20;

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(Self::KEPT_BYTES);
        self.ends.clear();
        self.ends.shrink_to(Self::KEPT_BYTES / size_of::<(Change, usize)>());
    }

    /// Adds a record. After an error the batch must be cleared.
    ///
    /// Fields are written with their names, so that a later version of a type can add some.
    pub(super) fn push(&mut self, change: Change, value: &impl Serialize) -> io::Result<()> {
        self.push_fixed_fields(change);
        rmp_serde::encode::write_named(&mut self.bytes, value).map_err(|error| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("cannot encode a value: {error}"))
        })?;
        self.ends.push((change, self.bytes.len()));
        Ok(())
    }

    /// Adds an entry, in parts if one record of `record_bytes_max` cannot hold it. After an error
    /// the batch must be cleared.
    pub(super) fn push_entry(
        &mut self,
        index: u64,
        entry: &impl Serialize,
        record_bytes_max: usize,
    ) -> io::Result<()> {
        let start = self.bytes.len();
        self.push(Change::Entry { index }, entry)?;
        let part_bytes = record_bytes_max.saturating_sub(ENTRY_FIXED_BYTES);
        // A limit that leaves no room for a part is reported when the record is written.
        if self.bytes.len() - start <= record_bytes_max || part_bytes == 0 {
            return Ok(());
        }
        let value = self.bytes.split_off(start + ENTRY_FIXED_BYTES);
        self.bytes.truncate(start);
        self.ends.pop();
        for (offset, part) in (0..).step_by(part_bytes).zip(value.chunks(part_bytes)) {
            let change = match offset + part.len() == value.len() {
                true => Change::LastPart { index },
                false => Change::Part { offset: offset as u64 },
            };
            self.push_encoded(change, part);
        }
        Ok(())
    }

    /// Adds a record whose value is encoded already.
    pub(super) fn push_encoded(&mut self, change: Change, value: &[u8]) {
        self.push_fixed_fields(change);
        self.bytes.extend_from_slice(value);
        self.ends.push((change, self.bytes.len()));
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.ends.iter().map(|&(change, _)| change)
    }

    /// Returns the bytes of each record.
    pub(super) fn records(&self) -> Vec<&[u8]> {
        let mut start = 0;
        self.ends
            .iter()
            .map(|&(_, end)| &self.bytes[std::mem::replace(&mut start, end)..end])
            .collect()
    }

    fn push_fixed_fields(&mut self, change: Change) {
        let (kind, numbers): (_, &[u64]) = match change {
            Change::Entry { index } => (ENTRY, &[index]),
            Change::Vote => (VOTE, &[]),
            Change::Committed => (COMMITTED, &[]),
            Change::Truncate { from } => (TRUNCATE, &[from]),
            Change::Purge { through, keep_from } => (PURGE, &[through, keep_from]),
            Change::Part { offset } => (PART, &[offset]),
            Change::LastPart { index } => (LAST_PART, &[index]),
        };
        self.bytes.extend_from_slice(&[MAGIC, VERSION, kind]);
        numbers.iter().for_each(|number| self.bytes.extend_from_slice(&number.to_le_bytes()));
    }
}
