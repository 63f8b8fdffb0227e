//! How a group's log lies in a shard. `docs/raft.md` describes this format, which is kept for good.
//!
//! Each entry is one record, in MessagePack. All else is the shard's value.

use std::{fmt, io};

use openraft::RaftTypeConfig;
use openraft::type_config::alias::{LogIdOf, VoteOf};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wal::{Error, Shard};

/// The shard of a store that has a directory to itself.
pub(super) const ONLY_GROUP: u64 = 0;

/// Returns the index in the shard of the entry at `index`. openraft counts from 0, and a shard from
/// 1. No entry has the greatest index, so saturating loses none.
pub(super) fn shard_index(index: u64) -> u64 {
    index.saturating_add(1)
}

/// What a group stores beside its entries. Each field is encoded, and is nil if there is none.
#[derive(Clone, Debug)]
pub(super) struct HardState {
    pub(super) vote: Vec<u8>,
    pub(super) committed: Vec<u8>,
    pub(super) purged: Vec<u8>,
}

type Decoded<C> = (Option<VoteOf<C>>, Option<LogIdOf<C>>, Option<LogIdOf<C>>);

impl Default for HardState {
    fn default() -> Self {
        const NIL: u8 = 0xC0;
        Self { vote: vec![NIL], committed: vec![NIL], purged: vec![NIL] }
    }
}

impl HardState {
    /// Reads the shard's value, and checks that it has the types of `C`.
    pub(super) fn load<C: RaftTypeConfig>(shard: &Shard) -> io::Result<Self> {
        let Some(value) = shard.value() else { return Ok(Self::default()) };
        let (vote, committed, purged): Decoded<C> = decode(&value, "the vote and the log ids")?;
        Ok(Self {
            vote: encoded(&vote)?,
            committed: encoded(&committed)?,
            purged: encoded(&purged)?,
        })
    }

    /// Returns the value that a shard keeps for this.
    pub(super) fn to_value(&self) -> Vec<u8> {
        const ARRAY_OF_THREE: &[u8] = &[0x93];
        [ARRAY_OF_THREE, &self.vote, &self.committed, &self.purged].concat()
    }

    pub(super) fn purged<C: RaftTypeConfig>(&self) -> io::Result<Option<LogIdOf<C>>> {
        decode(&self.purged, "the purged log id")
    }
}

pub(super) fn encoded(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64);
    encode(&mut bytes, value).map(|()| bytes)
}

/// Adds `value` to `bytes`. Fields are written with their names, so that a later version of a type
/// can add some.
pub(super) fn encode(bytes: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    rmp_serde::encode::write_named(bytes, value).map_err(|error| {
        io::Error::new(io::ErrorKind::InvalidInput, format!("cannot encode a value: {error}"))
    })
}

/// Decodes a value. The error names it as `what`.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], what: impl fmt::Display) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        let advice = "the log may have been written with other types";
        let text = format!("cannot decode {what}: {error}; {advice}");
        io::Error::new(io::ErrorKind::InvalidData, text)
    })
}

pub(super) fn io_error(error: Error) -> io::Error {
    let kind = match error {
        Error::Damaged(_) => io::ErrorKind::InvalidData,
        _ => error.io_kind().unwrap_or(io::ErrorKind::Other),
    };
    io::Error::new(kind, error)
}
