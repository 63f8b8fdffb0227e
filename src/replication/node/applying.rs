//! What a node must know of the state that its user builds from the log.

use std::sync::Arc;

use super::Core;
use crate::replication::error::{Error, ErrorKind, Result};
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

impl Core {
    /// Makes the apply position for a new time as a standby.
    pub(crate) fn applied(&self) -> Applied {
        let (automatic, mark) = crate::watermark(Lsn::ZERO);
        let applied = match &self.context.applied {
            Some(mark) => Applied { mark: mark.clone(), automatic: None },
            None => Applied { mark, automatic: Some(automatic) },
        };
        self.shared().standby_applied = Some(applied.mark.clone());
        applied
    }

    /// Returns the latest watermark that [`Core::applied`] has made.
    pub(crate) fn standby_applied(&self) -> Option<Watermark> {
        self.shared().standby_applied.clone()
    }

    /// Stops a node that a [`Node`](crate::replication::Node) owns, now that its applier is gone. It
    /// could serve no read again, so it must neither stay the primary nor become one.
    pub(crate) fn note_applier_dropped(&self) {
        if self.is_owned() && !self.is_stopping() && !self.has_ended() {
            self.shared().has_lost_applier = true;
            self.stop();
        }
    }

    pub(crate) fn has_lost_applier(&self) -> bool {
        self.shared().has_lost_applier
    }

    /// The log, if the user may read it. It may be closed.
    pub(crate) fn readable(&self) -> Option<Arc<Log>> {
        let holds_start = |log: &Log| {
            self.unchecked().is_none_or(|it| matches!(it.is_in_log(&log.wal), Ok(true)))
        };
        self.log().filter(|log| !log.is_held_back() && holds_start(log))
    }

    /// Waits until `applied` has reached `position`, in that position's own history. It gives up
    /// once `has_ended`.
    pub(crate) async fn wait_applied(
        &self,
        applied: &Watermark,
        position: &Position,
        has_ended: impl Fn() -> bool,
    ) -> Result<()> {
        let stopped = || ErrorKind::Unavailable.error("the node has stopped applying");
        // The history is read last, because it is stored before any record that belongs to it.
        let look = || {
            let is_applied = applied.get() >= position.lsn();
            let is_known = self.readable().map_or(Ok(false), |log| position.is_in_log(&log.wal))?;
            Ok::<_, Error>((is_applied, is_known))
        };
        // Most calls end here, and have no need to listen for changes.
        if look()? == (true, true) {
            return Ok(());
        }
        loop {
            let changed = self.context.changed();
            let (is_applied, is_known) = look()?;
            if is_applied && is_known {
                return Ok(());
            }
            if has_ended() {
                return Err(stopped());
            }
            tokio::select! {
                biased;
                waited = applied.wait(position.lsn()), if !is_applied => {
                    waited.map_err(|_| stopped())?;
                }
                () = changed => {}
            }
        }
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
