//! The two background threads. They decide when the writer's steps run, and nothing else.
//!
//! Each sleeps in watermark waits, which register and then check again, so no append is missed.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::Writer;
use crate::WaitError;
use crate::wal::error::{Error, Result};

/// How long the flusher watches for the next commit before it sleeps. Waking a thread costs a
/// good part of a fast sync, and a lone client would pay that on every commit.
const SPIN: Duration = Duration::from_micros(100);

/// How stale a standby's stored confirmed position may be.
const CONFIRMED_DELAY: Duration = Duration::from_millis(100);

pub(crate) fn spawn(writer: &Arc<Writer>) -> Result<Vec<JoinHandle<()>>> {
    let spawn = |name: &str, run: fn(&Writer)| {
        let own = writer.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| run(&own))).is_err() {
                own.fail(Error::Panicked);
            }
            _ = Sleeper::new().block_on(own.running.watermark().closed(), None);
            _ = catch_unwind(AssertUnwindSafe(|| own.finish()));
            own.open.close(&Error::Panicked);
        });
        thread
            .map_err(writer.dir().context("start a thread for"))
            .inspect_err(|_| _ = writer.finish())
    };
    Ok(vec![spawn("wal-flusher", run_flusher)?, spawn("wal-preparer", run_preparer)?])
}

impl Writer {
    /// Waits until a flush should not be put off: someone waits for one, or the ring is filling.
    ///
    /// A unit takes at most three quarters of the ring, so the second covers writers who wait.
    pub(crate) async fn flush_wanted(&self) -> Result<(), WaitError> {
        let awaited = async {
            self.flushed.demand().await?;
            self.appended().wait(self.written.get() + 1).await
        };
        let filling = self.appended().wait(self.written.get() + self.ring.capacity() / 4);
        first(awaited, filling).await.map(drop)
    }

    /// Runs `future`, unless the log is asked to finish or `future` finds it stopped.
    async fn while_running<T>(
        &self,
        future: impl Future<Output = Result<T, WaitError>>,
    ) -> Option<T> {
        let stopped = async {
            self.running.watermark().closed().await;
            None
        };
        first(async { future.await.ok() }, stopped).await
    }
}

enum Woken {
    ToWork,
    /// There is work that nobody waits for, so it is done after a delay.
    ToStartTimer,
}

fn run_flusher(writer: &Writer) {
    let mut sleeper = Sleeper::new();
    // While the log is in use the timer keeps running, or each append would wake this thread to
    // start it. It ticks twice in each delay, and flushes only for what the last tick saw: a
    // caller who flushes for itself never finds this thread queueing for the lock.
    let mut deadline = None;
    let mut end_at_tick = writer.written.get();
    loop {
        let wanted = async { writer.flush_wanted().await.map(|()| Woken::ToWork) };
        let appended = async {
            if deadline.is_some() {
                return pending().await;
            }
            writer.appended().wait(end_at_tick + 1).await.map(|_| Woken::ToStartTimer)
        };
        match sleeper.block_on(writer.while_running(first(wanted, appended)), deadline) {
            Some(None) => return,
            Some(Some(Woken::ToWork)) => {
                writer.flush_step();
                sleeper.spin_next_time();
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

fn run_preparer(writer: &Writer) {
    let mut sleeper = Sleeper::new();
    let mut deadline: Option<Instant> = None;
    let mut changes_stored = 0;
    while !writer.running.watermark().is_closed() && writer.failure.get().is_none() {
        if deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            changes_stored = writer.gate.as_ref().map_or(0, |gate| gate.changes.get());
            writer.store_confirmed_step();
        }
        let due = writer.preparer.due().min(writer.metadata.checkpoint_due());
        let due = async { writer.written().wait(due).await.map(|_| Woken::ToWork) };
        let confirmed = async {
            match &writer.gate {
                Some(gate) if deadline.is_none() => {
                    let change = gate.changes.watermark().wait(changes_stored + 1);
                    change.await.map(|_| Woken::ToStartTimer)
                }
                _ => pending().await,
            }
        };
        match sleeper.block_on(writer.while_running(first(confirmed, due)), deadline) {
            Some(None) => return,
            Some(Some(Woken::ToStartTimer)) => deadline = Some(Instant::now() + CONFIRMED_DELAY),
            Some(Some(Woken::ToWork)) => _ = writer.prepare_step(),
            None => {}
        }
    }
}

/// The output of whichever future is ready first, preferring `a`.
async fn first<T>(a: impl Future<Output = T>, b: impl Future<Output = T>) -> T {
    let (mut a, mut b) = (pin!(a), pin!(b));
    poll_fn(|cx| match a.as_mut().poll(cx) {
        Poll::Pending => b.as_mut().poll(cx),
        ready => ready,
    })
    .await
}

/// Runs futures on the current thread.
struct Sleeper {
    signal: Arc<Signal>,
    waker: Waker,
    /// Whether the last wait was short enough for spinning to have paid.
    was_brief: bool,
    spin: bool,
}

struct Signal {
    thread: Thread,
    /// ORDERING: Release and Acquire, so that the next poll sees what the waker did.
    woken: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Release);
        self.thread.unpark();
    }
}

impl Sleeper {
    fn new() -> Self {
        let signal = Arc::new(Signal { thread: thread::current(), woken: AtomicBool::new(false) });
        Self { waker: signal.clone().into(), signal, was_brief: false, spin: false }
    }

    fn spin_next_time(&mut self) {
        self.spin = self.was_brief;
    }

    /// The future's output, or `None` once `deadline` has passed.
    fn block_on<F: Future>(&mut self, future: F, deadline: Option<Instant>) -> Option<F::Output> {
        let mut future = pin!(future);
        let began = Instant::now();
        let spin_until = if std::mem::take(&mut self.spin) { began + SPIN } else { began };
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&self.waker))
            {
                self.was_brief = began.elapsed() < 2 * SPIN;
                return Some(output);
            }
            while !(self.signal.woken.load(Relaxed) && self.signal.woken.swap(false, Acquire)) {
                let now = Instant::now();
                match deadline {
                    Some(deadline) if deadline <= now => return None,
                    _ if now < spin_until => thread::yield_now(),
                    Some(deadline) => thread::park_timeout(deadline - now),
                    None => thread::park(),
                }
            }
        }
    }
}
