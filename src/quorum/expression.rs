//! A policy over connections, which is evaluated without allocating.
//!
//! `AND`, `OR` and `OF` all take the k-th greatest of their operands, as `ANY` does of its voters.
//! A policy of one list is an expression with no operands.

use std::sync::Arc;

use super::arithmetic::{reached_by_any, reached_by_first};
use super::connection::Connection;
use super::{Ack, Method, Mode, Policy};
use crate::Lsn;

pub(super) struct Expression {
    needed: usize,
    items: Items,
}

/// The voters of a list, by priority.
pub(super) type List = Box<[Arc<Connection>]>;

enum Items {
    Any(List),
    First(List),
    Operands(Box<[Expression]>),
}

impl Expression {
    /// Makes the expression for `policy`, whose lists have the voters that come next in `lists`.
    pub(super) fn new(policy: &Policy, lists: &mut impl Iterator<Item = List>) -> Expression {
        let items = match (policy.operands(), policy.method()) {
            ([], Some(Method::First)) => Items::First(lists.next().unwrap_or_default()),
            ([], _) => Items::Any(lists.next().unwrap_or_default()),
            (operands, _) => {
                Items::Operands(operands.iter().map(|each| Expression::new(each, lists)).collect())
            }
        };
        Expression { needed: policy.count(), items }
    }

    /// Returns how many votes count at once, in all the lists together.
    pub(super) fn counted_votes(&self) -> usize {
        match &self.items {
            Items::Any(voters) => voters.len(),
            Items::First(voters) => voters.len().min(self.needed),
            Items::Operands(operands) => operands.iter().map(Expression::counted_votes).sum(),
        }
    }

    /// Returns the positions that the votes cover.
    #[inline(always)]
    pub(super) fn covered(&self) -> Ack {
        match &self.items {
            // Three is the usual number of voters, and knowing it lets the compiler unroll the
            // loop.
            Items::Any(voters) if voters.len() == 3 => {
                reached_by_any(self.needed, votes(&voters[..3]))
            }
            Items::Any(voters) => reached_by_any(self.needed, votes(voters)),
            // The flush position is zero unless the first voters are all candidates.
            Items::First(voters) => match reached_by_first(self.needed, votes(voters)) {
                covered if covered.flush != Lsn::ZERO => covered,
                _ => Ack::from_array(covered_by_first_candidates(self.needed, voters)),
            },
            Items::Operands(operands) => {
                Ack::from_array(covered_by_operands(self.needed, operands))
            }
        }
    }

    /// Returns a lower bound on how many more voters must pass `covered`, which is the result of
    /// [`Expression::covered`], before that rises in any mode.
    pub(super) fn missing(&self, covered: Ack) -> u64 {
        let negated = self.negated_missing(covered);
        Mode::ALL.map(|mode| !negated.get(mode).get()).into_iter().fold(u64::MAX, u64::min)
    }

    /// One voter may serve several operands, so `k` operands need only as many as the k-th least
    /// needy of them. Negated, that is the k-th greatest, which is found as a position is.
    fn negated_missing(&self, covered: Ack) -> Ack {
        let (voters, counted) = match &self.items {
            Items::Any(voters) => (voters, voters.len()),
            Items::First(voters) => (voters, self.needed),
            Items::Operands(operands) => {
                let each = operands.iter().map(|operand| operand.negated_missing(covered));
                return reached_by_any(self.needed, each);
            }
        };
        let mut ahead = [0; 3];
        for vote in candidates(voters).take(counted) {
            for mode in Mode::ALL {
                ahead[mode as usize] += usize::from(vote.get(mode) > covered.get(mode));
            }
        }
        Ack::from_fn(|mode| Lsn::new(!(self.needed.saturating_sub(ahead[mode as usize]) as u64)))
    }
}

/// This is where [`Expression::covered`] recurses, so that the rest of it can be inlined. It
/// returns an array so that the rest keeps its result in registers.
#[inline(never)]
fn covered_by_operands(needed: usize, operands: &[Expression]) -> [Lsn; 3] {
    reached_by_any(needed, operands.iter().map(Expression::covered)).to_array()
}

/// Returns the positions that the first `needed` candidates among `voters` have all reached.
///
/// It reads their votes from the lowest priority to the highest, so it passes over a voter only
/// after it has read those that stand in for it. Otherwise a stand-in could release a position that
/// it acknowledged when the status already showed it as potential.
#[inline(never)]
fn covered_by_first_candidates(needed: usize, voters: &[Arc<Connection>]) -> [Lsn; 3] {
    loop {
        let mut indices = (0..voters.len()).filter(|&index| voters[index].is_candidate());
        let Some(last) = indices.nth(needed - 1) else { return [Lsn::ZERO; 3] };
        let mut votes = candidates(&voters[..=last]).rev();
        let covered = reached_by_first(needed, &mut votes);
        // RECHECK: there are fewer or more candidates now if one has come or gone meanwhile.
        if covered.flush != Lsn::ZERO && votes.next().is_none() {
            return covered.to_array();
        }
    }
}

#[inline]
fn votes(voters: &[Arc<Connection>]) -> impl DoubleEndedIterator<Item = Ack> + ExactSizeIterator {
    voters.iter().map(|voter| voter.vote())
}

/// Returns the votes of those voters that have a flush position.
#[inline]
fn candidates(voters: &[Arc<Connection>]) -> impl DoubleEndedIterator<Item = Ack> {
    votes(voters).filter(|vote| vote.flush != Lsn::ZERO)
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn those_ahead_of_the_quorum_are_not_missing() {
        for (flushed, expected) in
            [(&[][..], 3), (&[10], 2), (&[10, 10, 10], 3), (&[20, 10, 10, 5], 2), (&[5, 9, 7], 1)]
        {
            let voter = |&lsn: &u64| {
                let voter = Connection::new("a", true);
                voter.set_vote(Ack::flushed(lsn));
                Arc::new(voter)
            };
            let items = Items::Any(flushed.iter().map(voter).collect());
            let any = Expression { needed: 3, items };
            assert_eq!(any.missing(any.covered()), expected, "{flushed:?}");
        }
    }
}
