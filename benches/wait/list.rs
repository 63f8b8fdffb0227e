//! The baseline to beat: PostgreSQL's sorted queue at its best.
//!
//! It is doubly linked in a slab under a mutex and inserts from the tail. It does not allocate once
//! warm, cancels in constant time and wakes after the unlock. The publisher frees the nodes that it
//! covers, so a wait takes the lock just once, and one that is already covered not at all.

use std::ops::DerefMut;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Waker};

use arrayvec::ArrayVec;

use crate::contenders::Contender;

/// Which mutex is faster depends on the workload, so the list runs with both.
pub(crate) trait Lock: Default + Send + Sync + 'static {
    fn lock(&self) -> impl DerefMut<Target = Queue>;
}

pub(crate) type Std = std::sync::Mutex<Queue>;
pub(crate) type ParkingLot = parking_lot::Mutex<Queue>;

impl Lock for Std {
    fn lock(&self) -> impl DerefMut<Target = Queue> {
        self.lock().unwrap()
    }
}

impl Lock for ParkingLot {
    fn lock(&self) -> impl DerefMut<Target = Queue> {
        self.lock()
    }
}

#[derive(Default)]
pub(crate) struct List<L> {
    /// Written under the lock.
    position: AtomicU64,
    queue: L,
}

/// Node 0 is the sentinel of the ring, and stands for "none" in `free`.
pub(crate) struct Queue {
    nodes: Vec<Node>,
    free: u32,
}

#[derive(Default)]
struct Node {
    lsn: u64,
    previous: u32,
    next: u32,
    waker: Option<Waker>,
}

impl Default for Queue {
    fn default() -> Queue {
        Queue { nodes: vec![Node::default()], free: 0 }
    }
}

impl Queue {
    fn node(&mut self, index: u32) -> &mut Node {
        &mut self.nodes[index as usize]
    }

    fn insert(&mut self, lsn: u64, waker: Waker) -> u32 {
        let mut previous = self.node(0).previous;
        while self.node(previous).lsn > lsn {
            previous = self.node(previous).previous;
        }
        let next = self.node(previous).next;
        if self.free == 0 {
            self.free = self.nodes.len() as u32;
            self.nodes.push(Node::default());
        }
        let index = self.free;
        self.free = self.node(index).next;
        *self.node(index) = Node { lsn, previous, next, waker: Some(waker) };
        self.node(previous).next = index;
        self.node(next).previous = index;
        index
    }

    fn remove(&mut self, index: u32) -> Option<Waker> {
        let Node { previous, next, .. } = *self.node(index);
        self.node(previous).next = next;
        self.node(next).previous = previous;
        self.node(index).next = std::mem::replace(&mut self.free, index);
        self.node(index).waker.take()
    }

    fn pop_covered(&mut self, position: u64) -> Option<Waker> {
        let head = self.node(0).next;
        if head != 0 && self.node(head).lsn <= position { self.remove(head) } else { None }
    }
}

impl<L: Lock> Contender for List<L> {
    fn new(_: usize) -> Self {
        List::default()
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        Wait { list: self, lsn, node: 0 }
    }

    fn advance(&self, lsn: u64) {
        if self.position.load(Acquire) >= lsn {
            return;
        }
        let mut wakers = ArrayVec::<Waker, 128>::new();
        loop {
            let mut queue = self.queue.lock();
            self.position.store(lsn.max(self.position.load(Relaxed)), Release);
            while !wakers.is_full()
                && let Some(waker) = queue.pop_covered(lsn)
            {
                wakers.push(waker);
            }
            drop(queue);
            let more = wakers.is_full();
            wakers.drain(..).for_each(Waker::wake);
            if !more {
                return;
            }
        }
    }
}

struct Wait<'a, L: Lock> {
    list: &'a List<L>,
    lsn: u64,
    /// Ours only while the position is below `lsn`.
    node: u32,
}

impl<L: Lock> Wait<'_, L> {
    fn is_covered(&self) -> bool {
        self.list.position.load(Acquire) >= self.lsn
    }
}

impl<L: Lock> Future for Wait<'_, L> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_covered() {
            let waker = cx.waker().clone();
            let mut queue = self.list.queue.lock();
            if !self.is_covered() {
                match self.node {
                    0 => self.node = queue.insert(self.lsn, waker),
                    node => queue.node(node).waker = Some(waker),
                }
                return Poll::Pending;
            }
        }
        self.node = 0;
        Poll::Ready(())
    }
}

impl<L: Lock> Drop for Wait<'_, L> {
    fn drop(&mut self) {
        if self.node != 0 && !self.is_covered() {
            let mut queue = self.list.queue.lock();
            if !self.is_covered() {
                queue.remove(self.node);
            }
        }
    }
}
