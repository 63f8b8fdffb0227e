//! Tells whether a path still leads to a file that is open, and whether another path leads there.

use std::path::Path;
use std::{fs, io};

/// A device and an inode. Outside Unix all files have the same, so only absence is noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity(u64, u64);

impl Identity {
    pub(super) fn of(file: &fs::File) -> io::Result<Identity> {
        file.metadata().map(|metadata| Identity::from_metadata(&metadata))
    }

    /// Returns the size of the file at `path`, or `None` if that is missing or is another file.
    pub(super) fn size_at(self, path: &Path) -> Option<u64> {
        // Once a file's times have been read, Linux gives its next write a new one. If that is done
        // for every flush, each takes a third longer. So this asks for no times.
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

            if let Ok(found) =
                statx(CWD, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE)
                && self
                    == Identity(makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino)
            {
                return Some(found.stx_size);
            }
        }
        let found = fs::metadata(path).ok()?;
        (self == Identity::from_metadata(&found)).then_some(found.len())
    }

    #[cfg(unix)]
    fn from_metadata(metadata: &fs::Metadata) -> Identity {
        use std::os::unix::fs::MetadataExt;

        Identity(metadata.dev(), metadata.ino())
    }

    #[cfg(not(unix))]
    fn from_metadata(_: &fs::Metadata) -> Identity {
        Identity(0, 0)
    }
}

/// Returns `true` if `path` is neither a symbolic link nor one of several hard links.
#[cfg(unix)]
pub(super) fn is_sole_name(path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;

    fs::symlink_metadata(path).map(|found| found.is_file() && found.nlink() == 1)
}

/// Outside Unix, the standard library cannot count a file's links.
#[cfg(not(unix))]
pub(super) fn is_sole_name(_: &Path) -> io::Result<bool> {
    Ok(false)
}
