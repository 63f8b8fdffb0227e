//! Storage on the real file system.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{Access, Blocks, File, Lock, Storage};
use crate::wal::format::{BLOCK_BYTES, round_down};

const LOCK_FILE: &str = "lock";

/// The most that one direct read fetches.
const BOUNCE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Disk {
    path: PathBuf,
}

impl Disk {
    /// The directory at `path`, fixed now in case the working directory changes.
    pub(crate) fn new(path: &Path) -> Self {
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()) }
    }
}

impl Storage for Disk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn create(&self) -> io::Result<()> {
        let missing = self.path.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&self.path)?;
        // The parent is synced even if the directory exists, as whoever made it may not have.
        for parent in self.path.ancestors().skip(1).take(missing.max(1)) {
            match sync_dir(parent) {
                Err(error) if missing == 0 && is_unsyncable(&error) => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn try_lock(&self) -> io::Result<Option<Lock>> {
        // Windows cannot lock a file that is open only for appending.
        let path = self.path.join(LOCK_FILE);
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(Locked(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn supports_direct_io(&self) -> io::Result<bool> {
        match self.open(LOCK_FILE, Access::Read, true) {
            Ok(_) => Ok(true),
            Err(error) => match error.kind() {
                ErrorKind::InvalidInput | ErrorKind::Unsupported => Ok(false),
                _ => Err(error),
            },
        }
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn open(&self, name: &str, access: Access, direct: bool) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        let create = access == Access::Create;
        options.read(true).write(access != Access::Read).create(create).truncate(create);
        if direct {
            bypass_cache(&mut options)?;
        }
        let path = self.path.join(name);
        let file = if cfg!(windows) && access == Access::Read {
            // Windows syncs only what is open for writing, and a reader syncs what it will show.
            options.clone().write(true).open(&path).or_else(|_| options.open(&path))
        } else {
            options.open(&path)
        }?;
        Ok(Box::new(DiskFile { file, access, direct, bounce: None }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        sync_dir(&self.path)
    }

    fn random(&self) -> io::Result<u64> {
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
    }
}

#[derive(Debug)]
struct Locked(fs::File);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the lock between its fork and its exec.
        _ = self.0.unlock();
    }
}

#[derive(Debug)]
struct DiskFile {
    file: fs::File,
    access: Access,
    direct: bool,
    /// Where direct reads land, since callers' buffers and ranges are not aligned.
    bounce: Option<Blocks>,
}

impl DiskFile {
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
        Ok(self.file.metadata()?.len())
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&mut self) -> io::Result<()> {
        // On macOS this is `F_FULLFSYNC`, which unlike `fsync` empties the drive's cache.
        match self.file.sync_data() {
            // Read-only media have nothing to sync, and some systems let only writers do it.
            Err(error) if self.access == Access::Read && is_unsyncable(&error) => Ok(()),
            result => result,
        }
    }
}

/// Whether a sync failed because this file cannot be synced, rather than because it lost bytes.
pub(crate) fn is_unsyncable(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem)
}

#[cfg(not(windows))]
fn sync_dir(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

#[cfg(windows)]
fn sync_dir(path: &Path) -> io::Result<()> {
    use std::os::windows::fs::OpenOptionsExt;

    /// Without this, a directory cannot be opened.
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    OpenOptions::new().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?.sync_all()
}

#[cfg(target_os = "linux")]
fn bypass_cache(options: &mut OpenOptions) -> io::Result<()> {
    std::os::unix::fs::OpenOptionsExt::custom_flags(options, libc::O_DIRECT);
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn bypass_cache(_: &mut OpenOptions) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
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
