//! What a writer holds while its log is open: the directory's locks, and spare file descriptors.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::identity::Identity;
use super::permissions::Permissions;

pub(super) const LOCK_FILE: &str = "lock";

/// Beside the files that it keeps open, a writer opens at most the next one, a small file that it replaces,
/// and the directory twice.
const RESERVED_DESCRIPTORS: usize = 4;

#[derive(Debug)]
pub(super) struct Locked {
    pub(super) permissions: Permissions,
    /// Windows and some network file systems cannot lock a directory, so this file is locked too.
    file: fs::File,
    /// Someone may delete the lock file, but not the directory without the log.
    directory: Option<fs::File>,
    /// Descriptors that are closed to make room when the process has run out.
    reserve: Mutex<Vec<fs::File>>,
}

impl Locked {
    /// Locks the directory at `path`, or returns `None` if another writer has it.
    pub(super) fn try_new(path: &Path, permissions: Permissions) -> io::Result<Option<Arc<Self>>> {
        let directory = cfg!(unix).then(|| fs::File::open(path)).transpose()?;
        // Some network file systems cannot lock a directory. There the lock file is the only lock.
        if let Some(Err(TryLockError::WouldBlock)) = directory.as_ref().map(fs::File::try_lock) {
            return Ok(None);
        }
        let file = permissions.create(&lock_file_options(), &path.join(LOCK_FILE))?;
        let locked = Arc::new(Self { permissions, file, directory, reserve: Mutex::default() });
        match locked.file.try_lock() {
            Ok(()) => locked.refill(),
            Err(error) => {
                drop(Unlock(locked));
                return match error {
                    TryLockError::WouldBlock => Ok(None),
                    TryLockError::Error(error) => Err(error),
                };
            }
        }
        Ok(Some(locked))
    }

    /// Fails unless `path` still leads to the locked directory.
    pub(super) fn require_at(&self, path: &Path) -> io::Result<()> {
        // Windows does not move or delete a directory while the lock file is open.
        let Some(directory) = &self.directory else { return Ok(()) };
        if Identity::of(directory)?.size_at(path).is_some() {
            return Ok(());
        }
        Err(io::Error::other("the directory was moved, deleted or replaced while the log was open"))
    }

    fn reserve(&self) -> MutexGuard<'_, Vec<fs::File>> {
        self.reserve.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refill(&self) {
        let mut reserve = self.reserve();
        while reserve.len() < RESERVED_DESCRIPTORS
            && let Ok(spare) = self.file.try_clone()
        {
            reserve.push(spare);
        }
    }
}

fn lock_file_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    // Windows cannot lock a file that is open only for appending.
    options.write(true).create(true).truncate(false);
    // Others may read and write the lock file, but not delete it.
    #[cfg(windows)]
    std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, 0b11);
    options
}

/// Runs `open`, and gives it descriptors from the writer's reserve while the process has none.
pub(super) fn open_with_reserve<T>(
    locked: Option<Arc<Locked>>,
    open: impl Fn() -> io::Result<T>,
) -> io::Result<(T, Refill)> {
    let refill = Refill(locked.as_ref().map_or_else(Weak::new, Arc::downgrade));
    let free_one = || locked.as_ref().is_some_and(|locked| locked.reserve().pop().is_some());
    loop {
        match open() {
            // Another thread may get the freed descriptor first, so this can take several turns.
            Err(error) if is_out_of_descriptors(&error) && free_one() => {}
            result => return result.map(|opened| (opened, refill)),
        }
    }
}

#[cfg(unix)]
fn is_out_of_descriptors(error: &io::Error) -> bool {
    rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::MFILE)
}

#[cfg(not(unix))]
fn is_out_of_descriptors(_: &io::Error) -> bool {
    false
}

/// Tops up the reserve of descriptors when it is dropped.
#[derive(Debug)]
pub(super) struct Refill(Weak<Locked>);

impl Drop for Refill {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|locked| locked.refill());
    }
}

/// Unlocks the directory when it is dropped.
#[derive(Debug)]
pub(super) struct Unlock(pub(super) Arc<Locked>);

impl Drop for Unlock {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the locks between its fork and its exec.
        self.0.directory.iter().chain([&self.0.file]).for_each(|file| _ = file.unlock());
    }
}
