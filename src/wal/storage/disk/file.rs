//! An open file on the real file system.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::identity::Identity;
use super::is_unsyncable;
use super::lock::Refill;
use crate::wal::format::{BLOCK_BYTES, round_down};
use crate::wal::storage::{Blocks, File, Stamp};

/// The most that one direct read fetches.
const BOUNCE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct DiskFile {
    file: fs::File,
    path: PathBuf,
    direct: bool,
    /// Where direct reads land, since callers' buffers and ranges are not aligned.
    bounce: Option<Blocks>,
    /// This is declared after `file`, so that its `Refill` runs once the descriptor is free.
    writable: Option<Writable>,
}

/// What is kept of a file that is open for writing.
#[derive(Debug)]
pub(super) struct Writable {
    pub(super) identity: Identity,
    pub(super) _refill: Refill,
}

impl DiskFile {
    pub(super) fn new(
        file: fs::File,
        path: PathBuf,
        direct: bool,
        writable: Option<Writable>,
    ) -> Self {
        Self { file, path, direct, bounce: None, writable }
    }

    fn read_once(&mut self, offset: u64, buf: &mut [u8]) -> io::Result<usize> {
        if !self.direct {
            return positioned::read(&self.file, offset, buf);
        }
        let bounce = self.bounce.get_or_insert_with(|| Blocks::new(BOUNCE_BYTES));
        let block = round_down(offset, BLOCK_BYTES);
        let skip = (offset - block) as usize;
        let wanted = (skip + buf.len()).next_multiple_of(BLOCK_BYTES as usize).min(BOUNCE_BYTES);
        let read = positioned::read(&self.file, block, &mut bounce[..wanted])?;
        let count = read.saturating_sub(skip).min(buf.len());
        buf[..count].copy_from_slice(&bounce[skip..][..count]);
        Ok(count)
    }
}

impl File for DiskFile {
    fn read_at(&mut self, offset: u64, buf: &mut [u8]) -> io::Result<usize> {
        let mut done = 0;
        while done < buf.len() {
            match self.read_once(offset + done as u64, &mut buf[done..]) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        positioned::write_all(&self.file, offset, bytes)
    }

    fn size(&self) -> io::Result<u64> {
        match &self.writable {
            Some(Writable { identity, .. }) => Ok(identity.size_at(&self.path).unwrap_or(0)),
            None => Ok(self.file.metadata()?.len()),
        }
    }

    #[cfg(unix)]
    fn is_name_in_use(&self) -> io::Result<bool> {
        // Unlike `fs::exists`, this reads no times, which would slow down the file's next write.
        match rustix::fs::access(&self.path, rustix::fs::Access::EXISTS) {
            Ok(()) => Ok(true),
            Err(rustix::io::Errno::NOENT) => Ok(false),
            // `access` has only the real user's rights, without capabilities, so it may be refused
            // where opening the file was not.
            Err(_) => fs::exists(&self.path),
        }
    }

    #[cfg(not(unix))]
    fn is_name_in_use(&self) -> io::Result<bool> {
        fs::exists(&self.path)
    }

    #[cfg(unix)]
    fn stamp(&self) -> io::Result<Stamp> {
        let of = |metadata: fs::Metadata| {
            let born = metadata
                .created()
                .ok()
                .and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok());
            [
                std::os::unix::fs::MetadataExt::ino(&metadata),
                born.unwrap_or_default().as_nanos() as u64,
            ]
        };
        // A copy that is made of hard links has the same files, but in another directory.
        let (file, dir) =
            (of(self.file.metadata()?), of(fs::metadata(self.path.with_file_name("."))?));
        Ok([0, 1].map(|index| file[index].wrapping_add(dir[index])))
    }

    /// Windows gives a renamed file the birth time of the one that it replaces.
    #[cfg(not(unix))]
    fn stamp(&self) -> io::Result<Stamp> {
        Ok(Stamp::default())
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&mut self) -> io::Result<()> {
        // On macOS this is `F_FULLFSYNC`, which unlike `fsync` empties the drive's cache.
        match self.file.sync_data() {
            // Read-only media have nothing to sync, and some systems let only writers do it.
            Err(error) if self.writable.is_none() && is_unsyncable(&error) => Ok(()),
            result => result,
        }
    }
}

#[cfg(unix)]
mod positioned {
    use std::os::unix::fs::FileExt;
    use std::{fs, io};

    pub(super) fn read(file: &fs::File, offset: u64, buf: &mut [u8]) -> io::Result<usize> {
        file.read_at(buf, offset)
    }

    pub(super) fn write_all(file: &fs::File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }
}

/// A [`DiskFile`] has one user at a time, so nothing comes between a seek and its read or write.
#[cfg(not(unix))]
mod positioned {
    use std::fs;
    use std::io::{self, Read, Seek, SeekFrom, Write};

    pub(super) fn read(mut file: &fs::File, offset: u64, buf: &mut [u8]) -> io::Result<usize> {
        file.seek(SeekFrom::Start(offset))?;
        file.read(buf)
    }

    pub(super) fn write_all(mut file: &fs::File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }
}
