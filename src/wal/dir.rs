//! A log's directory: its small files, and errors that name the file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{Damage, Error, Result};
use super::format::control::Control;
use super::format::envelope::{self, FILE_BYTES_MAX, Unreadable};
use super::format::names::{CONFIRMED, CONTROL, Positioned};
use super::format::{VERSION, confirmed, round_down};
use super::latencies::Latencies;
use super::storage::{Access, Disk, File, Lock, Stamp, Storage, is_unsyncable, refuses_direct_io};

const IMPOSSIBLE: &str = "its fields are impossible";

#[derive(Clone, Debug)]
pub(crate) struct Dir {
    storage: Arc<dyn Storage>,
    /// How long each sync of records has taken, over all openings of the log here.
    pub(crate) syncs: Arc<Latencies>,
}

impl Dir {
    pub(crate) fn new(storage: impl Storage + 'static) -> Self {
        Self { storage: Arc::new(storage), syncs: Arc::default() }
    }

    pub(crate) fn on_disk(path: impl AsRef<Path>) -> Self {
        Self::new(Disk::new(path.as_ref()))
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.storage.path().to_owned()
    }

    /// Takes the writer's lock. Unless `create` is set, there must be a log here.
    pub(super) fn lock(&self, create: bool, file_mode: Option<u32>) -> Result<Lock> {
        if self.load_control()?.is_none() {
            if !create {
                return Err(Error::NotFound { dir: self.path() });
            }
            self.storage.create(file_mode).map_err(self.context("create"))?;
        }
        let lock = self.storage.try_lock(file_mode).map_err(self.context("lock"))?;
        lock.ok_or_else(|| Error::Locked { dir: self.path() })
    }

    pub(super) fn free_bytes(&self) -> Option<u64> {
        self.storage.free_bytes()
    }

    /// Returns whether a log that exists can be read with direct I/O. This needs no lock.
    pub(super) fn can_read_direct(&self) -> Result<bool> {
        match self.storage.open(CONTROL, Access::Read, true) {
            Err(error) if refuses_direct_io(&error) => Ok(false),
            opened => opened.map(|_| true).map_err(self.context("open")),
        }
    }

    pub(super) fn require_direct_io(&self) -> Result<()> {
        let supported = self.storage.supports_direct_io().map_err(self.context("open"))?;
        if supported { Ok(()) } else { Err(Error::DirectIoRefused { dir: self.path() }) }
    }

    pub(crate) fn random(&self) -> Result<u64> {
        self.storage.random().map_err(self.context("get a random number for"))
    }

    pub(super) fn list(&self) -> Result<Vec<String>> {
        let names = if_found(self.storage.list()).map_err(self.context("list"))?;
        Ok(names.unwrap_or_default())
    }

    /// Returns the positions of the files of one kind, in order.
    pub(super) fn positions(&self, kind: Positioned) -> Result<Vec<u64>> {
        let mut positions: Vec<_> = self.list()?.iter().filter_map(|n| kind.parse(n)).collect();
        positions.sort_unstable();
        Ok(positions)
    }

    /// Durably removes the files of one kind whose positions `doomed` picks.
    pub(super) fn remove_all(&self, kind: Positioned, doomed: impl Fn(u64) -> bool) -> Result<()> {
        let mut positions = self.positions(kind)?;
        positions.retain(|&lsn| doomed(lsn));
        positions.iter().try_for_each(|&lsn| self.remove(&kind.name(lsn)))?;
        if positions.is_empty() { Ok(()) } else { self.sync() }
    }

    /// Removes the files that were kept for reuse. It does no harm if a power cut brings one back.
    pub(super) fn remove_spares(&self) -> Result<()> {
        let bases = self.positions(Positioned::Spare)?;
        bases.into_iter().try_for_each(|base| self.remove(&Positioned::Spare.name(base)))
    }

    /// Removes what is left of a log that someone has deleted, before a new log is created here.
    pub(super) fn remove_leftovers(&self) -> Result<()> {
        self.remove_spares()?;
        self.remove_all(Positioned::Created, |_| true)?;
        self.remove_all(Positioned::Start, |_| true)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.storage.sync().map_err(self.context("sync"))
    }

    /// Syncs the directory like `sync`, but succeeds on read-only media, which have nothing to
    /// sync.
    pub(super) fn sync_as_reader(&self) -> Result<()> {
        match self.storage.sync() {
            Err(error) if is_unsyncable(&error) => Ok(()),
            result => result.map_err(self.context("sync")),
        }
    }

    /// Opens a file, if it exists.
    pub(super) fn open(&self, name: &str, access: Access, direct: bool) -> Result<Option<Handle>> {
        let path = self.storage.path().join(name);
        let file = if_found(self.storage.open(name, access, direct));
        Ok(file.map_err(context("open", &path))?.map(|file| Handle { file, path }))
    }

    pub(super) fn create(&self, name: &str, direct: bool) -> Result<Handle> {
        let path = self.storage.path().join(name);
        let file = self.storage.open(name, Access::Create, direct);
        Ok(Handle { file: file.map_err(context("create", &path))?, path })
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        if_found(self.storage.remove(name)).map_err(context("remove", &self.path().join(name)))?;
        Ok(())
    }

    /// Renames a file. Returns `false` if it is missing.
    pub(super) fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let renamed = if_found(self.storage.rename(from, to));
        Ok(renamed.map_err(context("rename", &self.path().join(from)))?.is_some())
    }

    /// Durably replaces a file with what `fill` writes. A crash leaves the old one or the new.
    pub(super) fn replace(
        &self,
        name: &str,
        fill: impl FnOnce(&mut Handle) -> Result<()>,
    ) -> Result<()> {
        let temporary = format!("{name}.tmp");
        let mut file = self.create(&temporary, false)?;
        // On a full disk, a half-written file would keep the last of the space.
        fill(&mut file).and_then(|()| file.sync()).inspect_err(|_| _ = self.remove(&temporary))?;
        self.storage.rename(&temporary, name).map_err(context("rename", &file.path))?;
        self.sync()
    }

    /// Reads the control file, or returns `None` if no log has been created here.
    pub(crate) fn load_control(&self) -> Result<Option<Control>> {
        // Names joined to an empty path would be in the working directory, but an empty path cannot
        // be listed or synced.
        if self.storage.path().as_os_str().is_empty() {
            return Err(Error::Invalid("the log's path is empty; name a directory".into()));
        }
        // A log's control file is made before its segments, so look for them first.
        let names = self.list()?;
        let has_segments = names.iter().any(|name| Positioned::Segment.parse(name).is_some());
        if !has_segments && self.open(CONTROL, Access::Read, false)?.is_none() {
            return Ok(None);
        }
        let mut control = self.reload_control()?;
        // While the first segment is here, no trim has taken effect, or the log has been restored.
        if !names
            .contains(&Positioned::Segment.name(round_down(control.start, control.segment_bytes)))
        {
            let starts = names.iter().filter_map(|name| Positioned::Start.parse(name));
            starts.for_each(|start| control.trim_to(start));
        }
        let is_consistent = control.is_consistent();
        is_consistent.then_some(Some(control)).ok_or_else(|| self.damaged(CONTROL, IMPOSSIBLE))
    }

    pub(super) fn require_no_log(&self) -> Result<()> {
        let exists = || Error::Invalid(format!("{} already holds a log", self.path().display()));
        self.load_control()?.map_or(Ok(()), |_| Err(exists()))
    }

    /// Reads the control file of a log that must exist.
    pub(crate) fn require_control(&self) -> Result<Control> {
        self.load_control()?.ok_or_else(|| Error::NotFound { dir: self.path() })
    }

    /// Rereads the control file of a log that is known to exist. This lists no directory, so during
    /// a trim on a full disk its start may be out of date.
    pub(super) fn reload_control(&self) -> Result<Control> {
        let control = self.decode_control()?;
        if control.confirmed.is_none() {
            return Ok(control);
        }
        match self.load_confirmed(control.cuts)? {
            // A standby that opens moves the position to the control file, and may just have done so.
            None => self.decode_control(),
            later => Ok(Control { confirmed: control.confirmed.max(later), ..control }),
        }
    }

    fn decode_control(&self) -> Result<Control> {
        let (_, body) = self.load_wrapped_control()?;
        Control::decode(&body).ok_or_else(|| self.damaged(CONTROL, IMPOSSIBLE))
    }

    fn load_confirmed(&self, cuts: u64) -> Result<Option<u64>> {
        let Some(mut file) = self.open(CONFIRMED, Access::Read, false)? else { return Ok(None) };
        // A read that meets a write may get parts of two positions, so it is tried again.
        for _ in 0..3 {
            let mut bytes = [0; confirmed::BYTES];
            let count = file.read_at(0, &mut bytes)?;
            if let Some(lsn) = confirmed::decode(&bytes[..count], cuts) {
                return Ok(Some(lsn));
            }
        }
        Ok(None)
    }

    /// Returns the format of a log that is known to exist.
    pub(super) fn format_version(&self) -> Result<u32> {
        self.load_wrapped_control().map(|(version, _)| version)
    }

    fn load_wrapped_control(&self) -> Result<(u32, Vec<u8>)> {
        self.load(CONTROL)?.ok_or_else(|| self.damaged(CONTROL, "the file is missing"))
    }

    pub(super) fn store_control(&self, control: &Control) -> Result<()> {
        if !control.is_consistent() {
            let reason = "the log's positions or epochs would be out of order or out of range";
            return Err(Error::Invalid(reason.into()));
        }
        self.store(CONTROL, &control.encode())
    }

    /// Reads a small file's version and body, if it exists.
    fn load(&self, name: &str) -> Result<Option<(u32, Vec<u8>)>> {
        let file = self.open(name, Access::Read, false)?;
        file.map(|file| self.read_wrapped(name, file)).transpose()
    }

    pub(super) fn read_wrapped(&self, name: &str, mut file: Handle) -> Result<(u32, Vec<u8>)> {
        let mut bytes = vec![0; file.size()?.min(FILE_BYTES_MAX as u64) as usize];
        let count = file.read_at(0, &mut bytes)?;
        match envelope::unwrap(&bytes[..count]) {
            Ok((version, body)) => Ok((version, body.to_vec())),
            Err(Unreadable::Damaged(reason)) => Err(self.damaged(name, reason)),
            Err(Unreadable::Newer(found)) => {
                Err(Error::NewerFormat { path: file.path, found, supported: VERSION })
            }
        }
    }

    fn store(&self, name: &str, body: &[u8]) -> Result<()> {
        self.replace(name, |file| file.write_wrapped(body))
    }

    fn damaged(&self, name: &str, reason: &'static str) -> Error {
        Error::Damaged(Damage { path: self.path().join(name), offset: 0, lsn: None, reason })
    }

    pub(super) fn context(&self, action: &'static str) -> impl FnOnce(io::Error) -> Error {
        context(action, self.storage.path())
    }
}

/// An open file that names itself in its errors.
#[derive(Debug)]
pub(super) struct Handle {
    file: Box<dyn File>,
    path: PathBuf,
}

impl Handle {
    pub(super) fn read_at(&mut self, offset: u64, buf: &mut [u8]) -> Result<usize> {
        self.file.read_at(offset, buf).map_err(context("read", &self.path))
    }

    pub(super) fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset, bytes).map_err(context("write", &self.path))
    }

    /// Makes `body` the contents of this new, small file.
    pub(super) fn write_wrapped(&mut self, body: &[u8]) -> Result<()> {
        let bytes = envelope::wrap(body);
        if bytes.len() > FILE_BYTES_MAX {
            let path = self.path.display();
            return Err(Error::Invalid(format!("{path} would be over {FILE_BYTES_MAX} bytes")));
        }
        self.write_at(0, &bytes)
    }

    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    pub(super) fn stamp(&self) -> Result<Stamp> {
        self.file.stamp().map_err(context("measure", &self.path))
    }

    pub(super) fn size(&self) -> Result<u64> {
        self.file.size().map_err(context("measure", &self.path))
    }

    pub(super) fn is_name_in_use(&self) -> Result<bool> {
        self.file.is_name_in_use().map_err(context("look for", &self.path))
    }

    pub(super) fn set_size(&mut self, size: u64) -> Result<()> {
        self.file.set_size(size).map_err(context("extend", &self.path))
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        self.file.sync().map_err(context("sync", &self.path))
    }
}

fn context(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Io { action, path: path.to_owned(), error: Arc::new(error) }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
