//! All that replication needs from the log beyond its public API. It imports nothing else from
//! here.
//!
//! A standby writes through a [`Follower`], and a walsender reads through the methods below.

#[cfg(feature = "replication")]
pub(crate) use super::copy::{Destination, salvage};
pub(crate) use super::cut::{Cut, cut, cut_if, skip_to};
pub(crate) use super::dir::Dir;
pub(crate) use super::follower::{Follower, ReceiveError};
pub(crate) use super::format::record::ALIGN;
pub(crate) use super::format::{FIRST_LSN, NUMBER_MAX, round_down};
#[cfg(test)]
pub(crate) use super::history::begin_epoch;
pub(crate) use super::history::{EPOCHS_MAX, is_ordered};
pub(crate) use super::latencies::Latencies;
pub(crate) use super::tail::Reason;
pub(crate) use super::trim::StoppedLog;
pub(crate) use super::write::Pin;

use super::error::{Damage, Error, Result};
use super::format::control::Control;
use super::format::names::{CONTROL, Positioned};
use super::history::{self, Epoch, EpochKind, LogId, Role};
use super::log::Wal;
use super::read::{ByteReader, RecordReader};
use super::scan::Scanner;
use super::tail;
use crate::{Lsn, Watermark};

/// What a log's control file says of it, open or not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    pub(crate) id: LogId,
    pub(crate) role: Role,
    /// The first position that this directory ever stored.
    pub(crate) origin: Lsn,
    pub(crate) start: Lsn,
    pub(crate) segment_bytes: u64,
    /// The term of the latest epoch, or 0.
    pub(crate) term: u64,
    /// How often records that readers may have been shown were cut off.
    pub(crate) rewinds: u64,
}

impl Summary {
    pub(crate) fn of(control: &Control) -> Summary {
        Summary {
            id: control.id,
            role: control.role,
            origin: control.origin.into(),
            start: control.start.into(),
            segment_bytes: control.segment_bytes,
            term: control.epochs.last().map_or(0, |epoch| epoch.term),
            rewinds: control.rewinds,
        }
    }

    /// Reads the control file in `dir`, if a log has been created there. This blocks.
    pub(crate) fn load(dir: &Dir) -> Result<Option<Summary>> {
        Ok(dir.load_control()?.as_ref().map(Summary::of))
    }
}

/// What the files of a log hold, read with no lock and no change.
pub(crate) struct Stored {
    pub(crate) summary: Summary,
    pub(crate) epochs: Vec<Epoch>,
    /// The end of the records that may be shown to readers.
    pub(crate) confirmed: Lsn,
    pub(crate) end: Lsn,
}

impl Stored {
    /// Reads the control file and the tail of the log in `dir`. This blocks.
    pub(crate) fn read(dir: &Dir) -> Result<Stored> {
        let control = dir.require_control()?;
        let end = Scanner::new(dir, &control).run_to_end(control.synced)?.end;
        let (summary, confirmed) = (Summary::of(&control), control.visible(end).into());
        Ok(Stored { summary, epochs: control.epochs, confirmed, end: end.into() })
    }
}

impl Dir {
    /// Stores a side file before there is a log here, and creates the directory if need be.
    pub(crate) fn store_side_alone(
        &self,
        options: &super::Options,
        name: &'static str,
        body: &[u8],
    ) -> Result<()> {
        let _lock = options.lock(self, true)?;
        self.require_no_log()?;
        self.store_side(name, body)
    }

    /// Removes a standby's log that has no history, and so no record. A crash could leave one in
    /// format 1.
    pub(crate) fn remove_log_without_history(&self) -> Result<()> {
        let lacks_history =
            || Ok::<_, Error>(self.load_control()?.is_some_and(|it| it.epochs.is_empty()));
        if !lacks_history()? {
            return Ok(());
        }
        let _lock = self.lock(false, None)?;
        if lacks_history()? {
            self.remove_all(Positioned::Created, |_| true)?;
            self.remove_all(Positioned::Segment, |_| true)?;
            self.remove_named(|name| name == CONTROL)?;
        }
        Ok(())
    }

    /// Returns the epochs of the log here, which must exist.
    pub(crate) fn epochs(&self) -> Result<Vec<Epoch>> {
        Ok(self.require_control()?.epochs)
    }
}

impl StoppedLog {
    pub(crate) fn summary(&self) -> Summary {
        Summary::of(self.control())
    }
}

/// Positions.
impl Wal {
    /// The end of the records that are in the buffers.
    pub(crate) fn appended(&self) -> &Watermark {
        self.writer().appended()
    }

    /// The end of the records that the operating system has. A wait on it asks for no flush.
    pub(crate) fn written(&self) -> &Watermark {
        self.writer().written()
    }

    /// The end of the records that are on this disk and, on a standby, on its primary's too.
    pub(crate) fn durable(&self) -> &Watermark {
        self.writer().visible()
    }

    /// The end of the records that are known to be on a primary's disk, flushed here or not.
    pub(crate) fn confirmed(&self) -> Lsn {
        self.writer().confirmed().map_or(self.end(), Lsn::new)
    }

    /// Makes appends wait while the log ends `bytes` or more beyond `mark`. The first call decides.
    pub(crate) fn limit_appends(&self, mark: Watermark, bytes: u64) {
        self.writer().limit_appends(mark, bytes);
    }

    /// Makes appends wait until `gate` has moved from zero. The first call decides.
    pub(crate) fn hold_appends(&self, gate: Watermark) {
        self.writer().hold_appends(gate);
    }
}

/// The history.
impl Wal {
    pub(crate) fn summary(&self) -> Summary {
        self.writer().control(Summary::of)
    }

    /// The id of the latest epoch, which stands for the whole history.
    pub(crate) fn latest_epoch(&self) -> Option<u64> {
        self.writer().control(|control| control.epochs.last().map(|epoch| epoch.id))
    }

    pub(crate) fn epochs(&self) -> Vec<Epoch> {
        self.writer().control(|control| control.epochs.clone())
    }

    /// Looks at the epochs without copying them.
    pub(crate) fn with_epochs<T>(&self, look: impl FnOnce(&[Epoch]) -> T) -> T {
        self.writer().control(|control| look(&control.epochs))
    }

    /// Begins an epoch of `term` on a primary whose appends are held. This blocks.
    pub(crate) fn begin_term(&self, term: u64) -> Result<()> {
        let (id, start) = (self.dir().random()?, self.end());
        self.writer().update_control(|control| {
            history::begin_epoch(&mut control.epochs, id, start, EpochKind::Restart, term);
        })
    }

    /// The latest epoch that starts at or below `lsn`.
    pub(crate) fn epoch_at(&self, lsn: Lsn) -> Option<Epoch> {
        self.writer().control(|control| history::reached(&control.epochs, lsn).copied())
    }
}

/// Reading for a walsender.
impl Wal {
    /// Like `read_bytes`, but it checks what it reads from the files. It also reads the trimmed
    /// bytes of the first segment, for clients that start at a segment's boundary.
    pub(crate) fn read_stored_bytes(&self, from: Lsn) -> Result<ByteReader> {
        ByteReader::of_stored(&self.writer().source, from)
    }

    /// Like [`Wal::read_stored_bytes`], but it reads all that is flushed, confirmed or not.
    pub(crate) fn read_flushed_bytes(&self, from: Lsn) -> Result<ByteReader> {
        Ok(self.read_stored_bytes(from)?.up_to(self.flushed()))
    }

    /// Like `read_records`, but a `from` inside a record starts with that record. This blocks.
    pub(crate) fn read_records_ending_after(&self, from: Lsn) -> Result<RecordReader> {
        let mut bytes = self.read_bytes(from)?;
        bytes.seek_record_start()?;
        Ok(RecordReader::new(bytes))
    }
}

/// Files, and the state of the disk.
impl Wal {
    pub(crate) fn dir(&self) -> &Dir {
        self.writer().dir()
    }

    /// Durably replaces a side file, which [`Dir::load_side`] reads. An I/O error stops the log,
    /// unless the disk is full and the file `may_stay` as it was.
    pub(crate) fn store_side(&self, name: &'static str, body: &[u8], may_stay: bool) -> Result<()> {
        self.writer().store_side(name, body, may_stay)
    }

    /// Keeps trims from passing `lsn` until the pin is moved or dropped.
    pub(crate) fn pin(&self, lsn: Lsn) -> Result<Pin> {
        self.writer().pin(lsn)
    }

    pub(crate) fn may_block_executor(&self) -> bool {
        self.writer().settings.block_executor_to_flush
    }

    /// Flushes on this thread, unless another is at it or is gathering committers. This blocks.
    pub(crate) fn try_flush(&self) {
        self.writer().try_flush();
    }

    /// Refuses new records, and returns the log's final end.
    pub(crate) fn refuse_appends(&self) -> Lsn {
        self.writer().refuse_appends().into()
    }

    /// The names of the tail files that the log has made by itself. This blocks.
    pub(crate) fn tail_files(&self) -> Result<Vec<String>> {
        tail::list_automatic(self.dir())
    }

    /// Returns `true` if the disk has room for the segment after the current one. This blocks.
    pub(crate) fn find_room(&self) -> bool {
        self.writer().find_room()
    }

    /// Returns `true` if the disk had no room for the next segment when it was last asked.
    pub(crate) fn lacks_room(&self) -> bool {
        self.writer().lacks_room()
    }

    /// Returns the failure that has stopped the log, if one has.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.writer().failure()
    }

    /// The damage that a reader has found, until it has been repaired or trimmed.
    pub(crate) fn damage(&self) -> Option<Damage> {
        self.writer().source.damage()
    }
}
