//! The records of a log of shards: a prefix of 24 bytes, and a body.

use super::record::{ALIGN, framed_bytes};

/// Neither UTF-8 nor the records of the first Raft store can start like this.
const MAGIC: [u8; 6] = *b"\xC0shard";

pub(crate) const VERSION: u8 = 1;

/// A multiple of [`ALIGN`], so that a body goes into the ring without being joined to its prefix.
pub(crate) const PREFIX_BYTES: usize = 24;

/// What a record does, and what its number means. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Adds the body to the shard, at the index that is the number.
    Append = 1,
    /// The body is a copy of the record at that index, whose older copy may now be trimmed.
    Move = 2,
    /// Removes the records above the number.
    Truncate = 3,
    /// Removes the records at and below the number.
    Trim = 4,
    /// Removes all records. The next has the index after the number.
    Restart = 5,
    /// Removes all records and the value.
    Remove = 6,
    /// The body replaces the shard's value.
    Value = 7,
    /// The body is a part of a record that is too large for the log. The number is the position of
    /// the first part, or 0 in that one. It changes nothing, so a crash may leave parts unused.
    Part = 8,
    /// Like `Append`, for the record whose [`Parts`] are the body.
    AppendParts = 9,
    /// Like `Move`, for the record whose [`Parts`] are the body.
    MoveParts = 10,
    /// No shard needs anything below the position that is the number.
    Checkpoint = 11,
}

impl Kind {
    pub(crate) const ALL: [Kind; 11] = {
        use Kind::*;
        [
            Append,
            Move,
            Truncate,
            Trim,
            Restart,
            Remove,
            Value,
            Part,
            AppendParts,
            MoveParts,
            Checkpoint,
        ]
    };
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub(crate) shard: u64,
    pub(crate) kind: Kind,
    pub(crate) number: u64,
    pub(crate) body: &'a [u8],
}

/// Why some bytes are not a record.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ParseError {
    Foreign,
    NewerVersion(u8),
}

impl<'a> Record<'a> {
    pub(crate) fn new(shard: u64, kind: Kind, number: u64, body: &'a [u8]) -> Self {
        Self { shard, kind, number, body }
    }

    /// Returns whether `bytes` begin as a record of any version does.
    pub(crate) fn has_magic(bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC)
    }

    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let (kind, rest) = match bytes.strip_prefix(&MAGIC) {
            Some(&[VERSION, kind, ref rest @ ..]) => (kind, rest),
            Some(&[version, ..]) if version > VERSION => {
                return Err(ParseError::NewerVersion(version));
            }
            _ => return Err(ParseError::Foreign),
        };
        let parsed = || {
            let kind = *Kind::ALL.get(usize::from(kind).checked_sub(1)?)?;
            let (shard, rest) = split_number(rest)?;
            let (number, body) = split_number(rest)?;
            let is_valid = match kind {
                Kind::Append | Kind::Move | Kind::Value | Kind::Part => true,
                Kind::AppendParts | Kind::MoveParts => Parts::decode(body).is_some(),
                _ => body.is_empty(),
            };
            is_valid.then_some(Self { shard, kind, number, body })
        };
        parsed().ok_or(ParseError::Foreign)
    }

    pub(crate) fn prefix(&self) -> [u8; PREFIX_BYTES] {
        let mut prefix = [0; PREFIX_BYTES];
        prefix[..6].copy_from_slice(&MAGIC);
        prefix[6..8].copy_from_slice(&[VERSION, self.kind as u8]);
        prefix[8..16].copy_from_slice(&self.shard.to_le_bytes());
        prefix[16..].copy_from_slice(&self.number.to_le_bytes());
        prefix
    }

    /// Returns how much of the log's stream the record takes.
    pub(crate) fn framed_bytes(&self) -> u64 {
        framed_bytes((PREFIX_BYTES + self.body.len()) as u64)
    }

    /// Returns where the parts are, if this record stands for some.
    pub(crate) fn parts(&self) -> Option<Parts> {
        let has_parts = matches!(self.kind, Kind::AppendParts | Kind::MoveParts);
        has_parts.then(|| Parts::decode(self.body))?
    }
}

/// Where the parts of one record are. Other records may lie between them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts {
    pub(crate) first: u64,
    /// How much of the log's stream the parts take.
    pub(crate) framed_bytes: u64,
}

impl Parts {
    pub(crate) const FRAMED_BYTES_MAX: u64 = (16 << 30) - ALIGN;

    pub(crate) fn encode(self) -> [u8; 16] {
        (u128::from(self.framed_bytes) << 64 | u128::from(self.first)).to_le_bytes()
    }

    fn decode(body: &[u8]) -> Option<Self> {
        let (first, rest) = split_number(body)?;
        let (framed_bytes, rest) = split_number(rest)?;
        let is_valid = rest.is_empty()
            && framed_bytes <= Self::FRAMED_BYTES_MAX
            && (first | framed_bytes).is_multiple_of(ALIGN);
        is_valid.then_some(Self { first, framed_bytes })
    }
}

fn split_number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (u64::from_le_bytes(*number), rest))
}
