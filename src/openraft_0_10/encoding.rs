//! How a group's log lies in a shard. `docs/raft.md` describes this format, which is kept for good.
//!
//! Each entry is one record, in MessagePack. All else is the shard's value.

use std::{fmt, io};

use openraft::RaftTypeConfig;
use openraft::type_config::alias::LogIdOf;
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

/// What a group stores beside its entries.
#[derive(Clone)]
pub(super) struct HardState<C: RaftTypeConfig> {
    pub(super) vote: Option<C::Vote>,
    pub(super) committed: Option<LogIdOf<C>>,
    pub(super) purged: Option<LogIdOf<C>>,
}

impl<C: RaftTypeConfig> HardState<C> {
    pub(super) fn load(shard: &Shard) -> io::Result<Self> {
        let what = "the vote and the log ids";
        let stored = shard.value().map(|value| decode(&value, what)).transpose()?;
        let (vote, committed, purged) = stored.unwrap_or((None, None, None));
        Ok(Self { vote, committed, purged })
    }

    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(256);
        encode(&mut bytes, &(&self.vote, &self.committed, &self.purged))?;
        Ok(bytes)
    }
}

/// Encodes a [`HardState`] whose three fields, in order, are encoded already.
pub(super) fn join_hard_state(fields: [Option<&[u8]>; 3]) -> Vec<u8> {
    const ARRAY_OF_THREE: &[u8] = &[0x93];
    const NIL: &[u8] = &[0xC0];
    let [vote, committed, purged] = fields.map(|field| field.unwrap_or(NIL));
    [ARRAY_OF_THREE, vote, committed, purged].concat()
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
