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

use super::contenders::Contender;

/// Which mutex is faster depends on the workload, so the list runs with both.
pub(crate) trait Lock<T>: From<T> + Send + Sync + 'static {
    fn lock(&self) -> impl DerefMut<Target = T>;
}

pub(crate) type Std<const N: usize> = std::sync::Mutex<[Queue; N]>;
pub(crate) type ParkingLot<const N: usize> = parking_lot::Mutex<[Queue; N]>;

impl<const N: usize> Lock<[Queue; N]> for Std<N> {
    fn lock(&self) -> impl DerefMut<Target = [Queue; N]> {
        self.lock().unwrap()
    }
}

impl<const N: usize> Lock<[Queue; N]> for ParkingLot<N> {
    fn lock(&self) -> impl DerefMut<Target = [Queue; N]> {
        self.lock()
    }
}

/// `N` queues under one lock, so that a release of all of them takes it once.
pub(crate) struct List<L, const N: usize> {
    /// The position of each queue. It is written under the lock.
    positions: [AtomicU64; N],
    queues: L,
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

    pub(super) fn insert(&mut self, lsn: u64, waker: Waker) -> u32 {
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

    pub(super) fn set_waker(&mut self, index: u32, waker: Waker) {
        self.node(index).waker = Some(waker);
    }

    pub(super) fn remove(&mut self, index: u32) -> Option<Waker> {
        let Node { previous, next, .. } = *self.node(index);
        self.node(previous).next = next;
        self.node(next).previous = previous;
        self.node(index).next = std::mem::replace(&mut self.free, index);
        self.node(index).waker.take()
    }

    pub(super) fn pop_covered(&mut self, position: u64) -> Option<Waker> {
        let head = self.node(0).next;
        if head != 0 && self.node(head).lsn <= position { self.remove(head) } else { None }
    }
}

impl<L: Lock<[Queue; N]>, const N: usize> List<L, N> {
    pub(crate) fn new() -> Self {
        let queues = L::from(std::array::from_fn(|_| Queue::default()));
        List { positions: std::array::from_fn(|_| AtomicU64::new(0)), queues }
    }

    /// Waits in one queue. Without `FAST_PATH`, a wait takes the lock even if it is covered
    /// already.
    pub(crate) fn wait_in<const FAST_PATH: bool>(
        &self,
        queue: usize,
        lsn: u64,
    ) -> impl Future<Output = ()> + Send {
        Wait::<L, N, FAST_PATH> { list: self, queue, lsn, node: 0 }
    }

    pub(crate) fn would_advance(&self, positions: [u64; N]) -> bool {
        self.positions.iter().zip(positions).any(|(old, new)| old.load(Acquire) < new)
    }

    /// Advances to `positions`, which runs under the lock, and wakes after the unlock.
    pub(crate) fn release(&self, positions: impl FnOnce() -> [u64; N]) {
        let mut wakers = ArrayVec::<Waker, 128>::new();
        let mut queues = self.queues.lock();
        let positions = self.store(positions());
        loop {
            for (queue, position) in queues.iter_mut().zip(positions) {
                while !wakers.is_full()
                    && let Some(waker) = queue.pop_covered(position)
                {
                    wakers.push(waker);
                }
            }
            drop(queues);
            let more = wakers.is_full();
            wakers.drain(..).for_each(Waker::wake);
            if !more {
                return;
            }
            queues = self.queues.lock();
        }
    }

    /// As [`List::release`], but wakes before the unlock.
    pub(crate) fn release_under_lock(&self, positions: impl FnOnce() -> [u64; N]) {
        let mut queues = self.queues.lock();
        for (queue, position) in queues.iter_mut().zip(self.store(positions())) {
            std::iter::from_fn(|| queue.pop_covered(position)).for_each(Waker::wake);
        }
    }

    /// Stores the new positions. The caller holds the lock.
    fn store(&self, positions: [u64; N]) -> [u64; N] {
        for (old, new) in self.positions.iter().zip(positions) {
            old.store(new.max(old.load(Relaxed)), Release);
        }
        positions
    }
}

impl<L: Lock<[Queue; 1]>> Contender for List<L, 1> {
    fn new(_: usize) -> Self {
        List::new()
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        self.wait_in::<true>(0, lsn)
    }

    fn advance(&self, lsn: u64) {
        if self.would_advance([lsn]) {
            self.release(|| [lsn]);
        }
    }
}

struct Wait<'a, L: Lock<[Queue; N]>, const N: usize, const FAST_PATH: bool> {
    list: &'a List<L, N>,
    queue: usize,
    lsn: u64,
    /// The wait's node, which it owns only while the position is below `lsn`.
    node: u32,
}

impl<L: Lock<[Queue; N]>, const N: usize, const FAST_PATH: bool> Wait<'_, L, N, FAST_PATH> {
    /// Returns the index of the queue. With one queue it is a constant, so the choice costs
    /// nothing.
    fn queue(&self) -> usize {
        if N == 1 { 0 } else { self.queue }
    }

    fn is_covered(&self) -> bool {
        self.list.positions[self.queue()].load(Acquire) >= self.lsn
    }
}

impl<L: Lock<[Queue; N]>, const N: usize, const FAST_PATH: bool> Future
    for Wait<'_, L, N, FAST_PATH>
{
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if !FAST_PATH && self.node == 0 || !self.is_covered() {
            let waker = cx.waker().clone();
            let queue = &mut self.list.queues.lock()[self.queue()];
            if !self.is_covered() {
                match self.node {
                    0 => self.node = queue.insert(self.lsn, waker),
                    node => queue.set_waker(node, waker),
                }
                return Poll::Pending;
            }
        }
        self.node = 0;
        Poll::Ready(())
    }
}

impl<L: Lock<[Queue; N]>, const N: usize, const FAST_PATH: bool> Drop
    for Wait<'_, L, N, FAST_PATH>
{
    fn drop(&mut self) {
        if self.node != 0 && !self.is_covered() {
            let queue = &mut self.list.queues.lock()[self.queue()];
            if !self.is_covered() {
                queue.remove(self.node);
            }
        }
    }
}
