//! Makes up policies.

use super::network::Name;
use super::world::{number, one_in, pick, shuffled};
use crate::Policy;

/// The policies that the operator of one run may think of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policies {
    pub(super) members: &'static [Name],
    /// Whether each asks for a majority of all the members, as in the manual.
    pub(super) are_majorities: bool,
}

impl Policies {
    /// Makes up a policy that could be met under `leader`. It lists that node only if it `is_named`.
    pub(super) fn invent(self, leader: Name, is_named: bool) -> Policy {
        if self.are_majorities {
            // Under `FIRST`, a node that dies unnoticed holds up commits until a keepalive fails.
            Policy::any(self.members.len() / 2 + 1, shuffled(self.members.to_vec())).unwrap()
        } else if one_in(12) {
            Policy::none()
        } else {
            self.invent_operand(leader, is_named, 2)
        }
    }

    pub(super) fn invent_operand(self, leader: Name, is_named: bool, depth: u32) -> Policy {
        if depth == 0 || !one_in(3) {
            return self.invent_list(leader, is_named);
        }
        let operand = || self.invent_operand(leader, is_named, depth - 1);
        match number(0..=2) {
            0 => operand().and(operand()),
            1 => operand().or(operand()),
            _ => Policy::of(2, [operand(), operand(), operand()]),
        }
        .unwrap()
    }

    fn invent_list(self, leader: Name, is_named: bool) -> Policy {
        let (mut names, is_any) = (shuffled(self.members.to_vec()), one_in(6));
        if !is_named || is_any || one_in(4) {
            names.retain(|&name| name != leader);
        }
        if one_in(3) {
            names.truncate(number(1..=names.len() as u64) as usize);
        }
        let count = pick(&[number(1..=names.len() as u64) as usize, names.len() / 2 + 1]);
        let names = if is_any { vec!["*"] } else { names };
        if one_in(4) { Policy::first(count, names) } else { Policy::any(count, names) }.unwrap()
    }
}
