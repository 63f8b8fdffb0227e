//! A standby's log: it stores a primary's bytes, unchanged and at the same positions.

use std::collections::VecDeque;
use std::ops::Range;

use super::dir::Dir;
use super::error::{AppendError, Error, Result};
use super::format::control::LogKind;
use super::format::record::{ALIGN, PAYLOAD_BYTES_MAX, framed_bytes};
use super::format::round_down;
use super::format::verify::Verifier;
use super::history::{EPOCHS_MAX, Epoch, LogId, Role};
use super::recover::recover;
use super::write::{Unit, Writer};
use super::{Options, Wal};
use crate::Lsn;

/// The one writer of a standby's log.
///
/// For each connection to a primary: check the histories, [`adopt`](Self::adopt) the primary's,
/// ask for the stream from [`received`](Self::received), and pass it to [`append`](Self::append).
/// Whenever the primary says how far it has flushed, [`confirm`](Self::confirm) that.
#[derive(Debug)]
pub(crate) struct Follower {
    wal: Wal,
    verifier: Verifier,
    /// What has been received beyond the log's end: whole units, and then the start of one.
    pending: Vec<u8>,
    /// The whole units in `pending` that are not appended yet, in runs that fit the ring.
    runs: VecDeque<Range<u64>>,
    /// The position of the first byte of `pending`.
    pending_start: u64,
    /// How far this connection's primary has flushed, which may be beyond the log's end.
    primary_flushed: u64,
    is_adopted: bool,
}

/// Bytes from a primary that were not taken.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ReceiveError {
    #[error("the primary sent bytes for {found}, and the next position is {expected}")]
    OutOfOrder { expected: Lsn, found: Lsn },
    #[error("the primary sent a bad record at {lsn}: {reason}")]
    BadRecord { lsn: Lsn, reason: &'static str },
    #[error(
        "the primary sent a record at {lsn} that is over this standby's limit of {limit} bytes; \
         raise max_record_bytes to the primary's"
    )]
    TooLarge { lsn: Lsn, limit: u64 },
    #[error("the primary's epochs have not been stored")]
    NotAdopted,
    #[error(transparent)]
    Refused(#[from] AppendError),
}

impl Follower {
    /// Creates an empty standby of the log `id`, whose first record will be the one at `start`.
    /// That position is stored together with `epochs`, the history that it belongs to.
    pub(crate) fn create(
        dir: &Dir,
        options: &Options,
        id: LogId,
        start: Lsn,
        epochs: &[Epoch],
    ) -> Result<Self> {
        let (settings, lock) = options.lock(dir, true)?;
        dir.require_no_log()?;
        let mut control = options.new_control(dir, id, Role::Standby, start.get())?;
        (control.kind, control.epochs) = (Some(LogKind::Plain), latest(epochs).to_vec());
        Self::run(Writer::open(dir, lock, control, settings, true)?)
    }

    /// Opens and recovers a log that exists. A primary's stays one until it adopts a history.
    pub(crate) fn open(dir: &Dir, options: &Options) -> Result<Self> {
        let (settings, lock) = options.lock(dir, false)?;
        let mut control = dir.require_control_of(LogKind::Plain)?;
        recover(dir, &mut control)?;
        control.kind = Some(LogKind::Plain);
        // What was confirmed and then lost may come back from another primary, and differ.
        control.confirmed = control.confirmed.map(|confirmed| confirmed.min(control.synced));
        Self::run(Writer::open(dir, lock, control, settings, true)?)
    }

    fn run(writer: Writer) -> Result<Self> {
        let wal = Wal::run(writer)?;
        Ok(Self {
            verifier: verifier_at_end(&wal),
            pending: Vec::new(),
            runs: VecDeque::new(),
            pending_start: wal.end().get(),
            primary_flushed: 0,
            is_adopted: false,
            wal,
        })
    }

    /// The log, for its watermarks, readers, trimming and closing. It refuses appends.
    pub(crate) fn wal(&self) -> &Wal {
        &self.wal
    }

    /// Begins following a primary whose history has been checked. This blocks.
    ///
    /// It forgets what the last connection left unfinished, and durably stores `epochs`, the role,
    /// and whether bytes may come before the primary has flushed them. If they will not, nothing
    /// more is stored for [`confirm`](Self::confirm), unless early bytes are still unconfirmed.
    pub(crate) fn adopt(&mut self, epochs: &[Epoch], sends_early: bool) -> Result<()> {
        self.reset();
        self.is_adopted = false;
        if epochs.is_empty() {
            return Err(Error::Invalid("a primary's history has at least one epoch".into()));
        }
        let (writer, end) = (self.wal.writer(), self.wal.end().get());
        writer.confirm(|confirmed| match confirmed {
            Some(confirmed) if confirmed < end => Some(confirmed),
            _ => sends_early.then_some(end),
        });
        let epochs = latest(epochs);
        let is_stored = writer.control(|stored| {
            stored.role == Role::Standby
                && stored.epochs == epochs
                && stored.confirmed.is_some() == writer.confirmed().is_some()
        });
        if !is_stored {
            writer.update_control(|control| {
                (control.role, control.epochs) = (Role::Standby, epochs.to_vec());
            })?;
        }
        self.is_adopted = true;
        Ok(())
    }

    /// The position of the next byte that the primary must send.
    pub(crate) fn received(&self) -> Lsn {
        Lsn::new(self.verifier.position())
    }

    /// Verifies bytes that start at `lsn`, and appends the units that they complete.
    ///
    /// After an error, the stream must start again from the log's end.
    ///
    /// # Cancel safety
    ///
    /// The first poll takes the bytes. If this is then dropped, the next call appends them.
    pub(crate) async fn append(&mut self, lsn: Lsn, bytes: &[u8]) -> Result<(), ReceiveError> {
        self.verify(lsn, bytes).inspect_err(|_| self.reset())?;
        let offset = |lsn: u64| (lsn - self.pending_start) as usize;
        while let Some(run) = self.runs.front() {
            let units = &self.pending[offset(run.start)..offset(run.end)];
            self.wal.writer().append(Unit::Framed(units)).await?;
            self.runs.pop_front();
        }
        self.pending.drain(..offset(self.verifier.units_end()));
        self.pending_start = self.verifier.units_end();
        self.confirm(Lsn::ZERO);
        Ok(())
    }

    /// Notes that the primary has flushed up to `lsn`, so that readers may see that much.
    ///
    /// It does no I/O. The next flush shows the position, and it is durable within a tenth of a
    /// second.
    pub(crate) fn confirm(&mut self, lsn: Lsn) {
        self.primary_flushed = self.primary_flushed.max(round_down(lsn.get(), ALIGN));
        let held = self.primary_flushed.min(self.wal.end().get());
        self.wal.writer().confirm(|confirmed| confirmed.map(|confirmed| confirmed.max(held)));
    }

    fn verify(&mut self, lsn: Lsn, bytes: &[u8]) -> Result<(), ReceiveError> {
        if !self.is_adopted {
            return Err(ReceiveError::NotAdopted);
        }
        if lsn != self.received() {
            return Err(ReceiveError::OutOfOrder { expected: self.received(), found: lsn });
        }
        let limit = self.wal.max_record_bytes();
        let unit_bytes_max = framed_bytes(limit);
        let mut run_start = self.verifier.units_end();
        let mut rest = bytes;
        while !rest.is_empty() {
            let unit = self.verifier.units_end();
            self.verifier.take_unit(&mut rest).map_err(|flaw| ReceiveError::BadRecord {
                lsn: Lsn::new(flaw.lsn),
                reason: flaw.reason,
            })?;
            if self.verifier.position() - unit > unit_bytes_max {
                return Err(ReceiveError::TooLarge { lsn: Lsn::new(unit), limit });
            }
            if self.verifier.units_end() - run_start > unit_bytes_max {
                self.runs.push_back(run_start..unit);
                run_start = unit;
            }
        }
        if self.verifier.units_end() > run_start {
            self.runs.push_back(run_start..self.verifier.units_end());
        }
        self.pending.try_reserve(bytes.len()).map_err(|_| {
            let bytes = (self.pending.len() + bytes.len()) as u64;
            AppendError::Failed(Error::OutOfMemory { bytes })
        })?;
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    fn reset(&mut self) {
        self.verifier = verifier_at_end(&self.wal);
        self.pending.clear();
        self.runs.clear();
        (self.pending_start, self.primary_flushed) = (self.wal.end().get(), 0);
    }
}

/// Returns as many of the latest `epochs` as a log stores.
fn latest(epochs: &[Epoch]) -> &[Epoch] {
    &epochs[epochs.len().saturating_sub(EPOCHS_MAX)..]
}

fn verifier_at_end(wal: &Wal) -> Verifier {
    // With the format's own limit, a record that is too long for this log is not called damaged.
    Verifier::new(wal.writer().source.framing().with_limit(PAYLOAD_BYTES_MAX), wal.end().get())
}
