//! The failover procedure, carried out while the old primary may still be taking commits.

use super::ledger::epochs;
use super::operator::Cluster;
use super::world::{dawdle, note, number, one_in, shuffled};
use crate::sync::lock;
use crate::wal::{self, EpochKind};

impl Cluster {
    pub(super) async fn fail_over(&mut self) {
        let policy = lock(&self.ledger).policy();
        let Some(policy) = policy.filter(|policy| !policy.is_none()) else { return };
        if one_in(2) {
            self.machines[self.leader].crash();
        }

        // The standbys that keep running cannot satisfy the policy, so each commit is on one of these.
        let mut running = shuffled(self.standbys_of(self.leader));
        running.retain(|&index| policy.priority(self.machines[index].name) > 0);
        let mut stopped = Vec::new();
        while policy.is_satisfied_by(running.iter().map(|&index| self.machines[index].name)) {
            stopped.extend(running.pop());
        }
        for &index in &stopped {
            self.commit(1);
            dawdle(3).await;
            self.machines[index].crash();
        }
        let Some(heir) = stopped.into_iter().filter_map(|index| self.rank(index)).max() else {
            return;
        };
        let (.., heir) = heir;

        let policy = self.invent_policy(heir);
        let cascading = self.machines.last_mut().unwrap();
        cascading.end(true);
        match number(0..=3) {
            0 => self.machines[heir].spoil_disk(),
            1 => self.machines[heir].crash(),
            _ => {}
        }
        while !self.machines[heir].lead(Some(policy.clone()), true).await {}
        let epochs = epochs(self.machines[heir].primary().unwrap().wal());
        let promotion = epochs.iter().rfind(|epoch| epoch.kind == EpochKind::Promotion).unwrap();
        note(self.machines[heir].name, "promoted", format_args!("{promotion:?}"));

        // Whatever the old primary acknowledges until it is found and stopped must be kept too.
        self.commit(2);
        dawdle(20).await;
        self.machines[self.leader].crash();
        (self.leader, self.promotion) = (heir, Some(promotion.id));
        let mut ledger = lock(&self.ledger);
        ledger.audit(self.machines[heir].name, true);
        ledger.propose(&policy);
        ledger.settle(&policy);
    }

    /// The standby's claim to be promoted, if it has one: the highest wins.
    fn rank(&self, index: usize) -> Option<(u64, crate::Lsn, usize)> {
        let report = match wal::inspect_in(&self.machines[index].disk.dir()) {
            Err(wal::Error::NotFound { .. }) => return None,
            report => report.unwrap(),
        };
        // One that stayed with an earlier primary has that one's counters, which prove nothing.
        let has_joined = self.promotion.is_none_or(|id| report.epochs.iter().any(|e| e.id == id));
        has_joined.then_some((report.epoch()?.counter, report.end, index))
    }
}
