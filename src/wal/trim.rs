//! Trims a log that is not open. It works on a full disk.

use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, LogKind};
use super::scan::Scanner;
use super::storage::Lock;
use crate::Lsn;

/// A log that is locked and checked, but neither recovered nor open.
#[derive(Debug)]
pub(crate) struct StoppedLog {
    dir: Dir,
    control: Control,
    end: u64,
    _lock: Lock,
}

impl StoppedLog {
    /// Locks the plain log in `dir` and finds its end. It changes nothing.
    pub(crate) fn lock(dir: &Dir) -> Result<Self> {
        let _lock = dir.lock(false, None)?;
        let control = dir.require_control_of(LogKind::Plain)?;
        let end = Scanner::new(dir, &control).check_tail()?.start;
        Ok(Self { dir: dir.clone(), end: control.visible(end), control, _lock })
    }

    pub(crate) fn control(&self) -> &Control {
        &self.control
    }

    /// Returns the end of what readers are shown.
    pub(crate) fn end(&self) -> Lsn {
        Lsn::new(self.end)
    }

    /// Durably forgets the units that end at or below `lsn`, and returns the new start.
    pub(crate) fn trim(&mut self, lsn: Lsn) -> Result<Lsn, Error> {
        self.dir.remove_spares()?;
        let mut scanner = Scanner::new(&self.dir, &self.control);
        let start = if lsn.get() >= self.end { self.end } else { scanner.unit_start(lsn.get())? };
        let segments = scanner.segments.clone();
        if start > self.control.start {
            // After a crash, the bytes before the new start may be in the page cache only.
            scanner.sync(self.control.synced..start)?;
            // The space of a deleted file is not freed while the scanner has it open.
            drop(scanner);
            let old_start = self.control.start;
            self.control.trim_to(start);
            segments.store_start(old_start, &self.control)?;
        }
        segments.remove_before(self.control.start)?;
        Ok(Lsn::new(self.control.start))
    }
}
