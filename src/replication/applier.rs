//! Hands a node's records to the user's code.

use std::fmt;
use std::sync::Arc;

use super::error::{Error, ErrorKind, Result};
use super::net::transport::Transport;
use super::node::{Current, Node};
use super::position::Position;
use super::proto::lineage::Identity;
use crate::wal::replica::FIRST_LSN;
use crate::wal::{self, Record, RecordReader, TryRead};
use crate::{Lsn, Publisher, Watermark};

/// What a node knows of its [`Applier`].
#[derive(Clone)]
pub(super) struct Applying {
    /// How far the user has applied the log.
    pub(super) mark: Watermark,
    pub(super) only_released: bool,
    /// Where the applier starts, until a server's history has been found to hold that.
    pub(super) unchecked: Option<Position>,
    /// Whether the applier starts with whatever record is the oldest, and so may skip some.
    pub(super) may_skip: bool,
}

impl Applying {
    /// Returns a copy whose mark stays where it is now.
    pub(super) fn as_of_now(&self) -> Applying {
        Applying { mark: crate::watermark(self.mark.get()).1, ..*self }
    }

    /// Fails unless what has been applied is part of `log`, which is to be a primary's.
    pub(super) fn check_is_in(&self, log: &Identity) -> Result<()> {
        let (applied, held) = (self.mark.get(), log.held());
        let is_known =
            self.unchecked.map_or(Ok(true), |start| start.is_in(held.id, &held.epochs))?;
        if is_known && applied <= log.end {
            return Ok(());
        }
        Err(ErrorKind::Diverged.error(format_args!(
            "applying was to resume from {applied}, in a history that the primary's log, which ends \
             at {}, has not reached; build the state again, from the start or from a backup",
            log.end
        )))
    }
}

/// Where an [`Applier`] starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ApplyFrom {
    /// With the first record that was ever written, to build a whole state. It is an error if that
    /// has been trimmed.
    Beginning,
    /// With the oldest record that the log still has.
    Oldest,
    /// After the record that ends here. It is an error if the next has been trimmed.
    After(Lsn),
    /// After this position, which is that of a snapshot. It is an error if the position lies on an
    /// abandoned branch.
    ///
    /// A standby whose own log ends before its server's begins gives up that log, and goes on from
    /// the server's. That needs a snapshot from no earlier than there.
    Position(Position),
}

impl ApplyFrom {
    fn lsn(self) -> Lsn {
        match self {
            ApplyFrom::Oldest => Lsn::ZERO,
            ApplyFrom::Beginning => Lsn::new(FIRST_LSN),
            ApplyFrom::After(lsn) => lsn.max(Lsn::new(FIRST_LSN)),
            ApplyFrom::Position(position) => position.lsn().max(Lsn::new(FIRST_LSN)),
        }
    }
}

/// The records of a [`Standby`](super::Standby) or a [`Primary`](super::Primary), in order, for
/// the user's code to apply. It goes on when the one becomes the other.
///
/// On a standby, a record comes once it is on the disks of both the standby and its primary. On a
/// primary, or with [`apply_only_released`](super::StandbyBuilder::apply_only_released), it comes
/// once it is released, so that no take-over can remove it.
///
/// Records come at least once: after a restart they start again from the position given at opening,
/// so store the [`position`](Applier::position) with what you apply.
pub struct Applier {
    current: Current,
    transport: Arc<dyn Transport>,
    /// The node that was last read.
    node: Option<Arc<Node>>,
    /// `None` while there is no log, or a read of its files was cancelled.
    reading: Option<RecordReader>,
    /// The end of the last record handed out.
    position: Lsn,
    start: Option<Position>,
    only_released: bool,
    /// Whether to warn if it starts with the oldest record, and that is not the first.
    pub(super) warns: bool,
    applied: Publisher,
}

impl Applier {
    pub(super) fn new(
        current: Current,
        transport: Arc<dyn Transport>,
        from: ApplyFrom,
        only_released: bool,
    ) -> (Applier, Applying) {
        let (position, (applied, mark)) = (from.lsn(), crate::watermark(from.lsn()));
        let start = if let ApplyFrom::Position(start) = from { Some(start) } else { None };
        let (node, reading, warns) = (None, None, false);
        let applier = Applier {
            current,
            transport,
            node,
            reading,
            position,
            start,
            only_released,
            warns,
            applied,
        };
        let may_skip = from == ApplyFrom::Oldest;
        (applier, Applying { mark, only_released, unchecked: start, may_skip })
    }

    /// Fails if the node has a log, and that lacks the records to start with.
    pub(super) fn check_start(&self) -> Result<()> {
        self.current.get().map_or(Ok(()), |node| self.reader(&node).map(drop))
    }

    /// A reader of the records that have not been handed out.
    fn reader(&self, node: &Node) -> Result<RecordReader> {
        node.wal.read_records(self.position).map_err(explain)
    }

    /// The end of the last record that was handed out, or else where the applier started. It is
    /// `None` if neither is known yet with its history.
    ///
    /// Store it with a snapshot, and resume from it with [`ApplyFrom::Position`].
    pub fn position(&self) -> Option<Position> {
        self.node.as_ref().map(|node| Position::at(&node.wal, self.position)).or(self.start)
    }

    /// Waits for the next record. Returns `None` once the node has stopped, which
    /// [`stopped`](super::Standby::stopped) explains; drop the applier then, to end the waits on
    /// [`applied`](super::Standby::applied).
    ///
    /// # Errors
    ///
    /// The position has been trimmed or lies on an abandoned branch, or the record is damaged.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses no record.
    pub async fn next(&mut self) -> Result<Option<Record<'_>>> {
        // A backlog of ready records would otherwise never let the standby's own tasks run.
        tokio::task::coop::consume_budget().await;
        if !self.fetch().await? {
            return Ok(None);
        }
        self.try_next()
    }

    /// The next record, if it is in memory already. Use it to apply records in batches.
    ///
    /// # Errors
    ///
    /// As for [`next`](Applier::next).
    pub fn try_next(&mut self) -> Result<Option<Record<'_>>> {
        let (Some(node), Some(reader)) = (&self.node, &mut self.reading) else { return Ok(None) };
        if Applier::awaits_release(self.only_released, node)
            && !matches!(reader.try_fetch()?, TryRead::Ready(end) if end <= node.released().get())
        {
            return Ok(None);
        }
        let record = reader.try_read()?.ready();
        self.position = record.map_or(self.position, |record| record.end());
        Ok(record)
    }

    /// Says that the records up to `lsn` are applied, which completes `remote_apply` commits and
    /// waits on [`applied`](super::Standby::applied). It never passes what has been handed out.
    pub fn mark_applied(&self, lsn: impl Into<Lsn>) {
        self.applied.advance(lsn.into().min(self.position));
    }

    fn awaits_release(only_released: bool, node: &Node) -> bool {
        only_released || node.quorum().is_some()
    }

    /// Gets the next record into memory. Returns `false` if the node stops first.
    async fn fetch(&mut self) -> Result<bool> {
        loop {
            let (Some(node), Some(reader)) = (&self.node, &mut self.reading) else {
                let Some(node) = self.current.open().await else { return Ok(false) };
                self.begin_reading(node)?;
                continue;
            };
            let awaits_release = Applier::awaits_release(self.only_released, node);
            let is_released = async |lsn: Lsn| !awaits_release || node.wait_for_release(lsn).await;
            // Nothing is read that a rewind may be cutting off.
            if !is_released(Lsn::new(self.position.get() + 1)).await {
                self.reading = None;
                continue;
            }
            match reader.try_fetch()? {
                TryRead::Ready(end) if is_released(end).await => return Ok(true),
                TryRead::CaughtUp if reader.wait().await.is_ok() => {}
                TryRead::Ready(_) | TryRead::CaughtUp => self.reading = None,
                TryRead::NeedsFiles => {
                    let mut reading = self.reading.take();
                    let fetch = move || {
                        reading.iter_mut().try_for_each(RecordReader::fetch_blocking)?;
                        Ok(reading)
                    };
                    self.reading = self.transport.run_blocking(fetch).await?;
                }
            }
        }
    }

    fn begin_reading(&mut self, node: Arc<Node>) -> Result<()> {
        // A change of role must not have put other records in the place of those handed out.
        if let Some(earlier) = self.node.as_ref().filter(|it| self.position <= it.wal.end()) {
            Position::at(&earlier.wal, self.position).is_in_log(&node.wal)?;
        }
        let (reader, lsn) = (self.reader(&node)?, node.wal.start());
        if self.warns && self.position == Lsn::ZERO && lsn.get() > FIRST_LSN {
            let advice = "a state that is built from here lacks the earlier records";
            tracing::warn!(%lsn, advice, "applying from the oldest record of a trimmed log");
        }
        // What lies before the first record is not waiting to be applied.
        self.position = self.position.max(lsn);
        self.applied.advance(lsn);
        (self.node, self.reading) = (Some(node), Some(reader));
        Ok(())
    }
}

fn explain(error: wal::Error) -> Error {
    match error {
        wal::Error::Trimmed { .. } => ErrorKind::Trimmed
            .error("the records to apply are not in this log")
            .caused_by(error)
            .advising("build the state again from a backup that is no older than its start"),
        error => error.into(),
    }
}

impl fmt::Debug for Applier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Applier").field("position", &self.position).finish_non_exhaustive()
    }
}
