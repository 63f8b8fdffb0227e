//! Quorum arithmetic.

use super::policy::Method;
use super::{Ack, Policy};
use crate::Lsn;

/// The positions that `policy` releases, given its candidates' acknowledgements in order of
/// priority. A mode that too few have reached is zero. It may reorder `candidates`.
#[inline]
pub(super) fn tally(policy: &Policy, candidates: &mut [Ack]) -> Ack {
    let count = policy.count();
    let counted = match policy.method().filter(|_| candidates.len() >= count) {
        Some(Method::First) => &mut candidates[..count],
        Some(Method::Any) => candidates,
        None => return Ack::default(),
    };
    Ack::from_fn(|mode| nth_highest(counted, count, |ack| ack.get(mode)))
}

#[inline]
fn nth_highest(acks: &mut [Ack], n: usize, position: impl Fn(&Ack) -> Lsn) -> Lsn {
    match (&*acks, n) {
        // The usual majority, which needs no sorting.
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
        for (policy, flushed, released) in [
            ("", &[30][..], 0),
            ("ANY 1 (*)", &[], 0),
            ("ANY 1 (*)", &[10, 30, 20], 30),
            ("ANY 2 (*)", &[30], 0),
            ("ANY 2 (*)", &[30, 10], 10),
            ("ANY 2 (*)", &[30, 10, 20], 20),
            ("ANY 3 (*)", &[30, 10, 20, 20, 50], 20),
            ("FIRST 1 (*)", &[10, 30, 20], 10),
            ("FIRST 2 (*)", &[30, 20, 10], 20),
            ("FIRST 2 (*)", &[10, 30, 20], 10),
        ] {
            let mut acks: Vec<_> = flushed.iter().map(|&lsn| Ack::flushed(lsn)).collect();
            let tallied = tally(&policy.parse().unwrap(), &mut acks);
            assert_eq!(tallied, Ack::flushed(released), "{policy} over {flushed:?}");
        }
    }
}
