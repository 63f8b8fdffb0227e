//! The log's errors, and what each says about the fate of a record.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use super::format::{TAIL_BYTES_MAX, TAIL_FILES_MAX};
use crate::{Lsn, WaitError};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to open, read, trim or close a log.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a file operation.
    #[error("cannot {action} {}: {error}; {}", path.display(), advice(error))]
    #[non_exhaustive]
    Io {
        /// What was being done, such as `sync`.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        error: Arc<io::Error>,
    },
    /// The directory holds no log.
    #[error("there is no log in {}; check the path", dir.display())]
    #[non_exhaustive]
    NotFound {
        /// The directory.
        dir: PathBuf,
    },
    /// Another writer has the directory open.
    #[error("the log in {} is open in another writer; stop that one first", dir.display())]
    #[non_exhaustive]
    Locked {
        /// The directory.
        dir: PathBuf,
    },
    /// The log belongs to a standby, and was opened for writing without
    /// [`promote`](super::Options::promote).
    #[error(
        "the log in {} belongs to a standby; promote it to write to it, once its primary is stopped",
        dir.display()
    )]
    #[non_exhaustive]
    Standby {
        /// The directory.
        dir: PathBuf,
    },
    /// A later release wrote the log.
    #[error(
        "{} has format version {found}, and this release reads up to version {supported}; \
         upgrade commitwait",
        path.display()
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The file that names the version.
        path: PathBuf,
        /// Its version.
        found: u32,
        /// The newest version that this release reads.
        supported: u32,
    },
    /// The file system, or the operating system, has no direct I/O.
    #[error(
        "the file system of {} refuses direct I/O; turn direct I/O off, or move the log",
        dir.display()
    )]
    #[non_exhaustive]
    DirectIoRefused {
        /// The directory.
        dir: PathBuf,
    },
    /// Bytes that had been synced are no longer what was written. Nothing was changed.
    #[error("{0}; {advice}", advice = .0.advice())]
    Damaged(Damage),
    /// The position lies in the part of the log that was trimmed.
    #[error("position {lsn} has been trimmed; the log now starts at {start}")]
    #[non_exhaustive]
    Trimmed {
        /// The position asked for.
        lsn: Lsn,
        /// The first position that can be read.
        start: Lsn,
    },
    /// A shard has no record at the index that was to be read.
    #[error(transparent)]
    Index(#[from] IndexError),
    /// The log was rewound, or another took its place, while a [`View`](super::View) had it open.
    #[error("the log in {} was rewound or replaced while it was read; open it again", dir.display())]
    #[non_exhaustive]
    Replaced {
        /// The directory.
        dir: PathBuf,
    },
    /// The log must move bytes to a tail file, and the directory holds as many as it may. Nothing
    /// was changed.
    #[error(
        "{} has reached the limit of {TAIL_FILES_MAX} tail files or {} GiB in them, and the log \
         needs another; move the *.tail files elsewhere, or delete those that you do not need",
        dir.display(),
        TAIL_BYTES_MAX >> 30
    )]
    #[non_exhaustive]
    TooManyTails {
        /// The directory.
        dir: PathBuf,
    },
    /// There is no memory for the log's buffers, or for a record that is being read or received.
    #[error(
        "cannot allocate {bytes} bytes for records; let the process have more memory, or write the \
         log with a lower max_record_bytes and buffer_bytes"
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the allocation that failed.
        bytes: u64,
    },
    /// An option or an argument cannot be used. The text says which, and why.
    #[error("{0}")]
    Invalid(String),
    /// The log has been closed.
    #[error("the log is closed")]
    Closed,
    /// A panic interrupted the log's own work.
    #[error("a panic interrupted the log; reopen it to recover")]
    Panicked,
}

impl Error {
    /// Returns the kind of the operating system's error, if that is what this is.
    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { error, .. } => Some(error.kind()),
            _ => None,
        }
    }

    /// Returns what has stopped a log, given the cause with which its watermarks are closed.
    pub(crate) fn of_cause(cause: &(dyn std::error::Error + Send + Sync + 'static)) -> Self {
        cause.downcast_ref().cloned().unwrap_or(Self::Closed)
    }

    /// Returns what has stopped a log, given the error of a wait on it.
    pub(crate) fn of_wait(error: &WaitError) -> Self {
        let cause = std::error::Error::source(error);
        cause.and_then(|cause| cause.downcast_ref()).cloned().unwrap_or(Self::Closed)
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}

fn advice(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        StorageFull | QuotaExceeded => "trim the log or free other space, and open the log again",
        PermissionDenied | ReadOnlyFilesystem => {
            "check the permissions, and how the disk is mounted"
        }
        NotFound | NotADirectory | IsADirectory | AlreadyExists => "check the path",
        _ => "check the disk and the system's limits, and open the log again",
    }
}

/// Where a log is damaged, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// The offset in that file at which the bad record or structure begins.
    pub offset: u64,
    /// The position of the bad record, if the file is a segment.
    pub lsn: Option<Lsn>,
    /// What is wrong, in words.
    pub reason: &'static str,
}

impl Damage {
    fn advice(&self) -> String {
        if self.path.extension().is_some_and(|extension| extension == "meta") {
            return "it holds no records: restore it, or remove it and set again what it held"
                .into();
        }
        let restore = "restore the log from a replica or a backup";
        match self.path.parent().filter(|_| self.lsn.is_some()) {
            Some(dir) => format!(
                "{restore}; or if this is a copy of a log that was running, run: commitwait salvage {}",
                dir.display()
            ),
            None => restore.into(),
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged at offset {}", self.path.display(), self.offset)?;
        if let Some(lsn) = self.lsn {
            write!(f, " (position {lsn})")?;
        }
        write!(f, ": {}", self.reason)
    }
}

/// An index that a [`Shard`](super::Shard) cannot read, or cannot be changed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct IndexError {
    /// The shard's id.
    pub shard: u64,
    /// The index that was given.
    pub index: u64,
    /// The shard's [first index](super::Shard::first_index) at the time.
    pub first: u64,
    /// The shard's [last index](super::Shard::last_index) at the time.
    pub last: u64,
}

impl fmt::Display for IndexError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shard, index, first, last } = *self;
        if index == u64::MAX && last == u64::MAX {
            return write!(f, "shard {shard} has used the greatest index, 2^64 - 1");
        }
        write!(f, "index {index} is out of range for shard {shard}, ")?;
        if first > last {
            write!(f, "which has no records, and whose next index is {first}")
        } else {
            write!(f, "which has the records {first} to {last}")
        }
    }
}

/// An append that was refused: none of its bytes entered the log.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    /// The record, or the unit of records, is over
    /// [`max_record_bytes`](super::Options::max_record_bytes).
    #[error(
        "an append of {bytes} bytes is over the limit of {limit}; split it, or raise the limit"
    )]
    #[non_exhaustive]
    TooLarge {
        /// Its size. For a unit, this includes the framing between its records.
        bytes: u64,
        /// The limit.
        limit: u64,
    },
    /// A shard's value is over 64 KiB, or over the limit on a record.
    #[error("a value of {bytes} bytes is over the limit of {limit}; keep it in records instead")]
    #[non_exhaustive]
    ValueTooLarge {
        /// Its size.
        bytes: u64,
        /// The limit.
        limit: u64,
    },
    /// A change to a shard names an index that is out of its range.
    #[error(transparent)]
    Index(#[from] IndexError),
    /// The log has been closed.
    #[error("the log is closed, and takes no more records")]
    Closed,
    /// The log is a standby's, and takes records from its primary alone.
    #[error("this log is a standby's; append to its primary")]
    Standby,
    /// The log stopped after a failure. Close and reopen it to recover.
    #[error("the log takes no more records until it is reopened: {0}")]
    Failed(#[source] Error),
}

/// The error of a commit that was refused, or whose outcome is unknown.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CommitError {
    /// The record is not in the log, and never will be.
    #[error(transparent)]
    Refused(#[from] AppendError),
    /// The record was appended, and may or may not be there after a reopen.
    #[error(transparent)]
    Unknown(#[from] WaitError),
}
