//! Reads a log without opening it for writing.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, State};
use super::history::LogId;
use super::mark::Mark;
use super::read::{ByteReader, RecordReader, Source};
use super::scan::{Scanner, Verdict};
use super::segments::Segments;
use crate::Lsn;

/// A log, open for reading only. It takes no lock, and its writer may be running elsewhere.
///
/// It shows whole units that are on disk, and of a standby's log only what the primary has
/// confirmed. Its readers see new records after a [`refresh_blocking`](Self::refresh_blocking).
///
/// ```
/// use commitwait::wal::{View, Wal};
///
/// # let dir = tempfile::tempdir()?;
/// let wal = Wal::open(&dir)?;
/// let mut view = View::open(&dir)?;
/// let mut reader = view.read_records(view.start())?;
///
/// wal.commit_blocking("news")?;
/// view.refresh_blocking()?;
/// assert_eq!(reader.read_blocking()?.unwrap().data(), b"news");
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct View {
    source: Arc<Source>,
    end: Mark,
    id: LogId,
    rewinds: u64,
    /// Whether the files can be read past the page cache.
    can_read_direct: bool,
}

impl View {
    /// Opens the log in `dir`, and finds its end. This blocks.
    ///
    /// # Errors
    ///
    /// There is no log, or its control file cannot be read. Damage to records is reported by the
    /// reader that gets to it.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(&Dir::on_disk(dir))
    }

    pub(crate) fn open_in(dir: &Dir) -> Result<Self> {
        let control = dir.require_control()?;
        let end = Mark::new(control.start);
        let segments = Segments::buffered(dir, control.segment_bytes);
        let source = Arc::new(Source::new(&control, segments, None, &end, &end));
        let (id, rewinds, can_read_direct) = (control.id, control.rewinds, dir.can_read_direct()?);
        let view = Self { source, end, id, rewinds, can_read_direct };
        view.find_end(true)?;
        Ok(view)
    }

    /// Looks for new records, and returns the new [`end`](Self::end).
    ///
    /// # Errors
    ///
    /// A file cannot be read, or the log was rewound or replaced since this view was opened.
    pub fn refresh_blocking(&mut self) -> Result<Lsn> {
        self.find_end(false)?;
        Ok(self.end())
    }

    /// Returns the log's identity.
    pub fn id(&self) -> LogId {
        self.id
    }

    /// Returns the position of the first record, when last seen.
    pub fn start(&self) -> Lsn {
        Lsn::new(self.source.start())
    }

    /// Returns the end of what this view's readers can read.
    pub fn end(&self) -> Lsn {
        self.end.watermark().get()
    }

    /// As [`Wal::read_records`](super::Wal::read_records).
    pub fn read_records(&self, from: impl Into<Lsn>) -> Result<RecordReader> {
        self.read_bytes(from).map(RecordReader::new)
    }

    /// As [`Wal::read_bytes`](super::Wal::read_bytes).
    pub fn read_bytes(&self, from: impl Into<Lsn>) -> Result<ByteReader> {
        ByteReader::new(&self.source, from.into())
    }

    /// Finds the log's end. With `judge`, it also looks beyond the end for signs that damage, not a
    /// tear, lies there.
    fn find_end(&self, judge: bool) -> Result<()> {
        let mut before = self.load_control()?;
        loop {
            let from = before.synced.max(self.end.get());
            let limit =
                if before.state == State::Cutting { from } else { before.visible(u64::MAX) };
            // After a failed sync, Linux keeps the lost bytes in its cache, and tells no descriptor
            // that is opened once the writer has been told. Only the disk itself shows the loss.
            let disk = Segments { direct: self.can_read_direct, ..self.source.segments.clone() };
            let run = Scanner::over(disk, &before).run(from, limit)?;
            let mut scanner = Scanner::new(&self.source.segments.dir, &before);
            // The writer may not have synced these records yet, or may have died first.
            scanner.sync(from..run.end)?;
            let end = match run.flaw.filter(|_| judge).map(|_| scanner.judge(&run)).transpose()? {
                Some(Verdict::Damaged(flaw)) => flaw.end,
                _ => run.end,
            };

            // Meanwhile the writer may have cut or trimmed these bytes, or begun to take bytes that
            // its primary has not flushed.
            let after = self.load_control()?;
            if after.cuts == before.cuts && after.start <= from {
                self.source.learn(&after);
                self.end.advance(after.visible(before.visible(end)));
                return Ok(());
            }
            before = after;
        }
    }

    fn load_control(&self) -> Result<Control> {
        let dir = &self.source.segments.dir;
        let control = dir.reload_control()?;
        if (control.id, control.rewinds) != (self.id, self.rewinds) {
            return Err(Error::Replaced { dir: dir.path() });
        }
        Ok(control)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("start", &self.start()).field("end", &self.end()).finish()
    }
}
