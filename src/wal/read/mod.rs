//! The one read path: the ring first, and the files for what it no longer holds.

mod bytes;
mod check;
mod follow;
mod record;
mod records;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub use self::bytes::{ByteReader, Chunk};
pub use self::record::{OwnedRecord, Record};
pub use self::records::RecordReader;
use crossbeam_utils::CachePadded;

use super::error::{Damage, Error};
use super::format::control::Control;
use super::format::record::Framing;
use super::mark::Mark;
use super::pool::{Pool, Task};
use super::ring::Ring;
use super::segments::{MISSING, Segments};
use crate::sync::{Mutex, lock};
use crate::{Lsn, Watermark};

/// An open log remembers at most this many damaged places.
const DAMAGE_MAX: usize = 100;

/// The outcome of a read that may not block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum TryRead<T> {
    /// The data was in memory.
    Ready(T),
    /// There is nothing more yet. Wait for it.
    CaughtUp,
    /// The data is only in the files. Read it with an async or a blocking call.
    NeedsFiles,
}

impl<T> TryRead<T> {
    pub(crate) fn ready(self) -> Option<T> {
        match self {
            Self::Ready(value) => Some(value),
            Self::CaughtUp | Self::NeedsFiles => None,
        }
    }
}

/// Where bytes were read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ReadCounters {
    /// Bytes that came from the log's buffers.
    pub buffer_bytes: u64,
    /// Bytes that came from its files.
    pub file_bytes: u64,
}

impl ReadCounters {
    /// Returns the share that came from the buffers, from 0 to 1, once anything has been read.
    pub fn buffer_hit_rate(&self) -> Option<f64> {
        let total = self.buffer_bytes + self.file_bytes;
        (total > 0).then(|| self.buffer_bytes as f64 / total as f64)
    }
}

/// Whether a read may go to the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Buffers,
    Files,
}

/// What the readers of one log share. It does not keep the log open.
///
/// ORDERING: its atomics are Relaxed. The counters are statistics. A stale `start` lets a reader
/// go on with bytes that are still right, until it finds a file gone. `payload_bytes_max` rises
/// before the watermark that shows a longer record.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) segments: Segments,
    /// The log's buffers, or `None` when the writer is in another process.
    ring: Option<Arc<Ring>>,
    /// How far every reader may read.
    pub(super) durable: Watermark,
    /// How far a reader that asked for unflushed bytes may read.
    newest: Watermark,
    framing: Framing,
    payload_bytes_max: AtomicU64,
    origin: u64,
    start: AtomicU64,
    buffer_bytes: CachePadded<AtomicU64>,
    file_bytes: AtomicU64,
    /// Where readers have found damage, by position.
    damage: Mutex<BTreeMap<u64, Damage>>,
    /// Reads the files for async callers.
    pool: Pool,
}

impl Source {
    pub(super) fn new(
        control: &Control,
        segments: Segments,
        ring: Option<Arc<Ring>>,
        durable: &Mark,
        newest: &Mark,
    ) -> Self {
        Self {
            segments,
            ring,
            durable: durable.watermark().clone(),
            newest: newest.watermark().clone(),
            framing: control.framing(),
            payload_bytes_max: AtomicU64::new(control.payload_bytes_max),
            origin: control.origin,
            start: AtomicU64::new(control.start),
            buffer_bytes: CachePadded::default(),
            file_bytes: AtomicU64::new(0),
            damage: Mutex::default(),
            pool: Pool::default(),
        }
    }

    /// Starts a `read` of the files on another thread.
    pub(super) fn run<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<Task<T>, Error> {
        self.pool.run(&self.segments.dir, read)
    }

    /// Returns why the log has stopped, if it has.
    pub(super) fn stopped(&self) -> Option<Error> {
        self.durable.close_cause().map(Error::of_cause)
    }

    pub(super) fn framing(&self) -> Framing {
        self.framing.with_limit(self.payload_bytes_max.load(Relaxed))
    }

    /// Returns the position of the first record that has not been trimmed.
    pub(super) fn start(&self) -> u64 {
        self.start.load(Relaxed)
    }

    pub(super) fn set_start(&self, start: u64) {
        self.start.fetch_max(start, Relaxed);
    }

    /// Returns the first byte of the stream that the files still hold.
    pub(super) fn first_stored(&self) -> u64 {
        self.segments.base(self.start()).max(self.origin)
    }

    /// Updates the readers' limits from what a writer in another process has stored.
    pub(super) fn learn(&self, control: &Control) {
        self.set_start(control.start);
        self.payload_bytes_max.fetch_max(control.payload_bytes_max, Relaxed);
    }

    /// Returns the error for damage at `lsn`. An open log reports each place once, and remembers
    /// it.
    pub(super) fn damaged(&self, lsn: u64, reason: &'static str) -> Error {
        let damage = self.segments.damage(lsn, reason);
        let mut known = lock(&self.damage);
        let is_new = known.len() < DAMAGE_MAX && known.insert(lsn, damage.clone()).is_none();
        drop(known);
        let error = Error::Damaged(damage);
        if is_new && self.ring.is_some() {
            let path = self.segments.path(lsn);
            tracing::error!(?path, lsn = %Lsn::new(lsn), error = ?error.to_string(), "the log is damaged");
        }
        error
    }

    /// Notes the first segment that is missing between the log's start and `end`. This blocks.
    pub(super) fn find_missing_segments(&self, end: u64) -> Result<(), Error> {
        let bases = self.segments.list()?;
        let mut pieces = self.segments.pieces(self.start()..end, self.segments.bytes);
        let missing =
            pieces.find(|piece| bases.binary_search(&self.segments.base(piece.start)).is_err());
        if let Some(piece) = missing {
            self.damaged(piece.start, MISSING);
        }
        Ok(())
    }

    /// Forgets the damage in `range`, whose records have passed their checks: it was repaired.
    fn found_intact(&self, range: Range<u64>) {
        lock(&self.damage).retain(|lsn, _| !range.contains(lsn));
    }

    /// Returns the first damage that a reader has found, unless it has been trimmed or repaired.
    pub(super) fn damage(&self) -> Option<Damage> {
        lock(&self.damage).range(self.start()..).next().map(|(_, damage)| damage.clone())
    }

    pub(super) fn counters(&self) -> ReadCounters {
        ReadCounters {
            buffer_bytes: self.buffer_bytes.load(Relaxed),
            file_bytes: self.file_bytes.load(Relaxed),
        }
    }
}
