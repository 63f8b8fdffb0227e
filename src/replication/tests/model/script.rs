//! Runs of steps that scripts share, and what they look at afterwards.

use super::directory::Directory;
use super::ledger::Flaw;
use super::step::{Host, Step, set_of};
use super::world::World;

/// Returns the steps in which `candidate` takes over with the promises of `others`, and needs no fetch.
pub(super) fn take_over(candidate: Host, others: &[Host]) -> Vec<Step> {
    let mut steps = vec![Step::Stand(candidate, set_of(others), None)];
    steps.extend(others.iter().map(|&other| Step::Promise(candidate, other)));
    steps.push(Step::Win(candidate));
    steps
}

impl World<'_> {
    pub(super) fn dir(&self, host: Host) -> &Directory {
        self.machines[host].dir().unwrap()
    }

    pub(super) fn leads(&self, host: Host) -> bool {
        self.machines[host].leader().is_some()
    }

    /// Appends a record, lets only `standbys` follow, and returns `true` if that releases it.
    #[track_caller]
    pub(super) fn commits(&mut self, primary: Host, standbys: &[Host]) -> bool {
        self.play(&[Step::Append(primary)]);
        self.settle(primary, standbys);
        self.dir(primary).released == self.dir(primary).history.end
    }

    /// Returns what `candidate` is told if only `others` answer, and they are not enough.
    #[track_caller]
    pub(super) fn refusal(&self, candidate: Host, others: &[Host]) -> String {
        let election = self.survey(candidate, set_of(others), None).unwrap();
        election.explain(&election.plan().unwrap_err()).to_string()
    }

    /// Takes `steps`, and returns the invariant that the last of them breaks.
    #[track_caller]
    pub(super) fn flaw_after(&mut self, steps: &[Step]) -> Option<Flaw> {
        let (&last, before) = steps.split_last()?;
        self.play(before);
        self.after(last).unwrap().flaw
    }
}
