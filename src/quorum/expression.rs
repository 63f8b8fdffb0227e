//! A policy expression over numbered voters, which is evaluated without allocating.
//!
//! `AND`, `OR` and `OF` all take the k-th greatest of their operands, as a list does of its voters.
//! The functions here are given each voter's positions, which are all zero unless it is a
//! candidate, and scratch space to work in.

use super::arithmetic::quorum_positions;
use super::{Ack, Method, Mode, Policy};
use crate::Lsn;

pub(super) struct Expression {
    needed: usize,
    items: Items,
    /// How many slots of scratch space an evaluation takes.
    scratch: usize,
}

enum Items {
    /// The voters of a list by priority, and the most candidates among them that count.
    Voters(Box<[usize]>, usize),
    Operands(Box<[Expression]>),
}

impl Expression {
    /// The most slots that the operands on the way to a list take. Each holds a list of its own,
    /// except for the one at each level that leads there. A pair of parentheses holds at most three
    /// levels: `OF`, `OR` and `AND`.
    pub(super) const MAX_PENDING: usize = Policy::MAX_LISTS + 3 * Policy::MAX_DEPTH;

    /// Makes the expression for `policy`, whose lists have the voters that come next in `lists`.
    pub(super) fn new(policy: &Policy, lists: &mut impl Iterator<Item = Vec<usize>>) -> Expression {
        let needed = policy.count();
        if policy.operands().is_empty() {
            let voters = lists.next().unwrap_or_default();
            let counted = match policy.method() {
                Some(Method::First) => voters.len().min(needed),
                _ => voters.len(),
            };
            return Expression {
                needed,
                items: Items::Voters(voters.into(), counted),
                scratch: counted,
            };
        }
        let operands: Box<[_]> =
            policy.operands().iter().map(|operand| Expression::new(operand, lists)).collect();
        let scratch = operands.len() + operands.iter().map(Expression::scratch).fold(0, usize::max);
        Expression { needed, items: Items::Operands(operands), scratch }
    }

    #[inline]
    pub(super) fn scratch(&self) -> usize {
        self.scratch
    }

    /// Returns the positions that `votes` cover.
    #[inline]
    pub(super) fn positions(&self, votes: &[Ack], scratch: &mut [Ack]) -> Ack {
        self.evaluate(votes, scratch, &kth_greatest)
    }

    /// Returns a lower bound on how many more voters must pass `covered`, which is the result of
    /// [`Expression::positions`], before that rises in any mode.
    pub(super) fn missing(&self, votes: &[Ack], covered: Ack, scratch: &mut [Ack]) -> usize {
        // One voter may serve several operands, so `k` operands need only as many as the k-th least
        // needy of them. Negated, that is the k-th greatest, which `evaluate` finds.
        let negated = self.evaluate(votes, scratch, &|needed, counted: &mut [Ack]| {
            Ack::from_fn(|mode| {
                let ahead = counted.iter().filter(|ack| ack.get(mode) > covered.get(mode)).count();
                Lsn::new(!(needed.saturating_sub(ahead) as u64))
            })
        });
        Mode::ALL
            .map(|mode| !negated.get(mode).get() as usize)
            .into_iter()
            .fold(usize::MAX, usize::min)
    }

    /// Combines the values that `list` gives for each list's count and the votes that count in it.
    #[inline]
    fn evaluate(
        &self,
        votes: &[Ack],
        scratch: &mut [Ack],
        list: &impl Fn(usize, &mut [Ack]) -> Ack,
    ) -> Ack {
        match &self.items {
            Items::Voters(voters, counted) => {
                let mut found = 0;
                for vote in voters.iter().map(|&voter| &votes[voter]) {
                    if vote.flush != Lsn::ZERO && found < *counted {
                        scratch[found] = *vote;
                        found += 1;
                    }
                }
                list(self.needed, &mut scratch[..found])
            }
            Items::Operands(operands) => {
                let (values, scratch) = scratch.split_at_mut(operands.len());
                for (value, operand) in values.iter_mut().zip(operands) {
                    *value = operand.evaluate(votes, scratch, list);
                }
                kth_greatest(self.needed, values)
            }
        }
    }
}

/// Returns the [`quorum_positions`], without sorting in the cases that expressions mostly have.
#[inline]
fn kth_greatest(k: usize, acks: &mut [Ack]) -> Ack {
    if k == 1 {
        acks.iter().copied().fold(Ack::default(), Ack::max)
    } else if k == acks.len() {
        acks.iter().copied().fold(Ack::applied(Lsn::MAX), Ack::min)
    } else {
        quorum_positions(k, acks)
    }
}
