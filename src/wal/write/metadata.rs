//! What an open log stores beside its records, and trimming, which is decided there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Writer;
use super::visibility::Visibility;
use crate::Lsn;
use crate::sync::{Mutex, MutexGuard, lock};
use crate::wal::dir::Dir;
use crate::wal::error::{Error, Result};
use crate::wal::format::control::{Control, State};
use crate::wal::scan::Scanner;
use crate::wal::storage::Lock;

/// The synced position is stored once a segment, and at least this often. That bounds what
/// opening reads after a crash.
const CHECKPOINT_BYTES_MAX: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct Metadata {
    /// The directory's lock, until the log is closed. Whoever changes a file other than by
    /// flushing holds this mutex meanwhile.
    dir_lock: Mutex<Option<Lock>>,
    /// The control file as last stored. This lock is never held during I/O.
    control: Mutex<Control>,
    /// How many pins there are at each position. The log's start moves under this mutex.
    pins: Arc<Mutex<BTreeMap<u64, usize>>>,
    /// ORDERING: this is relaxed, since only the caller of `prepare_step` uses it.
    checkpoint_due: AtomicU64,
}

impl Metadata {
    pub(super) fn new(control: Control, dir_lock: Lock) -> Self {
        // The first checkpoint is due after half an interval, so that checkpoints do not coincide
        // with switches to a new segment.
        let checkpoint_due = control.synced + checkpoint_bytes(control.segment_bytes) / 2;
        Self {
            dir_lock: Mutex::new(Some(dir_lock)),
            pins: Arc::default(),
            checkpoint_due: AtomicU64::new(checkpoint_due),
            control: Mutex::new(control),
        }
    }

    pub(super) fn checkpoint_due(&self) -> u64 {
        self.checkpoint_due.load(Relaxed)
    }
}

fn checkpoint_bytes(segment_bytes: u64) -> u64 {
    segment_bytes.min(CHECKPOINT_BYTES_MAX)
}

fn lowest(pins: &BTreeMap<u64, usize>) -> u64 {
    pins.keys().next().copied().unwrap_or(u64::MAX)
}

/// The right to change the directory's files.
type Permit<'a> = MutexGuard<'a, Option<Lock>>;

impl Writer {
    pub(crate) fn dir(&self) -> &Dir {
        &self.source.segments.dir
    }

    /// Looks at the control file as it was last stored.
    pub(crate) fn control<T>(&self, look: impl FnOnce(&Control) -> T) -> T {
        look(&lock(&self.metadata.control))
    }

    /// Durably replaces a side file, which [`Dir::load_side`] reads. An I/O error stops the log,
    /// unless the disk is full and the file `may_stay` as it was.
    pub(crate) fn store_side(&self, name: &'static str, body: &[u8], may_stay: bool) -> Result<()> {
        let _permit = self.permit()?;
        self.dir().store_side(name, body).inspect_err(|error| {
            if !(may_stay && error.is_disk_full()) {
                self.fail_after_store(error);
            }
        })
    }

    /// Stores the control file, with the current positions and with `change`.
    pub(in crate::wal) fn update_control(&self, change: impl FnOnce(&mut Control)) -> Result<()> {
        self.store_control(&self.permit()?, change)
    }

    pub(super) fn checkpoint_step(&self, written: u64) -> Result<bool> {
        let is_due = written >= self.metadata.checkpoint_due();
        if is_due {
            let next = written + checkpoint_bytes(self.source.segments.bytes);
            self.metadata.checkpoint_due.store(next, Relaxed);
            self.update_control(|_| {})?;
        }
        Ok(is_due)
    }

    pub(super) fn close_metadata(&self) -> Result<()> {
        let mut permit = lock(&self.metadata.dir_lock);
        let result = match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => {
                // The next writer removes any that are left.
                _ = self.dir().remove_spares();
                self.store_control(&permit, |control| control.state = State::Closed)
            }
        };
        self.visibility.iter().for_each(Visibility::close_file);
        *permit = None;
        result
    }

    pub(in crate::wal) fn trim(&self, lsn: u64) -> Result<u64> {
        let permit = self.permit()?;
        let control = self.control(Control::clone);
        let mut scanner = Scanner::new(self.dir(), &control);
        let start = loop {
            let limit = lsn.min(self.visible().get().get()).min(self.lowest_pin());
            let start =
                if limit == self.flushed.get() { limit } else { scanner.unit_start(limit)? };
            if start <= control.start {
                return Ok(control.start);
            }
            // The search read files, so a pin may have come meanwhile.
            let pins = lock(&self.metadata.pins);
            if start <= lowest(&pins) {
                self.source.set_start(start);
                break start;
            }
        };
        // The control file is stored first, so that a crash leaves surplus segments and not missing
        // ones.
        drop(scanner);
        let segments = &self.source.segments;
        let store = |trimmed: &Control| segments.store_start(control.start, trimmed);
        self.store_with(&permit, |control| control.start = start, store)?;
        self.preparer.retire_before(start).inspect_err(|error| {
            // That sync may have been the one to carry a new segment's name.
            if matches!(error, Error::Io { action: "sync", .. }) {
                self.fail(error.clone());
            }
        })?;
        if self.lacks_room() {
            self.find_room();
        }
        tracing::debug!(dir = ?self.dir().path(), lsn = %Lsn::new(start), "the log is trimmed");
        Ok(start)
    }

    /// Keeps the bytes from `lsn` on. It may lie below the start, in what the files still hold.
    pub(crate) fn pin(&self, lsn: Lsn) -> Result<Pin> {
        let mut pins = lock(&self.metadata.pins);
        if lsn.get() < self.source.first_stored() {
            return Err(Error::Trimmed { lsn, start: self.source.start().into() });
        }
        Ok(self.add_pin(&mut pins, lsn.get()))
    }

    /// Keeps all that is appended from now on.
    pub(in crate::wal) fn pin_end(&self) -> Pin {
        self.add_pin(&mut lock(&self.metadata.pins), self.appended.get())
    }

    fn add_pin(&self, pins: &mut BTreeMap<u64, usize>, lsn: u64) -> Pin {
        *pins.entry(lsn).or_default() += 1;
        Pin { pins: self.metadata.pins.clone(), lsn }
    }

    /// Returns the position of the lowest pin, or `u64::MAX`.
    pub(in crate::wal) fn lowest_pin(&self) -> u64 {
        lowest(&lock(&self.metadata.pins))
    }

    fn permit(&self) -> Result<Permit<'_>> {
        let permit = lock(&self.metadata.dir_lock);
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None if permit.is_none() => Err(Error::Closed),
            None => Ok(permit),
        }
    }

    fn store_control(&self, permit: &Permit<'_>, change: impl FnOnce(&mut Control)) -> Result<()> {
        self.store_with(permit, change, |control| self.dir().store_control(control))
    }

    fn store_with(
        &self,
        _: &Permit<'_>,
        change: impl FnOnce(&mut Control),
        store: impl FnOnce(&Control) -> Result<()>,
    ) -> Result<()> {
        let mut control = self.control(Control::clone);
        (control.synced, control.confirmed) = (self.flushed.get(), self.confirmed());
        change(&mut control);
        store(&control).inspect_err(|error| self.fail_after_store(error))?;
        *lock(&self.metadata.control) = control;
        Ok(())
    }

    /// Stops the log, as either version of the file may be on disk now, unless none was written.
    fn fail_after_store(&self, error: &Error) {
        if !matches!(error, Error::Invalid(_)) {
            self.fail(error.clone());
        }
    }
}

/// Holds back trimming until it is dropped. It does no I/O, and does not outlive the process.
#[derive(Debug)]
pub(crate) struct Pin {
    pins: Arc<Mutex<BTreeMap<u64, usize>>>,
    lsn: u64,
}

impl Pin {
    #[cfg(all(test, not(commitwait_loom)))]
    pub(crate) fn lsn(&self) -> Lsn {
        Lsn::new(self.lsn)
    }

    /// Lets the log be trimmed below `lsn`. A lower position is ignored.
    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    pub(crate) fn advance(&mut self, lsn: Lsn) {
        if lsn.get() > self.lsn {
            *lock(&self.pins).entry(lsn.get()).or_default() += 1;
            self.release();
            self.lsn = lsn.get();
        }
    }

    fn release(&self) {
        let mut pins = lock(&self.pins);
        match pins.get_mut(&self.lsn) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = pins.remove(&self.lsn),
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.release();
    }
}
