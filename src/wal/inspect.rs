//! A full check of a log's files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::dir::Dir;
use super::error::{Damage, Result};
use super::format::control::{Control, State};
use super::format::record::ALIGN;
use super::history::{Epoch, LogId, Role};
use super::scan::{Scanner, Verdict};
use super::storage::Access;
use crate::Lsn;

/// The check stops after finding this many damaged places.
const DAMAGE_MAX: usize = 100;

/// What [`inspect`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The log's identity.
    pub id: LogId,
    /// The version of its format.
    pub format_version: u32,
    /// Whether the log is a primary's or a standby's.
    pub role: Role,
    /// Whether its last writer closed it. If not, that one is running or has crashed.
    pub closed: bool,
    /// The epochs that it remembers, oldest first.
    pub epochs: Vec<Epoch>,
    /// The size of its files.
    pub segment_bytes: u64,
    /// The most that its writer leaves unsynced.
    pub max_unsynced_bytes: u64,
    /// The position of its first record.
    pub start: Lsn,
    /// The position that its control file knows to be synced.
    pub synced: Lsn,
    /// Its durable end: where the last whole unit ends, and where a writer would go on.
    pub end: Lsn,
    /// On a standby that holds bytes which its primary may not have flushed, where those begin.
    pub confirmed: Option<Lsn>,
    /// How many records have good checksums.
    pub records: u64,
    /// Its files, in order.
    pub segments: Vec<Segment>,
    /// Bytes after the end that belong to no whole unit: a write that a crash tore, or one under
    /// way. The next writer clears them.
    pub torn_tail: Option<Range<Lsn>>,
    /// The damaged places, in order, up to 100.
    pub damage: Vec<Damage>,
    /// Whether the check reached the log's end. If it stopped at the limit on damaged places,
    /// [`records`](Self::records) and [`end`](Self::end) are lower bounds.
    pub complete: bool,
}

impl Report {
    /// Returns the latest epoch that the log has reached. A standby that is behind may know of
    /// later ones, which must not count when choosing one to promote.
    pub fn epoch(&self) -> Option<&Epoch> {
        super::history::reached(&self.epochs, self.end)
    }
}

/// One file of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The file.
    pub path: PathBuf,
    /// The position of its first byte.
    pub start: Lsn,
    /// Its size. A file that has been reused is a little larger than a segment.
    pub bytes: u64,
}

/// Reads the whole log in `dir`, and checks every checksum. This blocks.
///
/// It changes nothing, and works beside a running writer.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let wal = commitwait::wal::Wal::open(&dir)?;
/// let record = wal.commit_blocking("hello")?;
///
/// let report = commitwait::wal::inspect(&dir)?;
/// assert_eq!((report.records, report.end), (1, record.end));
/// assert!(report.damage.is_empty());
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// There is no log, or a file cannot be read. Damaged records are in the report, not an error.
pub fn inspect(dir: impl AsRef<Path>) -> Result<Report> {
    inspect_in(&Dir::on_disk(dir))
}

pub(crate) fn inspect_in(dir: &Dir) -> Result<Report> {
    let mut control = dir.require_control()?;
    loop {
        let report = examine(dir, &control)?;
        // What looks like damage may be a trim or a cut that overtook the scan.
        let now = dir.reload_control()?;
        let first_damage = report.damage.first().and_then(|damage| damage.lsn);
        if first_damage.is_none_or(|lsn| lsn.get() >= now.start && now.cuts == control.cuts) {
            return Ok(report);
        }
        control = now;
    }
}

fn examine(dir: &Dir, control: &Control) -> Result<Report> {
    let mut scanner = Scanner::new(dir, control);
    let (mut records, mut damage, mut torn_tail) = (0, Vec::new(), None);
    let mut from = control.start;
    let (end, complete) = loop {
        let run = scanner.run_to_end(from)?;
        records += run.records;
        let flaw = match scanner.judge(&run)? {
            Verdict::Damaged(flaw) => flaw,
            Verdict::End { tail_end } => {
                torn_tail = (tail_end > run.end).then(|| Lsn::new(run.end)..Lsn::new(tail_end));
                break (run.end, true);
            }
        };
        damage.push(scanner.describe(flaw)?);
        let next = flaw.lsn + ALIGN;
        match scanner.scan_remainder(next, next)?.header {
            Some(header) if damage.len() < DAMAGE_MAX => from = header,
            more => break (run.end.max(control.synced), more.is_none()),
        }
    };
    scanner.sync(control.synced..end)?;

    let mut segments = Vec::new();
    for base in scanner.segments.list()? {
        if let Some(file) = scanner.segments.open(base, Access::Read)? {
            let path = scanner.segments.path(base);
            segments.push(Segment { path, start: Lsn::new(base), bytes: file.size()? });
        }
    }
    Ok(Report {
        id: control.id,
        format_version: dir.format_version()?,
        role: control.role,
        closed: control.state == State::Closed,
        epochs: control.epochs.clone(),
        segment_bytes: control.segment_bytes,
        max_unsynced_bytes: control.window_bytes,
        start: Lsn::new(control.start),
        synced: Lsn::new(control.synced),
        end: Lsn::new(end),
        confirmed: control.confirmed.filter(|&lsn| lsn < end).map(Lsn::new),
        records,
        segments,
        torn_tail,
        damage,
        complete,
    })
}
