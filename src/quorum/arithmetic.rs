//! Quorum arithmetic: the positions that enough of some votes have reached, in each mode by itself.
//! The result is zero wherever too few have.

use super::{Ack, Mode, Policy, Quorum};
use crate::Lsn;

/// The most voters of a list, or operands of an expression.
const MAX_VOTES: usize = Quorum::MAX_STANDBYS;
const _: () = assert!(Policy::MAX_LISTS <= MAX_VOTES);

/// Returns the positions that any `needed` of `votes` have reached, or zero if none is needed.
#[inline(always)]
pub(super) fn reached_by_any(needed: usize, votes: impl ExactSizeIterator<Item = Ack>) -> Ack {
    match needed {
        1 => nth_highest::<1>(votes),
        2 => nth_highest::<2>(votes),
        3 => nth_highest::<3>(votes),
        _ => Ack::from_array(reached_by_many(needed, votes)),
    }
}

/// Returns the positions that all of the first `needed` of `votes` have reached.
#[inline(always)]
pub(super) fn reached_by_first(needed: usize, votes: impl Iterator<Item = Ack>) -> Ack {
    let (mut lowest, mut missing) = (Ack::applied(Lsn::MAX), needed);
    for vote in votes {
        (lowest, missing) = (lowest.min(vote), missing - 1);
        if missing == 0 {
            return lowest;
        }
    }
    Ack::default()
}

/// Keeps the highest `N` in order as the votes go by. That needs no memory and no branch.
#[inline(always)]
fn nth_highest<const N: usize>(votes: impl Iterator<Item = Ack>) -> Ack {
    let mut highest = [Ack::default(); N];
    for mut vote in votes {
        for kept in &mut highest {
            (*kept, vote) = (kept.max(vote), kept.min(vote));
        }
    }
    highest[N - 1]
}

/// This returns an array so that its caller copies the result. If it wrote an `Ack` in place, the
/// short cases would have to pass theirs through that memory too, which stalls the processor.
#[inline(never)]
fn reached_by_many(needed: usize, votes: impl ExactSizeIterator<Item = Ack>) -> [Lsn; 3] {
    match votes.len() {
        len if !(1..=len).contains(&needed) => [Lsn::ZERO; 3],
        len if len == needed => reached_by_first(needed, votes).to_array(),
        ..=16 => select::<16>(needed, votes),
        17..=64 => select::<64>(needed, votes),
        65..=256 => select::<256>(needed, votes),
        _ => select::<MAX_VOTES>(needed, votes),
    }
}

/// This is not inlined, so that a few votes do not pay for the stack frame of many.
#[inline(never)]
fn select<const ROOM: usize>(needed: usize, votes: impl ExactSizeIterator<Item = Ack>) -> [Lsn; 3] {
    let (mut by_mode, len) = ([[Lsn::ZERO; ROOM]; 3], votes.len());
    for (index, vote) in votes.enumerate() {
        Mode::ALL.into_iter().for_each(|mode| by_mode[mode as usize][index] = vote.get(mode));
    }
    by_mode.each_mut().map(|lsns| *lsns[..len].select_nth_unstable(len - needed).1)
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_mode_is_the_position_that_enough_have_reached() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..10).chain([16, 17, 64, 65, 256, 257, MAX_VOTES]) {
            let votes: Vec<_> = (0..len).map(|_| Ack::from_fn(|_| rng.u64(..50).into())).collect();
            let by_sorting = |needed: usize, votes: &[Ack]| {
                Ack::from_fn(|mode| {
                    let mut lsns: Vec<_> = votes.iter().map(|vote| vote.get(mode)).collect();
                    lsns.sort_unstable();
                    lsns.into_iter().nth_back(needed - 1).unwrap_or_default()
                })
            };
            assert_eq!(reached_by_any(0, votes.iter().copied()), Ack::default());
            for needed in (1..7).chain([len / 2 + 1, len.max(1), len + 1]) {
                let (any, first) = (votes.iter().copied(), votes.iter().copied());
                let expected = [&votes, &votes[..needed.min(len)]].map(|v| by_sorting(needed, v));
                let found = [reached_by_any(needed, any), reached_by_first(needed, first)];
                assert_eq!(found, expected, "{needed} of {len}");
            }
        }
    }
}
