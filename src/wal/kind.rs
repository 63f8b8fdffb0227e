//! Keeps a log of one kind from being changed as another.
//!
//! Any record of a log of shards may be a shard's only copy, and a record that is not a shard's keeps
//! them all from opening. So whatever changes a log says which [`LogKind`] it expects, and is refused
//! before it has changed anything. Readers take every kind.
//!
//! The control file has the kind, since a user's record may hold any bytes. Only where it lacks one,
//! as in formats 1 and 2, do the first records decide.

use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, LogKind};
use super::format::record::{ALIGN, HEADER_BYTES};
use super::format::{FIRST_LSN, OLD_RAFT_PREFIX, shard};
use super::scan::{CHUNK_BYTES, Scanner};

/// One record of a user's may begin like ours by chance, but this many in a row do not.
const RECORDS_SAMPLED: usize = 16;

/// Returns the kind of the log in `dir`, or `None` if it has no stored kind and was never written.
pub(super) fn find(dir: &Dir, control: &Control) -> Result<Option<LogKind>> {
    if control.kind.is_some() {
        return Ok(control.kind);
    }
    let mut scanner = Scanner::new(dir, control);
    let (mut lsn, end) = (control.start, scanner.run_to_end(control.synced)?.end);
    // The other kinds never trim their last record.
    let mut kind = (end != FIRST_LSN).then_some(LogKind::Plain);
    for nth in 0..RECORDS_SAMPLED {
        let bytes = scanner.read(lsn..lsn + HEADER_BYTES as u64 + ALIGN)?;
        let Some(header) = control.framing().decode(lsn, bytes).filter(|_| lsn < end) else {
            break;
        };
        let payload = &bytes[HEADER_BYTES..][..header.len.min(ALIGN as u32) as usize];
        let found = match payload.strip_prefix(&OLD_RAFT_PREFIX) {
            Some([1..=7, ..]) => LogKind::OldRaft,
            _ if shard::Record::has_magic(payload) => LogKind::Shards,
            _ => return Ok(Some(LogKind::Plain)),
        };
        // An interrupted migration leaves a shard's records after the old ones.
        if nth == 0 {
            kind = Some(found);
        }
        lsn += header.framed_bytes();
    }
    Ok(kind)
}

/// Fails unless the log in `dir`, which the caller has locked, may be changed as one of `wanted`.
pub(super) fn require(dir: &Dir, control: &Control, wanted: LogKind) -> Result<()> {
    let (what, advice) = match find(dir, control)? {
        None => return Ok(()),
        Some(found) if found == wanted => return Ok(()),
        Some(LogKind::Plain) => {
            // A first record that is damaged begins like no kind.
            if control.kind.is_none() {
                let mut scanner = Scanner::new(dir, control);
                let run =
                    scanner.run(control.start, control.synced.min(control.start + CHUNK_BYTES))?;
                if let Some(flaw) = run.flaw {
                    return Err(Error::Damaged(scanner.describe(flaw)?));
                }
            }
            ("a plain log", "open it as a Wal or a node")
        }
        Some(LogKind::Shards) => ("a log of shards", "change it only through Shards or a LogStore"),
        Some(LogKind::OldRaft) => {
            ("a Raft log of the first format", "migrate it with LogStore::open")
        }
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
