//! How a log is opened.

use std::path::Path;
use std::time::Duration;

use super::Wal;
use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, LogKind};
use super::format::record::PAYLOAD_BYTES_MAX;
use super::format::{BLOCK_BYTES, EXTENT_BYTES, FIRST_LSN};
use super::history::{self, EpochKind, LogId, Role};
use super::kind;
use super::pool::on_new_thread;
use super::recover::recover;
use super::settings::Settings;
use super::storage::Lock;
use super::write::Writer;
use crate::Lsn;

const SEGMENT_BYTES: u64 = 16 << 20;
const BUFFER_BYTES: u64 = 16 << 20;
const MAX_RECORD_BYTES: u64 = BUFFER_BYTES / 2;
const FLUSH_DELAY_MAX: Duration = Duration::from_secs(3600);

/// The settings with which a log is opened. Only the segment size is fixed for the log's life.
///
/// ```
/// use commitwait::wal::Options;
///
/// # let dir = tempfile::tempdir()?;
/// let wal = Options::new().segment_bytes(1 << 20).max_record_bytes(64 << 10).open(&dir)?;
/// assert!(wal.append_blocking(vec![0; 100 << 10]).is_err());
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    segment_bytes: Option<u64>,
    buffer_bytes: Option<u64>,
    max_record_bytes: Option<u64>,
    window_bytes: u64,
    max_spare_segments: usize,
    flush_delay: Duration,
    direct_io: bool,
    block_executor_to_flush: bool,
    file_mode: Option<u32>,
    promote: bool,
    /// The term that a promotion opens, if replication has chosen it.
    term: Option<u64>,
    threads: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The default settings.
    pub fn new() -> Self {
        Self {
            segment_bytes: None,
            buffer_bytes: None,
            max_record_bytes: None,
            window_bytes: 1 << 20,
            max_spare_segments: 16,
            flush_delay: Duration::from_millis(10),
            direct_io: false,
            block_executor_to_flush: false,
            file_mode: None,
            promote: false,
            term: None,
            threads: true,
        }
    }

    /// The size of a new log's files: a power of two from 4 KiB to 1 GiB, by default 16 MiB.
    ///
    /// A log that exists keeps the size that it has, with a warning if that is another.
    pub fn segment_bytes(mut self, bytes: u64) -> Self {
        self.segment_bytes = Some(bytes);
        self
    }

    /// The size of the ring of buffers: a power of two from 4 KiB to 2 GiB.
    ///
    /// Writers wait when this much is unwritten, and readers within this distance of the end read
    /// no files. By default it is 16 MiB, or twice [`max_record_bytes`](Self::max_record_bytes)
    /// if that is more.
    pub fn buffer_bytes(mut self, bytes: u64) -> Self {
        self.buffer_bytes = Some(bytes);
        self
    }

    /// The largest record, or unit of records, that may be appended: at most half the buffers.
    ///
    /// By default it is 8 MiB, or half of [`buffer_bytes`](Self::buffer_bytes) if that is less.
    /// Larger records that the log already holds stay readable.
    pub fn max_record_bytes(mut self, bytes: u64) -> Self {
        self.max_record_bytes = Some(bytes);
        self
    }

    /// The most that is written between two syncs: from 4 KiB to 1 GiB, by default 1 MiB.
    ///
    /// After a crash, damage this close to the log's end cannot be told from a torn write.
    pub fn max_unsynced_bytes(mut self, bytes: u64) -> Self {
        self.window_bytes = bytes;
        self
    }

    /// The most files of trimmed segments that are kept to be written again, by default 16. With 0,
    /// a trim deletes them all.
    ///
    /// Reuse halves what is sent to the disk. The log keeps two files, or as many as its previous
    /// trim removed, and deletes them when it closes or the disk runs short.
    pub fn max_spare_segments(mut self, count: usize) -> Self {
        self.max_spare_segments = count;
        self
    }

    /// How long a record that nobody waits for may stay in memory before its flush starts: up to
    /// an hour, by default 10 ms. A record that is waited for is never delayed.
    pub fn flush_delay(mut self, delay: Duration) -> Self {
        self.flush_delay = delay;
        self
    }

    /// Whether to bypass the page cache, which Linux alone offers. The log syncs either way.
    pub fn direct_io(mut self, direct: bool) -> Self {
        self.direct_io = direct;
        self
    }

    /// Whether an async commit or wait may write and sync on the thread that polls it, as a blocking
    /// one does. It is off by default. On a standby, the task that receives the log then flushes it.
    ///
    /// This saves two wake-ups for each flush, which counts when committers are few and the disk is
    /// fast. **It blocks a thread of your executor for as long as the disk takes**, and no timeout
    /// can end that wait.
    pub fn block_executor_to_flush(mut self, block: bool) -> Self {
        self.block_executor_to_flush = block;
        self
    }

    /// The Unix mode of the files that the log creates, such as `0o640` to let its group read them.
    ///
    /// By default a new log is its owner's alone, and the new files of a log that exists get the
    /// mode and the owner of its control file. The directory of a new log gets a mode to match,
    /// unless it holds other files. The umask plays no part.
    pub fn file_mode(mut self, mode: u32) -> Self {
        self.file_mode = Some(mode);
        self
    }

    /// Whether to make a standby's log a primary's, keeping every whole unit that it holds.
    ///
    /// The log must exist. One that is a primary's already opens as usual.
    pub fn promote(mut self, promote: bool) -> Self {
        self.promote = promote;
        self
    }

    /// Promotes the log, whatever its role, and opens `term`.
    #[cfg(feature = "replication")]
    pub(crate) fn promote_to_term(mut self, term: u64) -> Self {
        (self.promote, self.term) = (true, Some(term));
        self
    }

    /// Starts no threads: the caller runs the writer's steps.
    #[cfg(any(all(test, not(commitwait_loom)), commitwait_fuzz))]
    pub(crate) fn without_threads(mut self) -> Self {
        self.threads = false;
        self
    }

    /// Opens the log in `dir` for writing, and creates it and the directory if need be.
    ///
    /// This blocks while it checks the log's tail, clears what a crash left torn, and syncs.
    ///
    /// # Errors
    ///
    /// Among others, [`Error::Locked`] if the log has a writer, [`Error::Damaged`] if synced bytes
    /// near its end are wrong, and [`Error::Invalid`] if it holds shards or a Raft log. None of
    /// these changes the log.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Wal> {
        self.open_in(&Dir::on_disk(dir))
    }

    /// Like [`open`](Self::open), on a thread that it starts for the purpose.
    ///
    /// # Errors
    ///
    /// As there, or no thread can be started.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the log is still opened, and then closed. It is locked until then.
    pub async fn open_async(&self, dir: impl AsRef<Path>) -> Result<Wal> {
        self.open_on_thread(Dir::on_disk(dir), Self::open_in).await
    }

    /// Runs `open`, which blocks, on a new thread.
    pub(crate) async fn open_on_thread<T: Send + 'static>(
        &self,
        dir: Dir,
        open: fn(&Self, &Dir) -> Result<T>,
    ) -> Result<T> {
        let (options, own) = (self.clone(), dir.clone());
        on_new_thread(&dir, move || open(&options, &own)).await
    }

    pub(crate) fn open_in(&self, dir: &Dir) -> Result<Wal> {
        self.open_as(dir, LogKind::Plain)
    }

    /// Opens or creates a log of the kind `wanted`, and refuses any other.
    pub(crate) fn open_as(&self, dir: &Dir, wanted: LogKind) -> Result<Wal> {
        let (settings, lock) = self.lock(dir, !self.promote)?;
        let stored = dir.load_control()?;
        if let Some(control) = &stored {
            kind::require(dir, control, wanted)?;
        }
        let mut control = match stored {
            Some(control) if control.role == Role::Standby && !self.promote => {
                return Err(Error::Standby { dir: dir.path() });
            }
            Some(mut control) => recover(dir, &mut control).map(|()| control)?,
            None => {
                let id = LogId(u128::from(dir.random()?) << 64 | u128::from(dir.random()?));
                self.new_control(dir, id, Role::Primary, FIRST_LSN)?
            }
        };
        let kind = match (control.role, self.term) {
            (Role::Primary, None) => EpochKind::Restart,
            _ => EpochKind::Promotion,
        };
        let (id, start) = (dir.random()?, Lsn::new(control.synced));
        history::begin_epoch(&mut control.epochs, id, start, kind, self.term.unwrap_or(0));
        (control.role, control.confirmed) = (Role::Primary, None);
        control.kind = (wanted != LogKind::OldRaft).then_some(wanted);
        Wal::run(Writer::open(dir, lock, control, settings, false)?)
    }

    /// Checks these options, and then takes the directory's lock.
    pub(super) fn lock(&self, dir: &Dir, create: bool) -> Result<(Settings, Lock)> {
        let settings = self.settings().map_err(|(_, reason)| Error::Invalid(reason))?;
        let lock = dir.lock(create, self.file_mode)?;
        if self.direct_io {
            dir.require_direct_io()?;
        }
        Ok((settings, lock))
    }

    /// The control file of a log that is about to be created in `dir`, which is locked.
    pub(super) fn new_control(
        &self,
        dir: &Dir,
        id: LogId,
        role: Role,
        start: u64,
    ) -> Result<Control> {
        dir.remove_leftovers()?;
        Ok(Control::new(id, role, start, self.new_segment_bytes()))
    }

    fn new_segment_bytes(&self) -> u64 {
        self.segment_bytes.unwrap_or(SEGMENT_BYTES)
    }

    /// Returns the name of a setting that is out of its range, and the reason, if there is one.
    #[cfg(feature = "replication")]
    pub(crate) fn find_invalid(&self) -> Option<(&'static str, String)> {
        self.settings().err()
    }

    fn settings(&self) -> Result<Settings, (&'static str, String)> {
        let segment_bytes = self.new_segment_bytes();
        let max_record_bytes = self.max_record_bytes.unwrap_or_else(|| {
            self.buffer_bytes.map_or(MAX_RECORD_BYTES, |bytes| MAX_RECORD_BYTES.min(bytes / 2))
        });
        let holds_two = 2 * max_record_bytes.min(PAYLOAD_BYTES_MAX);
        let buffer_bytes =
            self.buffer_bytes.unwrap_or(holds_two.next_power_of_two().max(BUFFER_BYTES));

        let require = |holds: bool, setting, rule: &str, found: &dyn std::fmt::Debug| {
            if holds { Ok(()) } else { Err((setting, format!("{setting} {rule}, not {found:?}"))) }
        };
        require(
            segment_bytes.is_power_of_two() && EXTENT_BYTES.contains(&segment_bytes),
            "segment_bytes",
            "must be a power of two from 4 KiB to 1 GiB",
            &segment_bytes,
        )?;
        require(
            buffer_bytes.is_power_of_two()
                && (BLOCK_BYTES..=2 * PAYLOAD_BYTES_MAX).contains(&buffer_bytes),
            "buffer_bytes",
            "must be a power of two from 4 KiB to 2 GiB",
            &buffer_bytes,
        )?;
        require(
            max_record_bytes <= PAYLOAD_BYTES_MAX,
            "max_record_bytes",
            "must be at most 1 GiB",
            &max_record_bytes,
        )?;
        require(
            max_record_bytes <= buffer_bytes / 2,
            "max_record_bytes",
            "must be at most half of buffer_bytes",
            &max_record_bytes,
        )?;
        require(
            EXTENT_BYTES.contains(&self.window_bytes),
            "max_unsynced_bytes",
            "must be from 4 KiB to 1 GiB",
            &self.window_bytes,
        )?;
        require(
            self.flush_delay <= FLUSH_DELAY_MAX,
            "flush_delay",
            "must be at most an hour",
            &self.flush_delay,
        )?;
        let file_mode = self.file_mode.unwrap_or(0o600);
        require(
            file_mode & !0o066 == 0o600,
            "file_mode",
            "must let the owner read and write, and nobody execute",
            &format_args!("{file_mode:04o}"),
        )?;
        let Self { window_bytes, flush_delay, direct_io, threads, .. } = *self;
        Ok(Settings {
            segment_bytes: self.segment_bytes,
            buffer_bytes,
            max_record_bytes,
            window_bytes,
            max_spare_segments: self.max_spare_segments,
            flush_delay,
            direct_io,
            block_executor_to_flush: self.block_executor_to_flush,
            threads,
        })
    }
}

impl Wal {
    /// Opens or creates the log in `dir`, with the default [`Options`]. This blocks.
    ///
    /// # Errors
    ///
    /// As for [`Options::open`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(dir)
    }

    /// The async form of [`open`](Self::open). Errors and cancel safety are as for
    /// [`Options::open_async`].
    pub async fn open_async(dir: impl AsRef<Path>) -> Result<Self> {
        Options::new().open_async(dir).await
    }
}
