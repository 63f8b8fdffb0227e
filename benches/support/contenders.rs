//! Ways to wait for a position. Each is the best that we could write of its kind.

#![allow(refining_impl_trait, reason = "a wait may give any output")]

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::task::Poll;

use atomic_waker::AtomicWaker;
use commitwait::{Publisher, Watermark};
use tokio::sync::{oneshot, watch};
use wmark::{AsyncCloser, AsyncWaterMark, TokioSpawner};

/// A way to wait for a position. In every workload, no two waits have the same position.
pub(crate) trait Contender: Send + Sync + 'static {
    fn new(waiters: usize) -> Self;
    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send;
    fn advance(&self, lsn: u64);
}

pub(crate) struct Commitwait(Publisher, Watermark);

impl Contender for Commitwait {
    fn new(_: usize) -> Self {
        let (publisher, mark) = commitwait::watermark(0);
        Commitwait(publisher, mark)
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        self.1.wait(lsn)
    }

    fn advance(&self, lsn: u64) {
        self.0.advance(lsn);
    }
}

/// The `wmark` crate, whose own task takes waits and advances from a channel. It needs a runtime,
/// and positions that never fall.
pub(crate) struct Wmark {
    mark: AsyncWaterMark<TokioSpawner>,
    /// Dropping this would end the task.
    _closer: AsyncCloser<TokioSpawner>,
}

impl Contender for Wmark {
    fn new(_: usize) -> Self {
        let (mut mark, closer) = (AsyncWaterMark::new("bench".into()), AsyncCloser::new(1));
        mark.init(closer.clone());
        Wmark { mark, _closer: closer }
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        self.mark.wait_for_mark(lsn)
    }

    /// It is meant to be told when each position begins, too. Leaving that out only saves it work.
    fn advance(&self, lsn: u64) {
        self.mark.done(lsn).unwrap();
    }
}

/// `tokio::sync::watch`, which wakes everyone on every advance.
pub(crate) struct Watch(watch::Sender<u64>);

impl Contender for Watch {
    fn new(_: usize) -> Self {
        Watch(watch::Sender::new(0))
    }

    async fn wait(&self, lsn: u64) {
        self.0.subscribe().wait_for(|&position| position >= lsn).await.unwrap();
    }

    fn advance(&self, lsn: u64) {
        self.0.send_if_modified(|position| {
            let higher = lsn > *position;
            *position = lsn.max(*position);
            higher
        });
    }
}

/// A map of channels under a mutex, with an atomic fast path, sending after the unlock.
#[derive(Default)]
pub(crate) struct Map {
    position: AtomicU64,
    waiters: Mutex<BTreeMap<u64, oneshot::Sender<()>>>,
}

/// Takes a cancelled wait out of the map.
struct Cancel<'a>(&'a Map, u64);

impl Drop for Cancel<'_> {
    fn drop(&mut self) {
        if self.0.position.load(Acquire) < self.1 {
            self.0.waiters.lock().unwrap().remove(&self.1);
        }
    }
}

impl Contender for Map {
    fn new(_: usize) -> Self {
        Map::default()
    }

    async fn wait(&self, lsn: u64) {
        if self.position.load(Acquire) >= lsn {
            return;
        }
        let (sender, receiver) = oneshot::channel();
        {
            let mut waiters = self.waiters.lock().unwrap();
            if self.position.load(Acquire) >= lsn {
                return;
            }
            waiters.insert(lsn, sender);
        }
        let _cancel = Cancel(self, lsn);
        receiver.await.unwrap();
    }

    fn advance(&self, lsn: u64) {
        let mut waiters = self.waiters.lock().unwrap();
        if self.position.load(Acquire) >= lsn {
            return;
        }
        self.position.store(lsn, Release);
        let above = waiters.split_off(&(lsn + 1));
        let covered = std::mem::replace(&mut *waiters, above);
        drop(waiters);
        for sender in covered.into_values() {
            let _ = sender.send(());
        }
    }
}

/// The floor: a ring of wakers indexed by position. It needs dense positions and cannot cancel, so
/// it is no use to anyone, but it shows what the runtime and the wakers cost by themselves.
pub(crate) struct Ring {
    position: AtomicU64,
    wakers: Box<[AtomicWaker]>,
}

impl Ring {
    fn slot(&self, lsn: u64) -> &AtomicWaker {
        &self.wakers[lsn as usize & (self.wakers.len() - 1)]
    }
}

impl Contender for Ring {
    fn new(waiters: usize) -> Self {
        let slots = (2 * waiters).next_power_of_two();
        Ring {
            position: AtomicU64::new(0),
            wakers: (0..slots).map(|_| AtomicWaker::new()).collect(),
        }
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        poll_fn(move |cx| {
            if self.position.load(SeqCst) < lsn {
                self.slot(lsn).register(cx.waker());
            }
            if self.position.load(SeqCst) < lsn { Poll::Pending } else { Poll::Ready(()) }
        })
    }

    fn advance(&self, lsn: u64) {
        let previous = self.position.fetch_max(lsn, SeqCst);
        (previous + 1..=lsn).for_each(|covered| self.slot(covered).wake());
    }
}
