//! The two background threads. They decide when the writer's steps run, and nothing else.
//!
//! Each sleeps in watermark waits, which register and then check again, so no append is missed.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_lite::future::or;

use super::Writer;
use super::delay::{CommitDelay, Flush, Queue, SPIN};
use crate::WaitError;
use crate::sync::{block_on_until, poller};
use crate::wal::error::{Error, Result};

/// How far the confirmed position in a standby's control file may lag.
const CONFIRMED_DELAY: Duration = Duration::from_millis(100);

pub(crate) fn spawn(writer: &Arc<Writer>) -> Result<Vec<JoinHandle<()>>> {
    let spawn = |name: &str, run: fn(&Writer)| {
        let own = writer.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| run(&own))).is_err() {
                own.fail(Error::Panicked);
            }
            block_on(own.stop_requested.wait(), None, None);
            _ = catch_unwind(AssertUnwindSafe(|| own.finish()));
            own.open.close(&Error::Panicked);
        });
        thread
            .map_err(writer.dir().context("start a thread for"))
            .inspect_err(|_| _ = writer.finish())
    };
    Ok(vec![spawn("wal-flusher", run_flusher)?, spawn("wal-preparer", run_preparer)?])
}

/// Asks the threads to finish.
///
/// ORDERING: the flag is set with release and read with acquire, so that a thread sees what was
/// done before the request. `listen` and `notify` each have a fence, so no wake-up is lost.
#[derive(Debug, Default)]
pub(super) struct StopSignal {
    is_set: AtomicBool,
    event: Event,
}

impl StopSignal {
    pub(super) fn set(&self) {
        self.is_set.store(true, Release);
        self.event.notify(usize::MAX);
    }

    fn is_set(&self) -> bool {
        self.is_set.load(Acquire)
    }

    async fn wait(&self) {
        let listener = self.event.listen();
        if !self.is_set() {
            listener.await;
        }
    }
}

impl Writer {
    /// Waits until a flush should not be put off: someone waits for one, or the ring is filling.
    /// On a standby, a flush also shows readers what has been confirmed since the last.
    pub(crate) async fn flush_wanted(&self) -> Result<(), WaitError> {
        let appended = async |lsn| self.appended().wait(lsn).await.map(drop);
        let awaited = async {
            self.flushed.demand().await?;
            let unwritten = appended(self.written.get() + 1);
            match &self.visibility {
                Some(visibility) => or(unwritten, visibility.unshown()).await,
                None => unwritten.await,
            }
        };
        or(awaited, appended(self.flush_needed_at())).await
    }

    /// Returns the end at which a quarter of the ring is unwritten. A unit takes at most three
    /// quarters, so no append waits for room before then.
    fn flush_needed_at(&self) -> u64 {
        self.written.get() + self.ring.capacity() / 4
    }
}

/// Returns the future's output, or `None` once `deadline` has passed. It sleeps only after `spin_until`.
fn block_on<F: Future>(
    future: F,
    deadline: Option<Instant>,
    spin_until: Option<Instant>,
) -> Option<F::Output> {
    block_on_until(deadline, spin_until, poller(pin!(future)))
}

/// Runs `work`. Returns `None` if it finds the log stopped, or if `stop` finishes first.
async fn unless_stopped<T>(
    work: impl Future<Output = Result<T, WaitError>>,
    stop: impl Future<Output = ()>,
) -> Option<T> {
    let stop = async {
        stop.await;
        None
    };
    or(async { work.await.ok() }, stop).await
}

enum Woken {
    ToWork,
    /// There is work that nobody waits for, so it is done after a delay.
    ToStartTimer,
}

fn run_flusher(writer: &Writer) {
    let mut stop = pin!(writer.stop_requested.wait());
    // While the log is in use the timer keeps running, or each append would wake this thread to
    // start it. It ticks twice in each delay, and flushes only for what the last tick saw: a
    // caller who flushes for itself never finds this thread queueing for the lock.
    let mut deadline = None;
    let (mut delay, mut spin_until) = (CommitDelay::new(), None);
    let mut end_at_tick = writer.written.get();
    loop {
        let wanted = async { writer.flush_wanted().await.map(|()| Woken::ToWork) };
        let appended = async {
            if deadline.is_some() {
                return pending().await;
            }
            writer.appended().wait(end_at_tick + 1).await.map(|_| Woken::ToStartTimer)
        };
        match block_on(unless_stopped(or(wanted, appended), &mut stop), deadline, spin_until) {
            Some(None) => return,
            Some(Some(Woken::ToWork)) => {
                gather_and_flush(writer, &mut delay);
                spin_until = delay.spins().then(|| Instant::now() + SPIN);
            }
            Some(Some(Woken::ToStartTimer)) | None => {
                let seen = std::mem::replace(&mut end_at_tick, writer.appended.get());
                let is_in_use = end_at_tick > seen;
                deadline = is_in_use.then(|| Instant::now() + writer.settings.flush_delay / 2);
                if writer.written.get() < seen {
                    writer.flush_step();
                }
            }
        }
    }
}

/// Waits for more committers for as long as `delay` allows, flushes, and tells it how that went.
fn gather_and_flush(writer: &Writer, delay: &mut CommitDelay) {
    let observe = || Queue { time: Instant::now(), appends: writer.filled.queued() };
    // The end is read before the count, so that no append comes between them unnoticed.
    let mut end = writer.appended.get();
    let wanted = observe();
    let mut now = wanted;
    while let Some(deadline) = delay.deadline(wanted.time, now)
        && end < writer.flush_needed_at()
    {
        let next = block_on(writer.appended().wait(end + 1), Some(deadline), Some(now.time + SPIN));
        now = observe();
        let Some(Ok(next)) = next else { break };
        end = next.get();
    }
    let mut flusher = writer.lock_flusher();
    let began = Queue { appends: writer.write(&mut flusher), ..now };
    writer.sync(flusher, || {
        delay.record(Flush { wanted, began, ended: observe() });
        writer.is_gathering.store(delay.expects_several(), Relaxed);
    });
}

fn run_preparer(writer: &Writer) {
    let mut stop = pin!(writer.stop_requested.wait());
    let mut deadline: Option<Instant> = None;
    let mut changes_stored = 0;
    while !writer.stop_requested.is_set() && writer.failure.get().is_none() {
        if deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            changes_stored =
                writer.visibility.as_ref().map_or(0, |visibility| visibility.changes.get());
            writer.store_confirmed_step();
        }
        let due = writer.preparer.due().min(writer.metadata.checkpoint_due());
        let due = async { writer.written().wait(due).await.map(|_| Woken::ToWork) };
        let confirmed = async {
            match &writer.visibility {
                Some(visibility) if deadline.is_none() => {
                    let change = visibility.changes.watermark().wait(changes_stored + 1);
                    change.await.map(|_| Woken::ToStartTimer)
                }
                _ => pending().await,
            }
        };
        match block_on(unless_stopped(or(confirmed, due), &mut stop), deadline, None) {
            Some(None) => return,
            Some(Some(Woken::ToStartTimer)) => deadline = Some(Instant::now() + CONFIRMED_DELAY),
            Some(Some(Woken::ToWork)) => _ = writer.prepare_step(),
            None => {}
        }
    }
}
