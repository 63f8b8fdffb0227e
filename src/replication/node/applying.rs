//! What a node must know of the state that its user builds from the log.

use std::sync::Arc;

use super::Node;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::log::Log;
use crate::replication::position::Position;
use crate::replication::proto::history::History;
use crate::wal::LogId;
use crate::{Lsn, Publisher, Watermark};

/// How far a standby has applied its log.
pub(crate) struct Applied {
    pub(crate) mark: Watermark,
    /// This is present if there is no applier, so that all that could be applied counts as applied.
    automatic: Option<Publisher>,
}

impl Applied {
    /// Returns a position that never moves, for a node that is only to take over.
    pub(crate) fn nothing() -> Applied {
        Applied { mark: crate::watermark(Lsn::ZERO).1, automatic: None }
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.automatic.is_some()
    }

    /// Returns the apply position. With no applier, it first moves that as far as it may go.
    pub(crate) fn catch_up(&self, log: &Log) -> Lsn {
        if let Some(publisher) = &self.automatic {
            publisher.advance(log.applicable().get().min(log.wal.durable().get()));
        }
        self.mark.get()
    }
}

impl Node {
    pub(crate) fn applied(&self) -> Applied {
        let (automatic, mark) = crate::watermark(Lsn::ZERO);
        match &self.context.applied {
            Some(mark) => Applied { mark: mark.clone(), automatic: None },
            None => Applied { mark, automatic: Some(automatic) },
        }
    }

    /// The log, if the user may read it. It may be closed.
    pub(crate) fn readable(&self) -> Option<Arc<Log>> {
        let holds_start = |log: &Log| {
            self.unchecked().is_none_or(|it| matches!(it.is_in_log(&log.wal), Ok(true)))
        };
        self.log().filter(|log| !log.is_held_back() && holds_start(log))
    }

    /// Where the applier starts, until a history has been found to hold that.
    pub(crate) fn unchecked(&self) -> Option<Position> {
        self.shared().unchecked
    }

    pub(crate) fn note_start_checked(&self) {
        self.change(|shared| shared.unchecked = None);
    }

    /// The position up to which the records were trimmed before this node could apply them.
    pub(crate) fn applies_from(&self) -> Lsn {
        self.shared().applies_from
    }

    /// Returns how far `log` must be kept as it is, because it is released or has been `applied`.
    pub(crate) fn must_keep(&self, log: &Log, applied: &Watermark) -> Lsn {
        // A snapshot that comes with its history need not have been built from this log.
        let applied = Some(applied.get())
            .filter(|&lsn| self.unchecked().is_none_or(|start| lsn > start.lsn()));
        applied.unwrap_or_default().max(log.released().get())
    }

    /// Fails unless what had been `applied` is part of `history`, which is to be a primary's.
    pub(crate) fn check_applied(&self, applied: Lsn, log: LogId, history: &History) -> Result<()> {
        let is_known =
            self.unchecked().map_or(Ok(true), |start| start.is_in(log, &history.held().epochs))?;
        if is_known && applied <= history.end {
            return Ok(());
        }
        Err(ErrorKind::Diverged.error(format_args!(
            "applying was to resume from {applied}, in a history that the primary's log, which ends \
             at {}, has not reached; build the state again, from the start or from a backup",
            history.end
        )))
    }
}
