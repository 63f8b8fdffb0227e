//! Hands a node's records to the user's code.

use std::fmt;
use std::sync::Arc;

use super::error::{Error, ErrorKind, Result};
use super::log::Log;
use super::node::Core;
use super::position::Position;
use super::proto::history::History;
use crate::wal::replica::FIRST_LSN;
use crate::wal::{self, Record, RecordReader, TryRead};
use crate::{Lsn, Publisher, Watermark};

/// Where an [`Applier`] starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ApplyFrom {
    /// With the first record that was ever written, to build a whole state. It is an error if that
    /// has been trimmed.
    Beginning,
    /// With the oldest record that the log still has, and a warning if that is not the first. If a
    /// standby later falls so far behind that its log starts again, the applier says so once, and
    /// then goes on after the gap.
    Oldest,
    /// After the record that ends here, or from the beginning for [`Lsn::ZERO`]. It is an error if
    /// the next has been trimmed.
    After(Lsn),
    /// After this position, which is that of a snapshot. It is an error if the position lies on an
    /// abandoned branch.
    Position(Position),
}

impl ApplyFrom {
    pub(super) fn position(self) -> Option<Position> {
        if let ApplyFrom::Position(position) = self { Some(position) } else { None }
    }

    pub(super) fn lsn(self) -> Lsn {
        match self {
            ApplyFrom::Oldest => Lsn::ZERO,
            ApplyFrom::Beginning => Lsn::new(FIRST_LSN),
            ApplyFrom::After(lsn) => lsn.max(Lsn::new(FIRST_LSN)),
            ApplyFrom::Position(position) => position.lsn().max(Lsn::new(FIRST_LSN)),
        }
    }
}

/// An [`Applier`] whose node has yet to be opened.
pub(super) struct Applying {
    pub(super) from: ApplyFrom,
    applied: Publisher,
}

impl Applying {
    pub(super) fn new(from: ApplyFrom) -> Applying {
        Applying { from, applied: crate::watermark(from.lsn()).0 }
    }

    pub(super) fn watermark(&self) -> Watermark {
        self.applied.watermark()
    }

    pub(super) fn start(self, node: &Arc<Core>) -> Applier {
        let (node, Applying { from, applied }) = (Arc::clone(node), self);
        Applier { node, log: None, reading: None, position: from.lsn(), from, applied }
    }
}

/// A node's records, in order, for the user's code to apply. It goes on through each change of role.
///
/// A record comes once it is released, so no take-over can remove it. A standby can ask for
/// [more](super::StandbyBuilder::apply_unreleased).
///
/// Records come at least once: after a restart they start again from the position given at opening,
/// so store the [`position`](Applier::position) with what you apply.
///
/// Dropping the applier of a [`Node`](super::Node), as when its task fails or panics, shuts that node
/// down, so that another can lead.
pub struct Applier {
    node: Arc<Core>,
    /// The opening of the log that was last read.
    log: Option<Arc<Log>>,
    /// `None` while there is no log, or a read of its files was cancelled.
    reading: Option<RecordReader>,
    /// The end of the last record handed out.
    position: Lsn,
    from: ApplyFrom,
    applied: Publisher,
}

impl Applier {
    /// Fails if the node has a log, and that lacks the records to start with. A primary's must also
    /// have all that was applied before.
    pub(super) fn check_start(&self) -> Result<()> {
        if let Some(log) = self.node.log().filter(|log| log.leader.is_some()) {
            self.node.check_applied(self.from.lsn(), log.wal.id(), &History::of(&log.wal))?;
            self.node.note_start_checked();
        }
        self.node.readable().map_or(Ok(()), |log| self.reader(&log).map(drop))
    }

    /// A reader of the records that have not been handed out.
    fn reader(&self, log: &Log) -> Result<RecordReader> {
        log.wal.read_records(self.position).map_err(explain)
    }

    /// The end of the last record that was handed out, or else where the applier started. It is
    /// `None` if neither is known yet with its history.
    ///
    /// Store it with a snapshot, and resume from it with [`ApplyFrom::Position`].
    pub fn position(&self) -> Option<Position> {
        self.log.as_ref().map(|log| Position::at(&log.wal, self.position)).or(self.from.position())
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
        let (Some(log), Some(reader)) = (&self.log, &mut self.reading) else { return Ok(None) };
        if !matches!(reader.try_fetch()?, TryRead::Ready(end) if end <= log.applicable().get()) {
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

    /// Gets the next record into memory. Returns `false` if the node stops first.
    async fn fetch(&mut self) -> Result<bool> {
        loop {
            let (Some(log), Some(reader)) = (&self.log, &mut self.reading) else {
                let Some(log) = self.open_log().await else { return Ok(false) };
                self.begin_reading(log)?;
                continue;
            };
            let is_released = async |lsn: Lsn| log.applicable().wait(lsn).await.is_ok();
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
                    self.reading = self.node.context.transport.run_blocking(fetch).await?;
                }
            }
        }
    }

    /// Waits for a log that is open, and may be read. Returns `None` once there can be none.
    async fn open_log(&self) -> Option<Arc<Log>> {
        let is_open =
            |log: &Arc<Log>| !log.wal.durable().is_closed() && !log.released().is_closed();
        let look = || {
            self.node.readable().filter(is_open).map(Some).or(self.node.has_ended().then_some(None))
        };
        self.node.context.wait_for(look).await
    }

    fn begin_reading(&mut self, log: Arc<Log>) -> Result<()> {
        let (lsn, position) = (log.wal.start(), self.position);
        if self.from == ApplyFrom::Oldest && position != Lsn::ZERO && position < lsn {
            (self.position, self.log) = (Lsn::ZERO, None);
            return Err(ErrorKind::Trimmed.error(format_args!(
                "the records from {position} to {lsn} are missing, because this standby fell too \
                 far behind; applying goes on after them"
            )));
        }
        // A change of role must not have put other records in the place of those handed out.
        if let Some(earlier) = self.log.as_ref().filter(|it| position <= it.wal.end()) {
            Position::at(&earlier.wal, position).is_in_log(&log.wal)?;
        }
        let reader = self.reader(&log)?;
        if self.position == Lsn::ZERO && lsn.get() > FIRST_LSN {
            let advice = "a state that is built from here lacks the earlier records";
            tracing::warn!(%lsn, advice, "applying from the oldest record of a trimmed log");
        }
        // What lies before the first record is not waiting to be applied.
        self.position = self.position.max(lsn);
        self.applied.advance(lsn);
        (self.log, self.reading) = (Some(log), Some(reader));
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

impl Drop for Applier {
    fn drop(&mut self) {
        self.node.note_applier_dropped();
    }
}

impl fmt::Debug for Applier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Applier").field("position", &self.position).finish_non_exhaustive()
    }
}
