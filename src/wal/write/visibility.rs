//! Keeps from a standby's readers what its primary may yet lose.
//!
//! A position is written to the file `confirmed` before it is shown or acknowledged. So a reader in
//! another process sees every commit that this standby has voted for, even if it is then killed.

use super::Writer;
use crate::WaitError;
use crate::sync::{Mutex, lock};
use crate::wal::dir::{Dir, Handle};
use crate::wal::error::Result;
use crate::wal::format::confirmed;
use crate::wal::format::control::Control;
use crate::wal::format::names::CONFIRMED;
use crate::wal::mark::Mark;

#[derive(Debug)]
pub(super) struct Visibility {
    /// How far the primary has flushed, or `None` while all that arrives has been flushed by the
    /// primary.
    confirmed: Mutex<Option<u64>>,
    /// Follows `confirmed` while there is one, to wake the threads that write it down.
    pub(super) changes: Mark,
    /// Follows the lower of `confirmed` and the log's flushed position.
    pub(super) visible: Mark,
    /// The file `confirmed` and the position in it, until the log is closed.
    file: Mutex<Option<(Handle, u64)>>,
    cuts: u64,
}

impl Visibility {
    /// Starts from `control`, which has just been stored.
    pub(super) fn open(dir: &Dir, control: &Control) -> Result<Self> {
        // If recovery shortened the log, the old position must not return after a power cut.
        let mut file = dir.create(CONFIRMED, false)?;
        file.sync()?;
        let visible = control.visible(control.synced);
        Ok(Self {
            confirmed: Mutex::new(control.confirmed),
            changes: Mark::new(0),
            visible: Mark::new(visible),
            file: Mutex::new(Some((file, visible))),
            cuts: control.cuts,
        })
    }

    /// Returns how much of a log that is on disk up to `flushed` may be shown. This blocks.
    pub(super) fn prepare_to_show(&self, flushed: u64) -> u64 {
        let Some(confirmed) = *lock(&self.confirmed) else { return flushed };
        let shown = confirmed.min(flushed);
        if let Some((file, written)) = &mut *lock(&self.file)
            && *written < shown
        {
            *written = shown;
            // If this fails, other processes only have to wait for the next control file.
            _ = file.write_at(0, &confirmed::encode(self.cuts, shown));
        }
        shown
    }

    /// Waits until more is confirmed than is shown.
    pub(super) async fn unshown(&self) -> Result<(), WaitError> {
        self.changes.watermark().wait(self.visible.get() + 1).await.map(drop)
    }

    pub(super) fn close_file(&self) {
        *lock(&self.file) = None;
    }
}

impl Writer {
    /// On a standby, changes the confirmed position. It does no I/O, so readers are shown a new
    /// position only by the next flush.
    pub(in crate::wal) fn confirm(&self, change: impl FnOnce(Option<u64>) -> Option<u64>) {
        let Some(visibility) = &self.visibility else { return };
        let flushed = self.flushed.get();
        let mut guard = lock(&visibility.confirmed);
        let confirmed = change(*guard);
        *guard = confirmed;
        drop(guard);
        match confirmed {
            Some(confirmed) => visibility.changes.advance(confirmed),
            None => visibility.visible.advance(flushed),
        }
    }

    pub(in crate::wal) fn confirmed(&self) -> Option<u64> {
        *lock(&self.visibility.as_ref()?.confirmed)
    }

    /// Stores a standby's confirmed position durably if it has moved, and says whether it had.
    pub(crate) fn store_confirmed_step(&self) -> bool {
        // The last confirmation of a connection may have come with no flush after it.
        if let Some(visibility) = &self.visibility {
            visibility.visible.advance(visibility.prepare_to_show(self.flushed.get()));
        }
        let is_stale = self.control(|stored| stored.confirmed) != self.confirmed();
        is_stale && self.update_control(|_| {}).is_ok()
    }
}
