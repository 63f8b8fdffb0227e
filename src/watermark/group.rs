//! Watermarks that move together, as those of a quorum's three modes do.

use std::array;
use std::ops::Deref;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::demand::DemandWaiters;
use super::{Shared, Wakeups, Watermark};
use crate::Lsn;
use crate::sync::AtomicU64;
use crate::sync::Ordering::{Acquire, Release, SeqCst};

const SIZE: usize = 3;

/// Three watermarks with no [`Publisher`](super::Publisher). An advance has two halves,
/// [`Group::raise`] and [`Group::sweep`], so that any thread can finish what another has begun.
#[derive(Clone)]
pub(crate) struct Group {
    line: Arc<CachePadded<Line>>,
    /// Clones of a group share these, so that [`Group::is_watched`] need not count them.
    marks: Arc<[Watermark; SIZE]>,
}

/// All that a group's publishers write. It is one cache line, so that a publisher on another core
/// than the last fetches one line and not three.
struct Line {
    /// ORDERING: these are `SeqCst`; see [`Shared`].
    positions: [AtomicU64; SIZE],
    /// For each watermark, a position up to which a sweep has finished. It falls if an earlier
    /// sweep finishes later, which only costs another sweep.
    ///
    /// ORDERING: release and acquire, so that whoever skips a sweep sees the wake-ups of that one.
    swept: [AtomicU64; SIZE],
}

impl Group {
    pub(crate) fn new(start: [Lsn; SIZE]) -> Group {
        Group::with_demand(start, |_| Arc::default())
    }

    /// Returns a group at zero, whose waits wake those who await demand on the corresponding
    /// watermark of `first`. They find out why through [`SharedDemand`](super::SharedDemand).
    pub(crate) fn sharing_demand_with(first: &[Watermark; SIZE]) -> Group {
        Group::with_demand([Lsn::ZERO; SIZE], |index| Arc::clone(&first[index].shared.await_demand))
    }

    fn with_demand(
        start: [Lsn; SIZE],
        demand: impl Fn(usize) -> Arc<CachePadded<DemandWaiters>>,
    ) -> Group {
        let line = Line::new(start);
        let mark = |index| {
            let position = PositionCell { line: Arc::clone(&line), index };
            Watermark { shared: Arc::new(Shared::new(position, demand(index))) }
        };
        Group { marks: Arc::new(array::from_fn(mark)), line }
    }

    /// Returns whether `marks` are clones of this group's watermarks.
    pub(crate) fn has(&self, marks: &[Watermark; SIZE]) -> bool {
        Arc::ptr_eq(&self.marks[0].shared, &marks[0].shared)
    }

    /// Returns whether a clone of one of the watermarks, or a wait that owns one, is still alive.
    pub(crate) fn is_watched(&self) -> bool {
        self.marks.iter().any(|mark| Arc::strong_count(&mark.shared) > 1)
    }

    /// Returns whether raising the watermarks to `lsns` would move none of them.
    #[inline]
    pub(crate) fn has_reached(&self, lsns: [Lsn; SIZE]) -> bool {
        self.line.positions.iter().zip(lsns).all(|(now, lsn)| now.load(SeqCst) >= lsn.get())
    }

    /// Raises each watermark without waking anyone, and returns whether any moved.
    /// [`Group::sweep`] must follow.
    #[inline]
    pub(crate) fn raise(&self, lsns: [Lsn; SIZE]) -> bool {
        let mut moved = false;
        for (now, lsn) in self.line.positions.iter().zip(lsns.map(Lsn::get)) {
            moved |= raise(now, lsn) < lsn;
        }
        moved && !self.marks[0].shared.is_closed()
    }

    /// Returns whether raising the watermarks to `lsns`, and sweeping them, would do nothing.
    #[inline(always)]
    pub(crate) fn has_swept(&self, lsns: [Lsn; SIZE]) -> bool {
        let Line { positions, swept } = &**self.line;
        (0..SIZE).all(|index| {
            let position = positions[index].load(SeqCst);
            lsns[index].get() <= position && position <= swept[index].load(Acquire)
        })
    }

    /// Wakes the waits that the positions cover, unless a sweep that far has finished. One that has
    /// only begun is not enough, since its thread may have stalled.
    #[inline]
    pub(crate) fn sweep(&self, wakeups: &mut Wakeups) {
        let Line { positions, swept } = &**self.line;
        for ((position, swept), mark) in positions.iter().zip(swept).zip(&*self.marks) {
            let position = position.load(SeqCst);
            if swept.load(Acquire) < position {
                mark.shared.wake_up_to(Lsn::new(position), wakeups);
                swept.store(position, Release);
            }
        }
    }
}

impl Deref for Group {
    type Target = [Watermark; SIZE];

    #[inline]
    fn deref(&self) -> &[Watermark; SIZE] {
        &self.marks
    }
}

impl Line {
    fn new(start: [Lsn; SIZE]) -> Arc<CachePadded<Line>> {
        let words = || start.map(|lsn| AtomicU64::new(lsn.get()));
        Arc::new(CachePadded::new(Line { positions: words(), swept: words() }))
    }
}

/// Does what `fetch_max` does, but writes nothing if the position is high enough already.
#[inline]
fn raise(position: &AtomicU64, lsn: u64) -> u64 {
    let mut now = position.load(SeqCst);
    while now < lsn
        && let Err(found) = position.compare_exchange(now, lsn, SeqCst, SeqCst)
    {
        now = found;
    }
    now
}

/// Where a watermark keeps its position: in its group's line, or else in a line of its own.
pub(super) struct PositionCell {
    line: Arc<CachePadded<Line>>,
    index: usize,
}

impl PositionCell {
    pub(super) fn alone(start: Lsn) -> PositionCell {
        PositionCell { line: Line::new([start; SIZE]), index: 0 }
    }
}

impl Deref for PositionCell {
    type Target = AtomicU64;

    #[inline]
    fn deref(&self) -> &AtomicU64 {
        &self.line.positions[self.index]
    }
}
