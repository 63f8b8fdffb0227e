//! Quorum arithmetic.

use super::{Ack, Mode};
use crate::Lsn;

/// Returns the positions that `needed` of the `counted` standbys have reached. A mode that too few
/// have reached is zero, and so is every mode if none is needed. It may reorder `counted`.
#[inline]
pub(super) fn quorum_positions(needed: usize, counted: &mut [Ack]) -> Ack {
    if !(1..=counted.len()).contains(&needed) {
        return Ack::default();
    }
    Ack::from_fn(|mode| nth_highest(counted, needed, |ack| ack.get(mode)))
}

/// Returns how many more standbys must pass `covered`, which is their [`quorum_positions`], before
/// it rises in any mode.
pub(super) fn missing(needed: usize, counted: &[Ack], covered: Ack) -> usize {
    let ahead = |mode| counted.iter().filter(|ack| ack.get(mode) > covered.get(mode)).count();
    needed - Mode::ALL.map(ahead).into_iter().fold(0, usize::max)
}

#[inline]
fn nth_highest(acks: &mut [Ack], n: usize, position: impl Fn(&Ack) -> Lsn) -> Lsn {
    match (&*acks, n) {
        // Two of three is the usual majority, and needs no sorting.
        ([a, b, c], 2) => {
            let (a, b, c) = (position(a), position(b), position(c));
            a.min(b).max(a.max(b).min(c))
        }
        _ => position(acks.select_nth_unstable_by_key(acks.len() - n, &position).1),
    }
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_mode_is_the_position_that_enough_have_reached() {
        for (needed, flushed, released) in [
            (0, &[30][..], 0),
            (1, &[], 0),
            (1, &[10, 30, 20], 30),
            (2, &[30], 0),
            (2, &[30, 10], 10),
            (2, &[30, 10, 20], 20),
            (3, &[30, 10, 20, 20, 50], 20),
        ] {
            let positions = quorum_positions(needed, &mut acks(flushed));
            assert_eq!(positions, Ack::flushed(released), "{needed} of {flushed:?}");
        }
    }

    #[test]
    fn those_ahead_of_the_quorum_are_not_missing() {
        for (flushed, expected) in
            [(&[][..], 3), (&[10], 2), (&[10, 10, 10], 3), (&[20, 10, 10, 5], 2), (&[5, 9, 7], 1)]
        {
            let covered = quorum_positions(3, &mut acks(flushed));
            assert_eq!(missing(3, &acks(flushed), covered), expected, "{flushed:?}");
        }
    }

    fn acks(flushed: &[u64]) -> Vec<Ack> {
        flushed.iter().map(|&lsn| Ack::flushed(lsn)).collect()
    }
}
