//! Says in words why commits wait.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{Status, StreamStatus};
use crate::{Lsn, Mode, Policy};

/// The most operands that one explanation goes into.
const OPERANDS_MAX: usize = 8;

impl Status {
    /// Says, for people, which standbys a commit at `lsn` in `mode` is waiting for. Under an
    /// expression it names each operand that is short.
    pub fn explain_wait(&self, lsn: impl Into<Lsn>, mode: Mode) -> String {
        let lsn = lsn.into();
        let mut text = format!("the policy is {}", self.policy);
        if self.policy.operands().is_empty() {
            return text + &self.explain_list(&self.policy, lsn, mode);
        }
        let short = self.short_lists(lsn, mode);
        for list in short.iter().take(OPERANDS_MAX) {
            let _ =
                write!(text, "; the operand {list} is short{}", self.explain_list(list, lsn, mode));
        }
        if short.len() > OPERANDS_MAX {
            let _ = write!(text, "; {} more operands are short", short.len() - OPERANDS_MAX);
        }
        text
    }

    /// Says why no commit that needs standbys can pass now, if that is so.
    pub(in crate::replication) fn explain_too_few_voters(&self) -> Option<String> {
        explain_too_few_names(&self.policy).or_else(|| {
            let is_short = !self.short_lists(Lsn::ZERO, Mode::Flush).is_empty();
            is_short.then(|| self.explain_wait(Lsn::ZERO, Mode::Flush))
        })
    }

    fn short_lists(&self, lsn: Lsn, mode: Mode) -> Vec<&Policy> {
        let voters = self.streams.iter().filter(|stream| stream.no_vote.is_none());
        let voters: Vec<_> =
            voters.map(|voter| (&*voter.name, voter.ack.get(mode) >= lsn)).collect();
        self.policy.short_lists(self.own_vote().map(|name| (name, self.flushed >= lsn)), &voters)
    }

    /// Returns a clause for each standby of `list` that lacks the commit. Each begins with `;`.
    fn explain_list(&self, list: &Policy, lsn: Lsn, mode: Mode) -> String {
        let mut text = String::new();
        let own = self.own_vote().filter(|name| list.place_by_name(name).is_some());
        let connected = self.streams.iter().map(|stream| &*stream.name).chain(own);
        let is_connected = |name: &str| connected.clone().any(|it| it.eq_ignore_ascii_case(name));
        for name in list.names().filter(|&name| name != "*" && !is_connected(name)) {
            let _ = write!(text, "; {name:?} is not connected");
        }
        let listed = self.streams.iter().filter(|stream| list.priority(&stream.name) > 0);
        for StreamStatus { name, no_vote, ack, .. } in listed.clone() {
            let _ = match no_vote {
                Some(reason) => write!(text, "; {name:?} does not vote: {reason}"),
                None if ack.get(mode) >= lsn => Ok(()),
                None => write!(text, "; {name:?} is behind, with {mode} at {}", ack.get(mode)),
            };
        }
        let voters = listed.filter(|stream| stream.no_vote.is_none()).count() + own.iter().len();
        if voters < list.count() {
            let _ = write!(text, "; {voters} of the {} needed are voting", list.count());
        }
        text
    }
}

/// Says why no standbys at all could meet `policy`, if that is so.
pub(in crate::replication) fn explain_too_few_names(policy: &Policy) -> Option<String> {
    let is_hopeless = |policy: &&Policy| !policy.is_satisfiable_without([""; 0]);
    let mut list = Some(policy).filter(is_hopeless)?;
    while let Some(operand) = list.operands().iter().find(is_hopeless) {
        list = operand;
    }
    let what = if policy.operands().is_empty() { "policy" } else { "operand" };
    let names: BTreeSet<_> = list.names().map(str::to_ascii_lowercase).collect();
    let (needed, named) = (list.count(), names.len());
    Some(format!(
        "the {what} {list} needs {needed} standbys but names only {named}, and a name has one vote"
    ))
}
