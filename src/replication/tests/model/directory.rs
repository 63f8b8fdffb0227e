//! What a node has on its disk. A record is no more than the epoch that wrote it.

use crate::Lsn;
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::history::{History, Join};
use crate::replication::proto::holds::Holds;
use crate::wal::replica::{ALIGN, Summary, begin_epoch};
use crate::wal::{EpochKind, Role};

/// The id of the epoch that wrote a record. With its index, this tells it from any other.
pub(super) type Record = u64;

/// Returns where a log of `count` records ends.
pub(super) fn lsn(count: usize) -> Lsn {
    Lsn::new((count as u64 + 1) * ALIGN)
}

/// Returns how many records lie below `lsn`.
pub(super) fn count(lsn: Lsn) -> usize {
    (lsn.get() / ALIGN).saturating_sub(1) as usize
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Directory {
    pub(super) state: HardState,
    pub(super) role: Role,
    pub(super) history: History,
    pub(super) released: Lsn,
    pub(super) holds: Holds,
    /// The whole log, with what lies before its start. Only the invariants look at that part.
    pub(super) records: Vec<Record>,
    /// From where the directory has really stored the records, whatever its state says.
    pub(super) stored_from: Lsn,
    /// Whether it has joined a log while it did not count, and has yet to hear of its admission.
    pub(super) is_learning: bool,
}

impl Directory {
    /// Returns a standby's directory whose log is empty, and begins after `skipped`.
    pub(super) fn new(state: HardState, history: &History, skipped: &[Record]) -> Directory {
        let start = lsn(skipped.len());
        Directory {
            state,
            role: Role::Standby,
            history: History {
                start,
                end: start,
                confirmed: start,
                epochs: history.epochs.clone(),
            },
            released: start,
            holds: Holds::default(),
            records: skipped.to_vec(),
            stored_from: start,
            is_learning: true,
        }
    }

    pub(super) fn has(&self, index: usize, record: Record) -> bool {
        self.records.get(index) == Some(&record)
    }

    pub(super) fn term_start(&self) -> Lsn {
        let term = self.history.term();
        self.history.epochs.iter().find(|it| it.term == term).unwrap().start
    }

    /// Adds a record that no primary is known to have flushed.
    pub(super) fn push_unconfirmed(&mut self, record: Record) {
        self.records.push(record);
        self.history.end = lsn(self.records.len());
    }

    pub(super) fn push(&mut self, record: Record) {
        self.push_unconfirmed(record);
        self.history.confirmed = self.history.end;
    }

    pub(super) fn learn_release(&mut self, lsn: Lsn) {
        self.released = self.released.max(lsn.min(self.history.confirmed));
    }

    /// Makes this a primary's log, with a new epoch in `term`.
    pub(super) fn begin_epoch(&mut self, id: u64, kind: EpochKind, term: u64) {
        begin_epoch(&mut self.history.epochs, id, self.history.end, kind, term);
        (self.role, self.history.confirmed) = (Role::Primary, self.history.end);
        self.is_learning &= !self.state.counts();
    }

    /// Carries out `join`, and stores the history of a server whose log is `records`.
    pub(super) fn adopt(&mut self, join: Join, server: &History, records: &[Record]) {
        if let Some((fork, _)) = join.set_aside {
            self.holds.limit_to(fork);
            self.records.truncate(count(fork));
            (self.history.end, self.history.confirmed) = (fork, self.history.confirmed.min(fork));
        }
        if join.starts_again {
            let start = server.start;
            self.records = records[..count(start)].to_vec();
            (self.history.start, self.history.end, self.history.confirmed) = (start, start, start);
            (self.state.began, self.stored_from, self.released) = (start, start, start);
        }
        (self.role, self.is_learning) = (Role::Standby, !self.state.counts());
        self.history.epochs.clone_from(&server.epochs);
    }

    pub(super) fn summary(&self) -> Summary {
        Summary {
            id: self.state.cluster.log,
            role: self.role,
            origin: self.stored_from,
            start: self.history.start,
            segment_bytes: ALIGN,
            term: self.history.term(),
            rewinds: 0,
        }
    }
}
