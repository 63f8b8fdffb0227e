//! Keeps a log of one kind from being changed as another.
//!
//! Any record of a log of shards may be a shard's only copy, and a record that is not a shard's keeps
//! them all from opening. So whatever changes a log says which [`LogKind`] it expects, and is refused
//! before it has changed anything. Readers take every kind.
//!
//! The control file has the kind, since a user's record may hold any bytes. Only where it lacks one,
//! as in formats 1 and 2, do the first records decide.

use std::ops::Range;

use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, LogKind};
use super::format::record::{ALIGN, HEADER_BYTES};
use super::format::{FIRST_LSN, OLD_RAFT_PREFIX, shard};
use super::scan::Scanner;

const RECORDS_SAMPLED: usize = 16;
/// How much of each record is looked at. It reaches the first field of any old Raft record's value.
const BYTES_SAMPLED: usize = 32;
/// The first fields of openraft's entry, and of its vote and log id, in MessagePack.
const RAFT_FIELDS: [&[u8]; 2] = [b"\xA6log_id", b"\xA9leader_id"];

/// What some records in a row look like.
struct Sample {
    kind: LogKind,
    /// Whether a user's records could look so by chance. Theirs may well begin with the three bytes
    /// of an old Raft record, and one with the user's own types may have no more to show.
    may_be_plain: bool,
    /// The end of what was looked at.
    end: u64,
}

impl Sample {
    /// Looks at the first of `records`. It does not check their payloads.
    fn take(scanner: &mut Scanner<'_>, control: &Control, records: Range<u64>) -> Result<Self> {
        let mut sample = Sample { kind: LogKind::Plain, may_be_plain: true, end: records.start };
        for nth in 0..RECORDS_SAMPLED {
            let lsn = sample.end;
            let bytes = scanner.read(lsn..lsn + (HEADER_BYTES + BYTES_SAMPLED) as u64)?;
            let Some(header) = control.framing().decode(lsn, bytes).filter(|_| lsn < records.end)
            else {
                sample.end = records.end.min(lsn + HEADER_BYTES as u64);
                break;
            };
            sample.end += header.framed_bytes();
            let payload = &bytes[HEADER_BYTES..][..BYTES_SAMPLED.min(header.len as usize)];
            let kind = match payload.strip_prefix(&OLD_RAFT_PREFIX) {
                Some([1..=7, ..]) => LogKind::OldRaft,
                _ if shard::Record::has_magic(payload) => LogKind::Shards,
                _ => return Ok(Sample { kind: LogKind::Plain, may_be_plain: true, ..sample }),
            };
            let has_field = |field: &&[u8]| payload.windows(field.len()).any(|it| it == *field);
            sample.may_be_plain &= kind == LogKind::OldRaft && !RAFT_FIELDS.iter().any(has_field);
            // An interrupted migration leaves a shard's records after the old ones.
            if nth == 0 {
                sample.kind = kind;
            }
        }
        Ok(sample)
    }
}

/// Returns the log's records, or `None` if it was never written.
fn find_records(scanner: &mut Scanner<'_>, control: &Control) -> Result<Option<Range<u64>>> {
    let end = scanner.run_to_end(control.synced)?.end;
    Ok((end != FIRST_LSN).then_some(control.start..end))
}

/// Returns the kind of the log in `dir`, or `None` if it has no stored kind and was never written.
/// One that is trimmed to its end is plain, since the other kinds never trim their last record.
pub(super) fn find(dir: &Dir, control: &Control) -> Result<Option<LogKind>> {
    if control.kind.is_some() {
        return Ok(control.kind);
    }
    let mut scanner = Scanner::new(dir, control);
    let Some(records) = find_records(&mut scanner, control)? else { return Ok(None) };
    Ok(Some(Sample::take(&mut scanner, control, records)?.kind))
}

/// Returns the kind of a log that has none stored. That is `wanted` if its records allow it.
fn guess(dir: &Dir, control: &Control, wanted: LogKind) -> Result<LogKind> {
    let mut scanner = Scanner::new(dir, control);
    let Some(records) = find_records(&mut scanner, control)? else { return Ok(wanted) };
    let first = Sample::take(&mut scanner, control, records.clone())?;
    if !first.may_be_plain {
        return Ok(first.kind);
    }
    // A damaged record begins like no kind. A plain log still opens, so the last unit decides.
    if let Some(flaw) = scanner.run(records.start, first.end)?.flaw {
        let last = scanner.unit_start(records.end - ALIGN)?..records.end;
        if wanted != LogKind::Plain || !Sample::take(&mut scanner, control, last)?.may_be_plain {
            return Err(Error::Damaged(scanner.describe(flaw)?));
        }
    }
    Ok(if wanted == LogKind::Plain { wanted } else { first.kind })
}

/// Fails unless the log in `dir`, which the caller has locked, may be changed as one of `wanted`.
pub(super) fn require(dir: &Dir, control: &Control, wanted: LogKind) -> Result<()> {
    let (what, advice) = match control.kind.map_or_else(|| guess(dir, control, wanted), Ok)? {
        found if found == wanted => return Ok(()),
        LogKind::Plain => ("a plain log", "open it as a Wal or a node"),
        LogKind::Shards => ("a log of shards", "change it only through Shards or a LogStore"),
        LogKind::OldRaft => ("a Raft log of the first format", "migrate it with LogStore::open"),
    };
    Err(Error::Invalid(format!(
        "{} holds {what}; check the path, or {advice}",
        dir.path().display()
    )))
}

impl Dir {
    /// Returns the kind of the log here, if there is one and it has a kind. This takes no lock.
    #[cfg(feature = "openraft-0_10")]
    pub(crate) fn kind(&self) -> Result<Option<LogKind>> {
        self.load_control()?.map_or(Ok(None), |control| find(self, &control))
    }

    /// Reads the control file of a log that must exist, and that is to be changed as one of `kind`.
    pub(super) fn require_control_of(&self, kind: LogKind) -> Result<Control> {
        let control = self.require_control()?;
        require(self, &control, kind).map(|()| control)
    }
}
