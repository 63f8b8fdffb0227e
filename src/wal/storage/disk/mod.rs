//! Storage on the real file system.

mod file;
mod identity;
mod lock;
mod permissions;

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use self::file::{DiskFile, Writable};
use self::identity::{Identity, is_sole_name};
use self::lock::{LOCK_FILE, Locked, Unlock};
use self::permissions::Permissions;
use super::{Access, File, Lock, Storage};

#[derive(Debug)]
pub(crate) struct Disk {
    path: PathBuf,
    /// The writer's lock, while it is held through this handle.
    locked: Mutex<Weak<Locked>>,
}

impl Disk {
    /// Makes storage for the directory at `path`, which is resolved now in case the working
    /// directory changes.
    pub(crate) fn new(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path, locked: Mutex::default() }
    }

    fn locked(&self) -> Option<Arc<Locked>> {
        self.locked.lock().unwrap_or_else(PoisonError::into_inner).upgrade()
    }

    /// Fails if the path no longer leads to the directory that was locked. Another writer may own
    /// the one that it leads to now.
    fn require_in_place(&self) -> io::Result<()> {
        self.locked().map_or(Ok(()), |locked| locked.require_at(&self.path))
    }
}

impl Storage for Disk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn create(&self, file_mode: Option<u32>) -> io::Result<()> {
        let missing = self.path.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&self.path)?;
        // A directory that has other uses keeps its mode.
        if self.list()?.iter().all(|name| name == "lost+found") {
            Permissions::of(&self.path, file_mode).give_to_directory(&self.path);
        }
        // The parent is synced even if the directory exists, as whoever made it may not have.
        for parent in self.path.ancestors().skip(1).take(missing.max(1)) {
            match sync_dir(parent) {
                Err(error) if missing == 0 && is_unsyncable(&error) => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn try_lock(&self, file_mode: Option<u32>) -> io::Result<Option<Lock>> {
        let permissions = Permissions::of(&self.path, file_mode);
        let Some(locked) = Locked::try_new(&self.path, permissions)? else { return Ok(None) };
        *self.locked.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(&locked);
        Ok(Some(Box::new(Unlock(locked))))
    }

    #[cfg(unix)]
    fn free_bytes(&self) -> Option<u64> {
        // A file system that reports no blocks at all does not count them.
        let volume = rustix::fs::statvfs(&self.path).ok().filter(|volume| volume.f_blocks > 0)?;
        Some(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    #[cfg(not(unix))]
    fn free_bytes(&self) -> Option<u64> {
        None
    }

    fn supports_direct_io(&self) -> io::Result<bool> {
        match self.open(LOCK_FILE, Access::Read, true) {
            Ok(_) => Ok(true),
            Err(error) if refuses_direct_io(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let (entries, _refill) =
            lock::open_with_reserve(self.locked(), || fs::read_dir(&self.path))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str, access: Access, direct: bool) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        let create = access == Access::Create;
        options.read(true).write(access != Access::Read).create(create).truncate(create);
        if direct {
            bypass_cache(&mut options)?;
        }
        let path = self.path.join(name);
        if access == Access::Read {
            // Windows syncs only what is open for writing, and a reader syncs what it will show.
            let writable = cfg!(windows).then(|| options.clone().write(true).open(&path).ok());
            let file = writable.flatten().map_or_else(|| options.open(&path), Ok)?;
            return Ok(Box::new(DiskFile::new(file, path, direct, None)));
        }

        self.require_in_place()?;
        if access == Access::Reuse && !is_sole_name(&path)? {
            return Err(ErrorKind::NotFound.into());
        }
        let (locked, is_new) = (self.locked(), access != Access::Write);
        let permissions = locked.as_ref().filter(|_| is_new).map(|locked| locked.permissions);
        let (file, refill) = lock::open_with_reserve(locked, || match permissions {
            Some(permissions) => permissions.create(&options, &path),
            None => options.open(&path),
        })?;
        let writable = Writable { identity: Identity::of(&file)?, _refill: refill };
        Ok(Box::new(DiskFile::new(file, path, direct, Some(writable))))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.require_in_place()?;
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.require_in_place()?;
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        lock::open_with_reserve(self.locked(), || sync_dir(&self.path)).map(drop)
    }

    fn random(&self) -> io::Result<u64> {
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
    }
}

/// Returns whether a file could not be opened for direct I/O because its file system has none.
pub(crate) fn refuses_direct_io(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported)
}

/// Returns whether a sync failed because this file cannot be synced, rather than because it lost
/// bytes.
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

    /// Without this flag, a directory cannot be opened.
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    OpenOptions::new().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?.sync_all()
}

#[cfg(target_os = "linux")]
fn bypass_cache(options: &mut OpenOptions) -> io::Result<()> {
    let direct = rustix::fs::OFlags::DIRECT.bits().cast_signed();
    std::os::unix::fs::OpenOptionsExt::custom_flags(options, direct);
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn bypass_cache(_: &mut OpenOptions) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
