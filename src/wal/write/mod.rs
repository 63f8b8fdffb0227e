//! The writer of an open log.
//!
//! A record passes three watermarks, and each stands at the end of a unit:
//!
//! 1. A writer claims [`space`], and may wait for it. With no further wait it reserves a position,
//!    copies into the ring, and marks its unit as [`filled`]. This moves `appended`.
//! 2. Whoever holds the [`flusher`] captures `appended` and writes that much. This moves `written`,
//!    and releases the space. The bytes stay in the ring for readers until it is used again.
//! 3. It syncs, and moves `flushed` to the position that it captured, never to a fresher one.
//!
//! Appends gather during a sync, and the next sync takes them all; that is the group commit. It
//! may also [`delay`] for the committers whom the last one woke.
//!
//! No method here starts a thread or reads a clock. The [`threads`] only call the `*_step`
//! methods when they are due, and a simulation can do the same.

mod append;
mod delay;
pub(super) mod filled;
mod flusher;
mod metadata;
mod preparer;
mod room;
pub(super) mod space;
mod spares;
pub(super) mod threads;
mod visibility;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, TryLockError};

pub(super) use self::append::{Author, Unit};
use self::filled::Filled;
use self::flusher::Flusher;
use self::metadata::Metadata;
pub(crate) use self::metadata::Pin;
use self::preparer::Preparer;
use self::space::Space;
use self::threads::StopSignal;
use self::visibility::Visibility;
use super::counters::Counters;
use super::dir::Dir;
use super::error::{Error, Result};
use super::format::control::{Control, State};
use super::format::names::Positioned;
use super::mark::Mark;
use super::read::Source;
use super::ring::Ring;
use super::segments::Segments;
use super::settings::Settings;
use super::storage::Lock;
use crate::sync::{Mutex, MutexGuard};
use crate::{Lsn, Watermark};

#[derive(Debug)]
pub(crate) struct Writer {
    pub(super) settings: Settings,
    pub(super) source: Arc<Source>,
    ring: Arc<Ring>,
    space: Space,
    /// A watermark, and how far beyond it the log may end before appends wait.
    limit: OnceLock<(Watermark, u64)>,
    /// Appends also wait until this has moved.
    gate: OnceLock<Watermark>,
    filled: Filled,
    appended: Mark,
    written: Mark,
    flushed: Mark,
    /// Limits what readers see. Only a standby has one.
    visibility: Option<Visibility>,
    flusher: Mutex<Flusher>,
    /// Whether the flusher's thread is gathering committers, who then leave the flush to it.
    ///
    /// ORDERING: this is relaxed, since that thread flushes for every waiter in either case.
    is_gathering: AtomicBool,
    preparer: Preparer,
    metadata: Metadata,
    /// ORDERING: this is relaxed, since it is only a statistic.
    flushes: AtomicU64,
    /// The first failure. It is set before anything is closed because of it.
    failure: OnceLock<Error>,
    stop_requested: StopSignal,
    /// This never moves, and is closed once `outcome` is set and the directory is unlocked. It is
    /// not an `Event`, because it runs users' wakers, and an `Event` would do that under its lock.
    open: Mark,
    outcome: OnceLock<Result<()>>,
}

impl Writer {
    /// Stores `control`, and takes over recovered files that end at its `synced`.
    pub(super) fn open(
        dir: &Dir,
        dir_lock: Lock,
        mut control: Control,
        settings: Settings,
        is_standby: bool,
    ) -> Result<Self> {
        // The buffers come first, so that a lack of memory stores no new epoch or role.
        let end = control.synced;
        let ring = Arc::new(Ring::new(end, settings.buffer_bytes)?);
        let filled = Filled::new(end, settings.buffer_bytes)?;

        control.state = State::Open;
        control.window_bytes = settings.window_bytes;
        control.payload_bytes_max = control.payload_bytes_max.max(settings.payload_bytes_max());
        dir.store_control(&control)?;
        dir.remove_all(Positioned::Start, |_| true)?;

        tracing::debug!(dir = ?dir.path(), lsn = %Lsn::new(end), "the log is open");
        let bytes = control.segment_bytes;
        if settings.segment_bytes.is_some_and(|asked| asked != bytes) {
            let dir = dir.path();
            tracing::warn!(?dir, bytes, "the log keeps the segment size that it has");
        }
        let segments = Segments { dir: dir.clone(), bytes, direct: settings.direct_io };
        let (appended, flushed) = (Mark::new(end), Mark::new(end));
        let visibility = is_standby.then(|| Visibility::open(dir, &control)).transpose()?;
        let (durable, newest) = match &visibility {
            Some(visibility) => (&visibility.visible, &visibility.visible),
            None => (&flushed, &appended),
        };
        let source = Source::new(&control, segments.clone(), Some(ring.clone()), durable, newest);
        source.find_missing_segments(end)?;
        let preparer = Preparer::new(segments.clone(), settings.max_spare_segments);
        let flusher = Flusher::open(segments, &preparer, end, control.window_bytes)?;
        Ok(Self {
            settings,
            source: Arc::new(source),
            ring,
            space: Space::new(settings.buffer_bytes),
            limit: OnceLock::new(),
            gate: OnceLock::new(),
            filled,
            appended,
            written: Mark::new(end),
            flushed,
            visibility,
            flusher: Mutex::new(flusher),
            is_gathering: AtomicBool::new(false),
            preparer,
            metadata: Metadata::new(control, dir_lock),
            flushes: AtomicU64::new(0),
            failure: OnceLock::new(),
            stop_requested: StopSignal::default(),
            open: Mark::new(0),
            outcome: OnceLock::new(),
        })
    }

    /// Returns the end of the units that are wholly copied into the ring.
    pub(crate) fn appended(&self) -> &Watermark {
        self.appended.watermark()
    }

    /// Returns the end of the units that the operating system has. Waiting here does not ask for a
    /// flush.
    pub(crate) fn written(&self) -> &Watermark {
        self.written.watermark()
    }

    pub(crate) fn flushed(&self) -> &Watermark {
        self.flushed.watermark()
    }

    /// Returns the end of what readers are shown as flushed. On a standby, that is also confirmed.
    pub(crate) fn visible(&self) -> &Watermark {
        &self.source.durable
    }

    /// Returns `true` if the disk has room for the segment after the current one. This blocks.
    pub(crate) fn find_room(&self) -> bool {
        self.preparer.find_room(self.written.get())
    }

    /// Returns `true` if the disk had no room for the next segment when it was last asked.
    pub(crate) fn lacks_room(&self) -> bool {
        self.preparer.lacks_room()
    }

    /// Returns the failure that has stopped the log, if one has.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    pub(super) fn counters(&self) -> Counters {
        Counters {
            flushes: self.flushes.load(Relaxed),
            flushed_bytes: self.flushed.get() - self.ring.base(),
            reads: self.source.counters(),
        }
    }

    /// Writes and syncs all that is appended, after any flush under way. Returns whether there was
    /// anything to flush.
    pub(crate) fn flush_step(&self) -> bool {
        self.flush(self.lock_flusher())
    }

    fn lock_flusher(&self) -> MutexGuard<'_, Flusher> {
        self.flusher.lock().unwrap_or_else(|poisoned| {
            self.fail(Error::Panicked);
            poisoned.into_inner()
        })
    }

    /// Flushes on this thread, unless another thread is flushing, or gathering committers for a flush.
    pub(super) fn try_flush(&self) {
        if self.is_gathering.load(Relaxed) {
            return;
        }
        match self.flusher.try_lock() {
            Ok(flusher) => _ = self.flush(flusher),
            Err(TryLockError::Poisoned(_)) => self.fail(Error::Panicked),
            Err(TryLockError::WouldBlock) => {}
        }
    }

    /// Does the first half of a flush, so that a simulation can let time pass before the second.
    #[cfg(all(any(test, commitwait_fuzz), feature = "replication", not(commitwait_loom)))]
    pub(crate) fn write_step(&self) {
        self.write(&mut crate::sync::lock(&self.flusher));
    }

    #[cfg(all(any(test, commitwait_fuzz), feature = "replication", not(commitwait_loom)))]
    pub(crate) fn sync_step(&self) {
        self.sync(crate::sync::lock(&self.flusher), || {});
    }

    fn flush(&self, mut flusher: MutexGuard<'_, Flusher>) -> bool {
        self.write(&mut flusher);
        self.sync(flusher, || {})
    }

    /// Writes all that is appended, and returns how many appends that was.
    fn write(&self, flusher: &mut Flusher) -> u64 {
        let appends = self.filled.take_queued();
        let (from, target) = (flusher.written(), self.appended.get());
        if from < target && self.attempt(|| flusher.write(&self.ring, &self.preparer, target)) {
            self.space.release(target - from);
            self.written.advance(target);
        }
        appends
    }

    /// Syncs what is written. If that was anything, it calls `on_synced` before it wakes the waiters.
    fn sync(&self, mut flusher: MutexGuard<'_, Flusher>, on_synced: impl FnOnce()) -> bool {
        let (from, target) = (flusher.synced(), flusher.written());
        if !self.attempt(|| flusher.sync()) {
            return false;
        }
        if from < target {
            self.flushes.fetch_add(1, Relaxed);
            on_synced();
        }
        // The next flush may start while these waiters are being woken.
        drop(flusher);
        let shown = self.visibility.as_ref().map(|it| (&it.visible, it.prepare_to_show(target)));
        self.flushed.advance(target);
        shown.into_iter().for_each(|(visible, lsn)| visible.advance(lsn));
        from < target
    }

    /// Runs `work`, and stops the log if it fails. The caller holds the flusher's lock, so the next
    /// holder sees a failure and does not retry.
    fn attempt(&self, work: impl FnOnce() -> Result<()>) -> bool {
        self.failure.get().is_none() && work().map_err(|error| self.fail(error)).is_ok()
    }

    /// Does one piece of the work that is kept off the commit path. Returns whether any was due.
    pub(crate) fn prepare_step(&self) -> bool {
        let written = self.written.get();
        let step = || Ok(self.checkpoint_step(written)? || self.preparer.step(written)?);
        self.failure.get().is_none()
            && step().unwrap_or_else(|error| {
                // `Closed` only means that the step came after `finish`.
                if !matches!(error, Error::Closed) {
                    self.fail(error);
                }
                false
            })
    }

    /// Stops the log for good. The watermarks stay where they are.
    pub(super) fn fail(&self, error: Error) {
        let cause = self.failure.get_or_init(|| {
            tracing::error!(dir = ?self.dir().path(), error = ?error.to_string(), "the log has stopped");
            error
        });
        self.ring.seal();
        self.close_watermarks(cause);
    }

    fn close_watermarks(&self, cause: &Error) {
        self.space.close(cause);
        self.flushed.close(cause);
        self.visibility.iter().for_each(|visibility| visibility.visible.close(cause));
        self.written.close(cause);
        self.appended.close(cause);
    }

    /// Refuses new appends, and returns the log's final end.
    pub(crate) fn refuse_appends(&self) -> u64 {
        let end = self.ring.seal();
        self.space.close(&Error::Closed);
        end
    }

    /// Refuses new appends, and asks the threads to finish. Returns the log's final end.
    pub(super) fn stop(&self) -> u64 {
        let end = self.refuse_appends();
        self.stop_requested.set();
        end
    }

    /// Flushes what was appended, stores a clean close and unlocks the directory, once.
    pub(super) fn finish(&self) -> Result<()> {
        let outcome = self.outcome.get_or_init(|| {
            // Writers that have reserved are copying, and wait for nothing.
            _ = self.appended().wait_blocking(self.stop());
            self.flush_step();
            self.preparer.stop();
            self.close_metadata()
        });
        self.close_watermarks(&Error::Closed);
        self.open.close(&Error::Closed);
        outcome.clone()
    }

    /// Waits for another thread to [`finish`](Self::finish).
    pub(super) async fn finished(&self) -> Result<()> {
        self.open.watermark().closed().await;
        self.outcome.get().cloned().unwrap_or(Err(Error::Panicked))
    }
}
