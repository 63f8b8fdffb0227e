//! The body of the control file: all that is known of a log beside its records.

use super::record::{ALIGN, Framing, PAYLOAD_BYTES_MAX};
use super::{EXTENT_BYTES, NUMBER_MAX};
use crate::Lsn;
use crate::wal::history::{self, EPOCHS_MAX, Epoch, EpochKind, LogId, Role};

/// How the last writer left the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// The writer is running, or it crashed: records may follow `synced`.
    Open,
    /// The writer closed the log, which ends at `synced`.
    Closed,
    /// The log ends at `synced`, and whatever follows is being cleared.
    Cutting,
}

/// Whose records a log holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogKind {
    /// A user's, through a `Wal` or a node.
    Plain,
    Shards,
    /// Those of the first store for openraft. This is never stored, so the one trim that ends a
    /// migration also changes the kind.
    OldRaft,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Control {
    pub(crate) id: LogId,
    /// This is `None` in formats 1 and 2, and until the log is next opened for writing.
    pub(crate) kind: Option<LogKind>,
    pub(crate) role: Role,
    pub(crate) state: State,
    pub(crate) segment_bytes: u64,
    /// The most bytes that are ever written but unsynced.
    pub(crate) window_bytes: u64,
    /// The highest limit on a payload that any writer of this directory has had.
    pub(crate) payload_bytes_max: u64,
    /// The first position that this directory ever stored.
    pub(crate) origin: u64,
    /// The first record that has not been trimmed.
    pub(crate) start: u64,
    /// The end of a unit, below which all is synced.
    pub(crate) synced: u64,
    /// On a standby that takes bytes before its primary flushes them, how far it may show them.
    pub(crate) confirmed: Option<u64>,
    /// Counts the cuts of whole records, so that a reader in another process notices one.
    pub(crate) cuts: u64,
    /// Counts those of the cuts that removed what readers may have been shown.
    pub(crate) rewinds: u64,
    pub(crate) epochs: Vec<Epoch>,
}

// A value is stored on disk as its index in these lists.
const ROLES: [Role; 2] = [Role::Primary, Role::Standby];
const STATES: [State; 3] = [State::Open, State::Closed, State::Cutting];
const KINDS: [EpochKind; 2] = [EpochKind::Restart, EpochKind::Promotion];
const LOG_KINDS: [LogKind; 2] = [LogKind::Plain, LogKind::Shards];

impl Control {
    /// Makes the control file of an empty log, before a writer has put its settings in it.
    pub(crate) fn new(id: LogId, role: Role, start: u64, segment_bytes: u64) -> Self {
        Self {
            id,
            kind: None,
            role,
            state: State::Open,
            segment_bytes,
            window_bytes: *EXTENT_BYTES.start(),
            payload_bytes_max: 0,
            origin: start,
            start,
            synced: start,
            confirmed: None,
            cuts: 0,
            rewinds: 0,
            epochs: Vec::new(),
        }
    }

    pub(crate) fn framing(&self) -> Framing {
        Framing::new(self.id, self.payload_bytes_max)
    }

    /// Returns how much of a log that ends at `end` may be shown to readers.
    pub(crate) fn visible(&self, end: u64) -> u64 {
        self.confirmed.map_or(end, |confirmed| confirmed.min(end))
    }

    /// Moves the start up to `start`. What lies below it no longer needs to be synced or confirmed.
    pub(crate) fn trim_to(&mut self, start: u64) {
        self.start = self.start.max(start);
        self.synced = self.synced.max(start);
        self.confirmed = self.confirmed.map(|confirmed| confirmed.max(start));
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let fixed = [
            self.id.0 as u64,
            (self.id.0 >> 64) as u64,
            index_of(&ROLES, self.role),
            index_of(&STATES, self.state),
            self.segment_bytes,
            self.window_bytes,
            self.payload_bytes_max,
            self.origin,
            self.start,
            self.synced,
            self.confirmed.unwrap_or(0),
            self.cuts,
            self.rewinds,
            self.epochs.len() as u64,
        ];
        let epochs = self.epochs.iter().flat_map(|epoch| {
            [epoch.counter, epoch.id, epoch.start.get(), index_of(&KINDS, epoch.kind)]
        });
        let terms = self.epochs.iter().map(|epoch| epoch.term);
        let kind = self.kind.map(|kind| index_of(&LOG_KINDS, kind));
        fixed
            .into_iter()
            .chain(epochs)
            .chain(terms)
            .chain(kind)
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    /// Decodes a control file's body. Returns `None` if no writer could have made it.
    pub(crate) fn decode(mut body: &[u8]) -> Option<Self> {
        let mut next = || {
            let (word, rest) = body.split_first_chunk()?;
            body = rest;
            Some(u64::from_le_bytes(*word))
        };
        let mut control = Self {
            id: LogId(u128::from(next()?) | u128::from(next()?) << 64),
            kind: None,
            role: at_index(&ROLES, next()?)?,
            state: at_index(&STATES, next()?)?,
            segment_bytes: next()?,
            window_bytes: next()?,
            payload_bytes_max: next()?,
            origin: next()?,
            start: next()?,
            synced: next()?,
            confirmed: Some(next()?).filter(|&lsn| lsn != 0),
            cuts: next()?,
            rewinds: next()?,
            epochs: (0..next()?)
                .map(|_| {
                    let (counter, id, start) = (next()?, next()?, Lsn::new(next()?));
                    Some(Epoch { counter, id, start, kind: at_index(&KINDS, next()?)?, term: 0 })
                })
                .collect::<Option<_>>()?,
        };
        for nth in 0..control.epochs.len() {
            match next() {
                Some(term) => control.epochs[nth].term = term,
                None if nth > 0 => return None,
                None => {
                    history::infer_terms(&mut control.epochs);
                    break;
                }
            }
        }
        if let Some(kind) = next() {
            control.kind = Some(at_index(&LOG_KINDS, kind)?);
        }
        (body.is_empty() && control.is_consistent()).then_some(control)
    }

    pub(crate) fn is_consistent(&self) -> bool {
        let is_position = |lsn: u64| lsn != 0 && lsn <= NUMBER_MAX && lsn.is_multiple_of(ALIGN);
        let positions = [self.origin, self.start, self.synced];
        self.segment_bytes.is_power_of_two()
            && EXTENT_BYTES.contains(&self.segment_bytes)
            && EXTENT_BYTES.contains(&self.window_bytes)
            && self.payload_bytes_max <= PAYLOAD_BYTES_MAX
            && positions.is_sorted()
            && positions.into_iter().all(is_position)
            && self.confirmed.is_none_or(|lsn| is_position(lsn) && lsn >= self.start)
            && self.rewinds <= self.cuts
            && self.cuts <= NUMBER_MAX
            && self.epochs.len() <= EPOCHS_MAX
            && self.epochs.iter().all(|epoch| epoch.counter.max(epoch.term) <= NUMBER_MAX)
            && history::is_ordered(&self.epochs)
    }
}

fn index_of<T: PartialEq>(table: &[T], value: T) -> u64 {
    table.iter().take_while(|entry| **entry != value).count() as u64
}

fn at_index<T: Copy>(table: &[T], index: u64) -> Option<T> {
    table.get(usize::try_from(index).ok()?).copied()
}
