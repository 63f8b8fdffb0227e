//! Hands a standby's records to the user's code.

use std::fmt;
use std::sync::Arc;

use crate::replication::error::{ErrorKind, Result};
use crate::replication::io::transport::Transport;
use crate::replication::node::{Current, Node};
use crate::wal::replica::FIRST_LSN;
use crate::wal::{self, Record, RecordReader, TryRead, Wal};
use crate::{Lsn, Publisher, Watermark};

/// How far a standby has applied its log.
pub(super) struct Applied {
    pub(super) mark: Watermark,
    /// Present if there is no [`Applier`], so that all that can be read counts as applied.
    pub(super) automatic: Option<Publisher>,
}

impl Applied {
    /// The watermark that moves when there is a new apply position to report.
    pub(super) fn source<'a>(&'a self, wal: &'a Wal) -> &'a Watermark {
        if self.automatic.is_some() { wal.durable() } else { &self.mark }
    }

    /// Returns the apply position. With no applier, it first moves that to the log's durable end.
    pub(super) fn catch_up(&self, wal: &Wal) -> Lsn {
        let position = self.source(wal).get();
        self.automatic.iter().for_each(|publisher| _ = publisher.advance(position));
        position
    }

    /// The position from which the applier still needs the log.
    pub(super) fn needs_from(&self) -> Lsn {
        if self.automatic.is_some() { Lsn::MAX } else { self.mark.get() }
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
}

/// The records of a [`Standby`](super::Standby), in order, for the user's code to apply.
///
/// A record comes only once it is on the disks of both the standby and its primary. Records come at
/// least once: after a restart they start again from the position given to
/// [`open_applying`](super::StandbyBuilder::open_applying), so store that with what you apply.
pub struct Applier {
    current: Current,
    transport: Arc<dyn Transport>,
    /// `None` while there is no log, or a read of its files was cancelled.
    reading: Option<RecordReader>,
    /// The end of the last record handed out.
    position: Lsn,
    /// Whether to warn if it starts with the oldest record, and that is not the first.
    warns: bool,
    applied: Publisher,
}

impl Applier {
    pub(super) fn new(
        current: Current,
        transport: Arc<dyn Transport>,
        from: Lsn,
        warns: bool,
        applied: Publisher,
    ) -> Applier {
        Applier { current, transport, reading: None, position: from, warns, applied }
    }

    /// A reader of the records that have not been handed out.
    pub(super) fn reader(&self, wal: &Wal) -> Result<RecordReader> {
        wal.read_records(self.position).map_err(explain)
    }

    /// Waits for the next record. Returns `None` once the standby has stopped, which
    /// [`stopped`](super::Standby::stopped) explains; drop the applier then, to end the waits on
    /// [`applied`](super::Standby::applied).
    ///
    /// # Errors
    ///
    /// The position has been trimmed, or the record is damaged.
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
        let Some(reader) = &mut self.reading else { return Ok(None) };
        let record = reader.try_read()?.ready();
        self.position = record.map_or(self.position, |record| record.end());
        Ok(record)
    }

    /// Says that the records up to `lsn` are applied, which completes `remote_apply` commits and
    /// waits on [`applied`](super::Standby::applied). It never passes what has been handed out.
    pub fn mark_applied(&self, lsn: impl Into<Lsn>) {
        self.applied.advance(lsn.into().min(self.position));
    }

    /// Gets the next record into memory. Returns `false` if the standby stops first.
    async fn fetch(&mut self) -> Result<bool> {
        loop {
            let Some(reader) = &mut self.reading else {
                let is_open = |node: &Arc<Node>| !node.wal.durable().is_closed();
                let found = self.current.wait_for(|node| node.as_ref().is_some_and(is_open)).await;
                let Some(node) = found.ok().and_then(|node| node.clone()) else { return Ok(false) };
                let (reader, lsn) = (self.reader(&node.wal)?, node.wal.start());
                if self.warns && self.position == Lsn::ZERO && lsn.get() > FIRST_LSN {
                    let advice = "a state that is built from here lacks the earlier records";
                    tracing::warn!(%lsn, advice, "applying from the oldest record of a trimmed log");
                }
                // What lies before the first record is not waiting to be applied.
                self.position = self.position.max(lsn);
                self.applied.advance(lsn);
                self.reading = Some(reader);
                continue;
            };
            match reader.try_fetch()? {
                TryRead::Ready(()) => return Ok(true),
                TryRead::CaughtUp if reader.wait().await.is_ok() => {}
                TryRead::CaughtUp => self.reading = None,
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
}

fn explain(error: wal::Error) -> crate::replication::Error {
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
