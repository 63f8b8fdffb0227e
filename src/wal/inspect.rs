//! A full check of a log's files.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dir::Dir;
use super::error::{Damage, Error, Result};
use super::format::control::{Control, LogKind, State};
use super::format::record::ALIGN;
use super::history::{Epoch, LogId, Role};
use super::index::{Index, Location, replay};
use super::kind;
use super::mark::Mark;
use super::read::{ByteReader, RecordReader, Source};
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
    /// If this is a log of [`Shards`](super::Shards) with no damage, its shards, in the order of
    /// their ids.
    pub shards: Vec<ShardReport>,
    /// Why the shards cannot be read, if the log has some and they cannot, though it has no damage.
    pub shards_error: Option<Error>,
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

/// One shard of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardReport {
    /// The shard's id.
    pub id: u64,
    /// Its [first index](super::Shard::first_index).
    pub first_index: u64,
    /// Its [last index](super::Shard::last_index).
    pub last_index: u64,
    /// How many records it has.
    pub records: u64,
    /// The size of its value, if it has one.
    pub value_bytes: Option<u64>,
    /// How much of the log its records, its value and its start take.
    pub live_bytes: u64,
    /// The position of the oldest of those. The log is not trimmed past it until it is moved.
    pub oldest: Lsn,
    /// How much of the log lies from there to the end, and so is held back by this shard.
    pub held_bytes: u64,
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
            return add_shards(dir, report);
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
        shards: Vec::new(),
        shards_error: None,
    })
}

fn add_shards(dir: &Dir, mut report: Report) -> Result<Report> {
    let mut control = dir.require_control()?;
    while report.damage.is_empty() {
        let listed = list_shards(dir, &control);
        let start = std::mem::replace(&mut control, dir.require_control()?).start;
        match listed {
            Ok(shards) if !shards.is_empty() => report.shards = shards,
            // A trim may have overtaken the replay, or the look at the first records.
            _ if control.start != start => continue,
            Ok(_) => {}
            Err(error @ Error::Io { .. }) => return Err(error),
            Err(error) => report.shards_error = Some(error),
        }
        break;
    }
    Ok(report)
}

/// Replays the log, if it is one of shards.
fn list_shards(dir: &Dir, control: &Control) -> Result<Vec<ShardReport>> {
    if kind::find(dir, control)? != Some(LogKind::Shards) {
        return Ok(Vec::new());
    }
    let mut scanner = Scanner::new(dir, control);
    let end = scanner.run_to_end(control.synced)?.end;
    let limit = Mark::new(end);
    let source = Arc::new(Source::new(control, scanner.segments.clone(), None, &limit, &limit));
    let reader = RecordReader::new(ByteReader::new(&source, Lsn::ZERO)?);
    let report = |(id, index): (u64, Index)| {
        let bounds = index.bounds();
        let oldest = index.live().map(|location| location.start).min().unwrap_or(end);
        ShardReport {
            id,
            first_index: bounds.first(),
            last_index: bounds.last,
            records: bounds.last - bounds.trimmed,
            value_bytes: index.value.as_ref().map(|value| value.len() as u64),
            live_bytes: index.live().map(Location::framed_bytes).sum(),
            oldest: oldest.into(),
            held_bytes: end - oldest,
        }
    };
    Ok(replay(dir, reader)?.shards.into_iter().map(report).collect())
}
