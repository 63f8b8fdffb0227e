//! The interface between the log and the operating system: one flat directory, and random numbers.

mod disk;
#[cfg(any(all(test, not(commitwait_loom)), commitwait_fuzz))]
#[cfg_attr(commitwait_fuzz, allow(dead_code, reason = "the harnesses use a part"))]
pub(crate) mod memory;

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::{fmt, io};

pub(crate) use self::disk::{Disk, is_unsyncable, refuses_direct_io};
use super::format::BLOCK_BYTES;

/// A directory. A new name, a rename or a removal may be lost until [`sync`](Self::sync).
pub(crate) trait Storage: fmt::Debug + Send + Sync {
    /// Returns where the directory is, for messages.
    fn path(&self) -> &Path;

    /// Durably creates the directory, unless it exists.
    fn create(&self, file_mode: Option<u32>) -> io::Result<()>;

    /// Takes the writer's lock, or returns `None` if it is held. Files that are created under the
    /// lock get `file_mode`, if one is given.
    fn try_lock(&self, file_mode: Option<u32>) -> io::Result<Option<Lock>>;

    /// Returns how many more bytes the volume will take, if that can be known.
    fn free_bytes(&self) -> Option<u64>;

    /// Returns whether files here can be opened for direct I/O. The caller holds the lock.
    fn supports_direct_io(&self) -> io::Result<bool>;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens a file. With `direct`, reads see the disk and not the page cache, and writes must be
    /// whole blocks from a [`Blocks`].
    fn open(&self, name: &str, access: Access, direct: bool) -> io::Result<Box<dyn File>>;

    /// Renames a file, atomically replacing any at `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;

    fn random(&self) -> io::Result<u64>;
}

/// An open file. Until [`sync`](Self::sync), a power cut leaves each sector old or new.
pub(crate) trait File: fmt::Debug + Send + Sync {
    /// Fills `buf`, unless the file ends first, and returns the count.
    fn read_at(&mut self, offset: u64, buf: &mut [u8]) -> io::Result<usize>;

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Its size. A file that is open for writing counts as empty once its name is not its own.
    fn size(&self) -> io::Result<u64>;

    /// Returns `true` if there is still a file of the name by which this one was opened.
    fn is_name_in_use(&self) -> io::Result<bool>;

    /// Returns what tells this file from every copy of it. A rename does not change that.
    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    fn stamp(&self) -> io::Result<Stamp>;

    fn set_size(&mut self, size: u64) -> io::Result<()>;

    /// Makes the contents and the size durable. After a failure, the unsynced bytes may stay
    /// readable and yet never reach the disk, whatever later syncs report.
    fn sync(&mut self) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Read and write a file that exists.
    Write,
    /// Read and write a file that starts empty.
    Create,
    /// Read and write a file that exists, as if it had just been created with these contents. A
    /// file that another name leads to, as a backup's may, counts as missing.
    Reuse,
}

/// A file's inode number and its birth time in nanoseconds, each plus that of its directory. Each is
/// 0 where the system has none.
pub(crate) type Stamp = [u64; 2];

/// Keeps other writers out until it is dropped.
pub(crate) type Lock = Box<dyn fmt::Debug + Send + Sync>;

/// Zeroed bytes at an address that direct I/O accepts.
pub(crate) struct Blocks {
    bytes: Vec<u8>,
    skip: usize,
}

impl Blocks {
    pub(crate) fn new(len: usize) -> Self {
        let mut bytes = vec![0; len + BLOCK_BYTES as usize];
        let skip = bytes.as_ptr().addr().wrapping_neg() % BLOCK_BYTES as usize;
        bytes.truncate(skip + len);
        Self { bytes, skip }
    }
}

impl Deref for Blocks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.skip..]
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.skip..]
    }
}

impl fmt::Debug for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blocks({} bytes)", self.len())
    }
}
