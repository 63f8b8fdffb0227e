//! The code of a cluster's users: it commits on the primary, and applies on standbys.

use std::sync::{Arc, Mutex};

use tokio::time::timeout;

use super::ledger::Shared;
use super::network::Name;
use super::operator::CASCADING;
use super::world::{count, dawdle, millis, note, number, one_in, pick};
use crate::replication::Durability::{Local, Off, On, RemoteApply, RemoteWrite};
use crate::replication::{Applier, ErrorKind, Primary};
use crate::sync::lock;
use crate::wal::CommitError;
use crate::{Lsn, Mode, Policy};

/// Makes one commit, and may lose patience with it.
pub(super) async fn commit(name: Name, primary: Primary, ledger: Shared) {
    dawdle(3).await;
    let durability = pick(&[Off, Local, RemoteWrite, On, On, On, RemoteApply, RemoteApply]);
    let bytes = number(0..=pick(&[40, 400, 2000])) as usize;
    let attempt = lock(&ledger).begin(&primary, durability, bytes);
    let commit = primary.commit(&attempt.payload, durability);
    let outcome = match one_in(6) {
        true => timeout(millis(0..=20), commit).await,
        false => Ok(commit.await),
    };
    match outcome {
        Ok(Ok(commit)) => {
            let what = match durability {
                On if commit.is_replicated() => "acknowledged at on",
                RemoteApply if commit.is_replicated() => "acknowledged at remote_apply",
                _ => "acknowledged",
            };
            note(name, what, format_args!("{:?}", commit.range()));
            lock(&ledger).acknowledged(name, attempt, commit.range(), commit.is_replicated());
        }
        Ok(Err(CommitError::Unknown(_))) => count("outcome unknown"),
        Ok(Err(_)) => count("refused"),
        Err(_) => count("cancelled"),
    }
}

/// Makes one commit under a requirement. The wait may begin long after the append, when the log may
/// have been trimmed, and standbys may have begun beyond the record.
pub(super) async fn commit_under(policy: Policy, name: Name, primary: Primary, ledger: Shared) {
    let mode = pick(&[Mode::Flush, Mode::Flush, Mode::Apply]);
    let mut attempt = lock(&ledger).begin(&primary, mode.into(), number(0..=400) as usize);
    let Ok(range) = primary.wal().append(&attempt.payload).await else { return };
    dawdle(pick(&[0, 100])).await;
    let requirement = primary.require(policy.clone()).unwrap();
    if requirement.wait_timeout(range.end, mode, millis(0..=2000)).await.is_ok() {
        note(name, "acknowledged under a requirement", format_args!("{range:?} {policy}"));
        attempt.requirement = Some(policy);
        lock(&ledger).acknowledged(name, attempt, range, true);
    }
}

/// Applies records in order, and stores in `position` how far it has got.
pub(super) async fn apply(
    name: Name,
    mut applier: Applier,
    position: Arc<Mutex<Lsn>>,
    ledger: Shared,
) {
    loop {
        let next = match one_in(8) {
            true => timeout(millis(0..=2), applier.next()).await,
            false => Ok(applier.next().await),
        };
        let Ok(next) = next else { continue };
        let record = match next {
            Ok(Some(record)) => record,
            Ok(None) => return,
            Err(error) if error.kind() == ErrorKind::Log => {
                return note(name, "cannot read", error);
            }
            Err(error) => panic!("{name} cannot apply: {error}"),
        };
        let (last, end) = (*lock(&position), record.end());
        assert!(last == Lsn::ZERO || last == record.start(), "{name} left a gap after {last}");
        lock(&ledger).shown(name, record);
        count(if name == CASCADING { "applied by a cascading standby" } else { "applied" });
        if one_in(4) {
            dawdle(3).await;
        }
        *lock(&position) = end;
        applier.mark_applied(end);
    }
}
