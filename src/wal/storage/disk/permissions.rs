//! Who may use a log's files. Only Unix has modes and owners to set.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;

/// The mode and the owner that a log gives to the files that it creates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Permissions {
    #[cfg(unix)]
    file_mode: u32,
    #[cfg(unix)]
    owner: Option<(u32, u32)>,
}

#[cfg(unix)]
impl Permissions {
    /// Chooses the permissions of new files. They match the control file in `dir`, so whoever could
    /// use a log still can after `root` has trimmed it. A new log is its owner's alone. `file_mode`
    /// overrides both modes.
    pub(super) fn of(dir: &Path, file_mode: Option<u32>) -> Self {
        use std::os::unix::fs::MetadataExt;

        let control = fs::metadata(dir.join(crate::wal::format::names::CONTROL)).ok();
        let stored_mode = control.as_ref().map(|control| control.mode() & 0o666 | 0o600);
        Self {
            file_mode: file_mode.or(stored_mode).unwrap_or(0o600),
            owner: control.map(|control| (control.uid(), control.gid())),
        }
    }

    pub(super) fn create(self, options: &OpenOptions, path: &Path) -> io::Result<fs::File> {
        use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};

        let file = options.clone().mode(self.file_mode).open(path)?;
        // These calls undo the umask, and change the file's owner. Where the process or the file
        // system may not do so, the file is no more open than was asked.
        _ = file.set_permissions(fs::Permissions::from_mode(self.file_mode));
        _ = self.owner.map(|(user, group)| fchown(&file, Some(user), Some(group)));
        Ok(file)
    }

    /// Lets those who may read the files into the directory, and nobody else. A directory that
    /// belongs to another user, such as a mount point, stays as it is.
    pub(super) fn give_to_directory(self, path: &Path) {
        use std::os::unix::fs::PermissionsExt;

        let search = (self.file_mode & 0o444) >> 2;
        _ = fs::set_permissions(path, fs::Permissions::from_mode(self.file_mode | search));
    }
}

#[cfg(not(unix))]
impl Permissions {
    pub(super) fn of(_: &Path, _: Option<u32>) -> Self {
        Self {}
    }

    pub(super) fn create(self, options: &OpenOptions, path: &Path) -> io::Result<fs::File> {
        options.open(path)
    }

    pub(super) fn give_to_directory(self, _: &Path) {}
}
