//! The code of a cluster's users: it commits on the primary, and applies on standbys.

use std::sync::{Arc, Mutex};

use tokio::time::timeout;

use super::cluster::CASCADING;
use super::ledger::{Attempt, DirectoryId, Shared};
use super::network::Name;
use super::world::{count, dawdle, millis, note, number, one_in, pick};
use crate::replication::Durability::{self, Local, Off, On, RemoteApply, RemoteWrite};
use crate::replication::{Applier, ErrorKind, Primary};
use crate::sync::lock;
use crate::{Lsn, Mode, Policy};

/// A user of one node, who tells the ledger of all that the node says.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) address: Name,
    pub(super) directory: DirectoryId,
    pub(super) ledger: Shared,
}

impl Client {
    async fn append(&self, primary: &Primary) -> Option<(Lsn, Attempt)> {
        let payload = lock(&self.ledger).payload(number(0..=pick(&[40, 400, 2000])) as usize);
        let range = primary.wal().append(&payload).await.inspect_err(|_| count("refused")).ok()?;
        Some((range.end, lock(&self.ledger).appended(self.directory, primary, range, payload)))
    }

    /// Makes one commit, and returns `true` if it is acknowledged.
    pub(super) async fn commit(&self, primary: &Primary, wanted: Durability) -> bool {
        let Some((end, attempt)) = self.append(primary).await else { return false };
        let Ok(got) = primary.wait(end, wanted).await else {
            count("outcome unknown");
            return false;
        };
        let what = match got {
            On => "acknowledged at on",
            RemoteApply => "acknowledged at remote_apply",
            _ => "acknowledged",
        };
        note(self.address, what, format_args!("{end} {wanted}"));
        lock(&self.ledger).acknowledged(attempt, wanted, got);
        true
    }

    /// Makes one commit at any level, and may lose patience with it.
    pub(super) async fn commit_somehow(self, primary: Primary) {
        dawdle(3).await;
        let wanted = pick(&[Off, Local, RemoteWrite, On, On, On, RemoteApply, RemoteApply]);
        let commit = self.commit(&primary, wanted);
        if !one_in(6) {
            commit.await;
        } else if timeout(millis(0..=20), commit).await.is_err() {
            count("cancelled");
        }
    }

    /// Makes one commit under a requirement. The wait may begin long after the append, when the log
    /// may have been trimmed, and standbys may have begun beyond the record.
    pub(super) async fn commit_under(self, policy: Policy, primary: Primary) {
        let Some((end, attempt)) = self.append(&primary).await else { return };
        dawdle(pick(&[0, 100])).await;
        let mode = pick(&[Mode::Flush, Mode::Flush, Mode::Apply]);
        let requirement = primary.require(policy.clone()).unwrap();
        if requirement.wait_timeout(end, mode, millis(0..=2000)).await.is_ok() {
            note(self.address, "acknowledged under a requirement", format_args!("{end} {policy}"));
            lock(&self.ledger).check_votes(&attempt, mode.into(), &[policy]);
        }
    }

    /// Begins a read barrier. If that passes, its position must have all that was committed before.
    pub(super) async fn read(self, primary: Primary) {
        dawdle(3).await;
        let before = lock(&self.ledger).before_barrier(primary.status().term);
        if before.is_deposed() {
            count("barrier on a deposed primary");
        }
        match primary.read_barrier().await {
            Ok(position) => {
                note(self.address, "barrier passed", position.lsn());
                lock(&self.ledger).passed_barrier(self.directory, before, position.lsn());
            }
            Err(_) => count("barrier failed"),
        }
    }

    /// Changes the policy without force, and may wait until that has settled.
    pub(super) async fn change_policy(self, policy: Policy, primary: Primary) {
        note(self.address, "policy", &policy);
        lock(&self.ledger).ask_for(&policy);
        lock(&self.ledger).directory(self.directory).changes.push(policy.clone());
        let changed = if one_in(2) {
            primary.set_policy(policy.clone()).await
        } else {
            primary.change_policy(policy.clone()).await
        };
        count(match changed.map_err(|error| error.kind()) {
            Ok(()) => "policy in force",
            Err(ErrorKind::Pending) => "policy pending",
            Err(_) => "policy failed",
        });
        let mut ledger = lock(&self.ledger);
        let changes = &mut ledger.directory(self.directory).changes;
        if let Some(index) = changes.iter().position(|it| *it == policy) {
            changes.remove(index);
        }
    }

    /// Applies records in order, and stores in `position` how far it has got. Returns `true` if it is
    /// told to build its state again, for which the node must be opened again.
    pub(super) async fn apply(self, mut applier: Applier, position: Arc<Mutex<Lsn>>) -> bool {
        let name = self.address;
        loop {
            let next = if one_in(8) {
                timeout(millis(0..=2), applier.next()).await
            } else {
                Ok(applier.next().await)
            };
            let Ok(next) = next else { continue };
            let record = match next {
                Ok(Some(record)) => record,
                Ok(None) => return false,
                Err(error) if error.kind() == ErrorKind::Log => {
                    note(name, "cannot read", error);
                    return false;
                }
                Err(error) if error.kind() == ErrorKind::Trimmed => {
                    note(name, "told of a gap", &error);
                    *lock(&position) = Lsn::ZERO;
                    if error.to_string().contains("applying goes on") {
                        continue;
                    }
                    return true;
                }
                Err(error) => panic!("{name} cannot apply: {error}"),
            };
            let (last, end) = (*lock(&position), record.end());
            assert!(last == Lsn::ZERO || last == record.start(), "{name} left a gap after {last}");
            lock(&self.ledger).shown(self.directory, record);
            count(if name == CASCADING { "applied by a cascading standby" } else { "applied" });
            if one_in(4) {
                dawdle(3).await;
            }
            *lock(&position) = end;
            applier.mark_applied(end);
        }
    }
}
