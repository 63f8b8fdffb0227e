//! Tail files: bytes that a log gives up are saved in one first, and only a person deletes it.

use std::ops::Range;
use std::path::PathBuf;

use crc32c::crc32c_append;

use super::dir::Dir;
use super::error::{Error, Result};
use super::format::{TAIL_BYTES_MAX, TAIL_FILES_MAX};
use super::scan::{CHUNK_BYTES, Scanner};
use super::segments::Segments;
use super::storage::Access;

const EXTENSION: &str = ".tail";
const REWOUND: &str = "rewound-";

/// A saved tail has zeros in place of missing files, so one stray file far ahead could make it
/// vast.
const MISSING_FILES_MAX: u64 = 64;

/// Why a log gives up its tail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// Recovery found bytes that belong to no whole unit.
    Torn,
    /// A standby was sent records early, and its primary restarted without them.
    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    Unconfirmed,
    /// A later term has left the records behind.
    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    Abandoned,
    /// The operator asked for it.
    Rewind,
    /// A standby is too far behind its server, and starts its log again.
    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    Skipped,
}

/// Durably copies `range` of the stream to a new tail file. `cuts` is how often the log was cut.
pub(super) fn save(
    scanner: &mut Scanner<'_>,
    range: Range<u64>,
    reason: Reason,
    cuts: u64,
) -> Result<PathBuf> {
    let segments = scanner.segments.clone();
    let (dir, start) = (&segments.dir, range.start);
    check_gaps(&segments, range.clone())?;
    let pieces = || segments.pieces(range.clone(), CHUNK_BYTES);

    let name = if reason == Reason::Rewind {
        // The count can repeat if the control file was restored from a copy.
        let taken = dir.list()?;
        let names = (cuts + 1..).map(|count| format!("{REWOUND}{count}-{start:016X}{EXTENSION}"));
        names.into_iter().find(|name| !taken.contains(name)).unwrap_or_default()
    } else {
        // With the checksum in the name, a recovery that is tried again and again saves one copy.
        let mut crc = 0;
        for piece in pieces() {
            crc = crc32c_append(crc, scanner.read(piece)?);
        }
        let kind = match reason {
            Reason::Unconfirmed => "unconfirmed",
            Reason::Abandoned => "abandoned",
            Reason::Skipped => "skipped",
            _ => "torn",
        };
        let name = format!("{kind}-{start:016X}-{crc:08X}{EXTENSION}");
        check_limits(dir, &name, range.end - start)?;
        name
    };
    dir.replace(&name, |file| {
        pieces().try_for_each(|piece| file.write_at(piece.start - start, scanner.read(piece)?))
    })?;
    Ok(dir.path().join(name))
}

/// Returns the names of the tail files that the log has made by itself, in order.
pub(crate) fn list_automatic(dir: &Dir) -> Result<Vec<String>> {
    let mut names = dir.list()?;
    names.retain(|name| name.ends_with(EXTENSION) && !name.starts_with(REWOUND));
    names.sort();
    Ok(names)
}

/// Fails if another tail file would pass the limits. The first tail is saved whatever its size, or
/// nothing could be deleted to make room for it.
fn check_limits(dir: &Dir, name: &str, mut bytes: u64) -> Result<()> {
    let mut others = list_automatic(dir)?;
    others.retain(|other| other != name);
    for other in &others {
        let size = dir.open(other, Access::Read, false)?.map_or(Ok(0), |file| file.size())?;
        bytes = bytes.saturating_add(size);
    }
    if others.is_empty() || (others.len() < TAIL_FILES_MAX && bytes <= TAIL_BYTES_MAX) {
        return Ok(());
    }
    Err(Error::TooManyTails { dir: dir.path() })
}

fn check_gaps(segments: &Segments, tail: Range<u64>) -> Result<()> {
    let bases = segments.base(tail.start)..tail.end;
    let held = segments.list()?.into_iter().filter(|base| bases.contains(base)).count() as u64;
    let missing = (bases.end - bases.start).div_ceil(segments.bytes) - held;
    if missing > MISSING_FILES_MAX {
        return Err(Error::Invalid(format!(
            "cannot save the log's tail: {missing} files are missing on the way to {}, and the \
             limit is {MISSING_FILES_MAX}; move the files beyond the gap out of the directory",
            segments.path(tail.end - 1).display()
        )));
    }
    Ok(())
}
