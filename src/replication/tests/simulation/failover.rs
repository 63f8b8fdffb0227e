//! Take-overs. The operator only says when and where, and the product must find out what is safe.

use std::time::Duration;

use tokio::time::sleep;

use super::machine::Machine;
use super::operator::Cluster;
use super::process::Process;
use super::world::{note, one_in, pick};
use crate::replication::{ErrorKind, TakeOver, Url};
use crate::sync::lock;

/// How many take-overs in a row may fail in a calm, before the operator looks for the cause.
const FAILURES_MAX: usize = 12;

impl Cluster {
    /// The URL that lists every member.
    pub(super) fn hosts(&self) -> Url {
        let hosts: Vec<_> = self.members().iter().map(|member| member.name).collect();
        format!("postgres://{}", hosts.join(",")).parse().unwrap()
    }

    fn members(&self) -> &[Machine] {
        self.machines.split_last().unwrap().1
    }

    /// Starts one take-over or two, perhaps after the primary has been lost or cut off. The storm
    /// goes on around them.
    pub(super) async fn fail_over(&mut self) {
        let leader = self.machines[self.leader].name;
        match pick(&["crash", "cut off", "leave"]) {
            "crash" => self.machines[self.leader].crash(),
            "cut off" => {
                self.members().iter().for_each(|it| self.network.partition(leader, it.name))
            }
            _ => {}
        }
        for _ in 0..pick(&[1, 1, 2]) {
            self.stand(pick(&self.standbys_of(self.leader)), false);
        }
        // Now and then nothing is mended until a candidate would have given up.
        if one_in(10) {
            sleep(Duration::from_secs(11)).await;
        }
    }

    fn stand(&mut self, index: usize, force: bool) {
        let policy = (force || one_in(2)).then(|| self.invent_policy(index, true));
        let request =
            policy.into_iter().fold(TakeOver::new(self.hosts()).force(force), TakeOver::policy);
        let Machine { name, process, .. } = &mut self.machines[index];
        process.iter_mut().for_each(|it| it.take_over(name, request.clone(), self.ledger.clone()));
    }

    /// Takes note of the take-overs that have ended.
    pub(super) fn notice_take_overs(&mut self) {
        for Machine { name, process, upstream, .. } in &mut self.machines {
            match process.as_mut().and_then(|process| process.finish_take_over(name)) {
                Some(Ok(())) => *upstream = None,
                Some(Err(kind)) => {
                    assert!(
                        !matches!(kind, ErrorKind::Protocol | ErrorKind::Denied),
                        "{name}: {kind:?}"
                    );
                    self.failed_take_overs += 1;
                }
                None => {}
            }
        }
        let (term, leader) = lock(&self.ledger).leader();
        if term > self.term {
            self.leader = self.machines.iter().position(|machine| machine.name == leader).unwrap();
            (self.term, self.is_leaderless, self.failed_take_overs) = (term, false, 0);
        }
    }

    /// Returns `true` if the primary leads and no member has promised a later term. Otherwise it
    /// runs a take-over again, as the manual says.
    pub(super) fn restore_a_primary(&mut self) -> bool {
        let processes = || self.members().iter().flat_map(|member| &member.process);
        if processes().any(Process::is_busy) {
            return false;
        }
        let statuses: Vec<_> = processes().filter_map(Process::status).collect();
        if !self.is_leaderless && statuses.iter().all(|status| status.promised <= self.term) {
            return true;
        }
        // A refusal may ask for the old primary to be a standby: it then has a name, and it can take
        // over itself if it has trimmed what the others lack.
        let leader = &mut self.machines[self.leader];
        if self.failed_take_overs > FAILURES_MAX / 2 && leader.primary().is_some() {
            leader.end(true);
            self.is_leaderless = true;
            return false;
        }
        let force = self.failed_take_overs > FAILURES_MAX;
        if force {
            let counted = statuses.iter().filter(|status| status.counts).count();
            assert!(counted < self.members().len(), "every member counts, and none can take over");
            note("-", "forced", "");
            lock(&self.ledger).accept_loss();
        }
        self.stand(self.failed_take_overs % self.members().len(), force);
        self.failed_take_overs +=
            usize::from(!self.members().iter().flat_map(|it| &it.process).any(Process::is_busy));
        false
    }
}
