//! Ways to wait for a position, built from crossbeam-queue, atomic-waker and event-listener.

#![allow(refining_impl_trait, reason = "a wait may give any output")]

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use atomic_waker::AtomicWaker;
use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use event_listener::{Event, IntoNotification, listener};

use crate::support::contenders::Contender;

/// Waiters push themselves onto a `SegQueue`, which one advancer at a time drains and sorts. An
/// advancer that stalls therefore holds up every wait.
///
/// ORDERING: a waiter pushes and then reads the position, and an advancer raises the position and
/// then pops. A push is a `SeqCst` exchange, so one of the two sees the other.
pub(crate) struct Queue<W> {
    position: CachePadded<AtomicU64>,
    arrivals: SegQueue<(u64, W)>,
    /// No thread ever waits for this lock. An advancer that finds it taken leaves its work to the
    /// holder.
    sorted: CachePadded<Mutex<Sorted<W>>>,
}

/// Most waits arrive in order, and cost only a push and a pop. The rest go in a map.
struct Sorted<W> {
    in_order: VecDeque<(u64, W)>,
    late: BTreeMap<u64, W>,
}

impl<W> Queue<W> {
    fn empty(waiters: usize) -> Self {
        let sorted = Sorted { in_order: VecDeque::with_capacity(waiters), late: BTreeMap::new() };
        let sorted = Mutex::new(sorted).into();
        Queue { position: CachePadded::default(), arrivals: SegQueue::new(), sorted }
    }

    fn poll(&self, lsn: u64) -> Poll<()> {
        if self.position.load(SeqCst) < lsn { Poll::Pending } else { Poll::Ready(()) }
    }

    fn advance_and_wake(&self, lsn: u64, wake: impl Fn(W)) {
        self.position.fetch_max(lsn, SeqCst);
        // ORDERING: with the fence below, either this thread gets the lock or its holder sees
        // `lsn`.
        fence(SeqCst);
        while let Ok(mut sorted) = self.sorted.try_lock() {
            let position = self.position.load(SeqCst);
            let Sorted { in_order, late } = &mut *sorted;
            while let Some((lsn, waiter)) = self.arrivals.pop() {
                match in_order.back() {
                    _ if lsn <= position => wake(waiter),
                    // A wait that has pushed again replaces its earlier waker.
                    Some(&(last, _)) if lsn < last => drop(late.insert(lsn, waiter)),
                    _ => in_order.push_back((lsn, waiter)),
                }
            }
            let covered = in_order.iter().take_while(|(lsn, _)| *lsn <= position).count();
            in_order.drain(..covered).for_each(|(_, waiter)| wake(waiter));
            while let Some(entry) = late.first_entry().filter(|entry| *entry.key() <= position) {
                wake(entry.remove());
            }
            drop(sorted);
            fence(SeqCst);
            if self.position.load(SeqCst) == position {
                return;
            }
        }
    }
}

/// A queue of plain wakers. It cannot cancel: a dropped wait keeps its task allocated until the
/// position passes it.
impl Contender for Queue<Waker> {
    fn new(waiters: usize) -> Self {
        Queue::empty(waiters)
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        poll_fn(move |cx| {
            if self.poll(lsn).is_ready() {
                return Poll::Ready(());
            }
            self.arrivals.push((lsn, cx.waker().clone()));
            self.poll(lsn)
        })
    }

    fn advance(&self, lsn: u64) {
        self.advance_and_wake(lsn, Waker::wake);
    }
}

/// A queue with an `AtomicWaker` for each wait. A dropped wait frees its task, though its entry
/// stays until the position passes it.
impl Contender for Queue<Arc<AtomicWaker>> {
    fn new(waiters: usize) -> Self {
        Queue::empty(waiters)
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        let mut registered = None::<TakeOnDrop>;
        poll_fn(move |cx| {
            if self.poll(lsn).is_ready() {
                // The advancer takes the waker, so there is nothing to cancel.
                registered.iter_mut().for_each(|registered| registered.0 = None);
                return Poll::Ready(());
            }
            if let Some(TakeOnDrop(Some(waker))) = &registered {
                waker.register(cx.waker());
            } else {
                let waker = Arc::new(AtomicWaker::new());
                waker.register(cx.waker());
                self.arrivals.push((lsn, Arc::clone(&waker)));
                registered = Some(TakeOnDrop(Some(waker)));
            }
            self.poll(lsn)
        })
    }

    fn advance(&self, lsn: u64) {
        self.advance_and_wake(lsn, |waker| waker.wake());
    }
}

struct TakeOnDrop(Option<Arc<AtomicWaker>>);

impl Drop for TakeOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|waker| drop(waker.take()));
    }
}

/// `N` events, where `N` is a power of two. A wait for `lsn` listens to event `lsn % N`.
///
/// With one event, every advance wakes every wait. A wheel of many wakes few waits early, but an
/// advance costs as much as the distance that it moves, so positions must be dense.
pub(crate) struct Events<const N: usize> {
    position: CachePadded<AtomicU64>,
    events: Box<[Event]>,
}

impl<const N: usize> Contender for Events<N> {
    /// A wheel grows beyond `N` if it must, so that each waiter has an event of its own.
    fn new(waiters: usize) -> Self {
        let count = if N == 1 { 1 } else { N.max(waiters.next_power_of_two()) };
        let events = (0..count).map(|_| Event::new()).collect();
        Events { position: CachePadded::default(), events }
    }

    async fn wait(&self, lsn: u64) {
        while self.position.load(Acquire) < lsn {
            // This listener lives in the future, so it does not allocate. Listening has a fence.
            listener!(self.event(lsn) => listener);
            if self.position.load(Acquire) < lsn {
                listener.await;
            }
        }
    }

    fn advance(&self, lsn: u64) {
        let previous = self.position.fetch_max(lsn, SeqCst);
        // ORDERING: this pairs with a listener's fence, and serves all the notifications below.
        fence(SeqCst);
        for covered in (previous + 1..=lsn).take(self.events.len()) {
            self.event(covered).notify(usize::MAX.relaxed());
        }
    }
}

impl<const N: usize> Events<N> {
    fn event(&self, lsn: u64) -> &Event {
        &self.events[lsn as usize & (self.events.len() - 1)]
    }
}
