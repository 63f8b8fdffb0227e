//! Waits and advances on one thread, with no executor, so that only their own work is measured.

use super::workloads::Waits;

/// Keeps `waiters` waits outstanding. Each round advances by `step`, completes the waits that this
/// covers, and starts as many.
#[derive(Clone, Copy)]
pub(crate) struct Cycle {
    pub(crate) waiters: u64,
    pub(crate) step: u64,
    /// Whether each 32 waits start out of order. There must then be that many more than `step`.
    pub(crate) scrambled: bool,
}

/// Says before each round whether there is to be one, given the number of waits completed so far.
pub(crate) type GoOn<'a> = &'a mut dyn FnMut(u64) -> bool;

impl Cycle {
    pub(crate) const fn new(waiters: u64, step: u64) -> Cycle {
        Cycle { waiters, step, scrambled: false }
    }

    pub(crate) fn run<F: Future>(
        self,
        go_on: GoOn<'_>,
        wait: impl Fn(u64) -> F,
        mut advance: impl FnMut(u64),
    ) {
        let flipped = if self.scrambled { 0b10101 } else { 0 };
        let places = (self.waiters + 2 * flipped).next_power_of_two();
        let (mut waits, place) = (Waits::new(places), |index| index & (places - 1));
        let (mut started, mut position) = (0, 0);
        while go_on(position) {
            while started < position + self.waiters {
                let index = started ^ flipped;
                waits.start(place(index), wait(index + 1));
                started += 1;
            }
            advance(position + self.step);
            (position..position + self.step).for_each(|index| waits.finish(place(index)));
            position += self.step;
        }
    }
}
