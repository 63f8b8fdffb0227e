//! Notices the states in which commits cannot pass or data is at risk, and reports them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::requirements::Required;
use super::{Log, Phase};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::status::{Alert, AlertKind, Status, explain_too_few_names};
use crate::sync::lock;
use crate::{Demand, Lsn, Mode, Quorum, Watermark};

/// How long commits stand still before that is reported, and how many such spans pass between two
/// reports.
const BLOCKED_AFTER: Duration = Duration::from_secs(1);
const BLOCKED_REPEAT: u32 = 10;
/// After this many such spans in which no sync has returned, the disk is taken to hang.
const DISK_HANGS_AFTER: u32 = 10;
/// The most alerts about blocked requirements, so that the status fits in one message.
const BLOCKED_REQUIREMENTS_MAX: usize = 16;
/// How long standbys have to connect before their absence is reported. They try every second.
const VOTERS_AFTER: Duration = Duration::from_secs(2);

/// The states that cannot be read off the log or the quorum.
#[derive(Default)]
pub(crate) struct Alerts {
    /// Why commits stand still, by what they wait for.
    blocked: Mutex<BTreeMap<Awaited, String>>,
    /// The last point at which the disk has stood still for [`DISK_HANGS_AFTER`].
    hung_at: Mutex<Option<DiskProgress>>,
    tail_files: Mutex<Vec<String>>,
}

/// How far the disk has got. A large flush syncs many times before it moves the position.
#[derive(Clone, Copy, PartialEq, Eq)]
struct DiskProgress {
    flushed: Lsn,
    syncs: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Awaited {
    /// The id of the requirement, or `None` for the primary's own policy.
    requirement: Option<u64>,
    /// The index of the mode, or `None` for the local flush.
    mode: Option<usize>,
}

impl Log {
    /// The alerts that go with `status`.
    pub(super) fn list_alerts(&self, status: &Status) -> Vec<Alert> {
        use AlertKind::*;

        let (wal, mut alerts) = (&self.wal, Vec::new());
        alerts.extend(wal.failure().map(|failure| LogStopped.alert(failure)));
        alerts.extend(wal.damage().map(|damage| LogDamaged.alert(damage)));
        let no_room =
            "the disk has no room for the next segment; trim the log, or free other space";
        alerts.extend(wal.lacks_room().then(|| DiskFull.alert(no_room)));
        if let Some(leader) = &self.leader {
            let is_copy = matches!(*leader.phase(), Phase::Electing { .. });
            match leader.check_leading() {
                Ok(()) => {
                    alerts.extend(status.explain_too_few_voters().map(|it| TooFewVoters.alert(it)));
                    alerts.extend(self.why_pending().map(|it| ChangePending.alert(it)));
                }
                Err(error) if error.kind() == ErrorKind::Deposed => {
                    alerts.push(Deposed.alert(error))
                }
                Err(error) => alerts.extend(is_copy.then(|| Copied.alert(error))),
            }
        }
        alerts.extend(self.why_blocked().into_iter().map(|why| CommitsBlocked.alert(why)));
        for slot in &status.slots {
            let alert =
                |reason| SlotLost.alert(format_args!("slot {} is lost: {reason}", slot.name));
            alerts.extend(slot.lost.as_ref().map(alert));
        }
        if let [first, others @ ..] = &lock(&self.alerts.tail_files)[..] {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" and {} more", others.len())
            };
            alerts.push(TailSaved.alert(format_args!(
                "the log has given up bytes that may have been acknowledged; look at {first}{more}, \
                 and then remove what you do not need"
            )));
        }
        alerts
    }

    fn why_blocked(&self) -> Vec<String> {
        let blocked = lock(&self.alerts.blocked);
        let first_required = Awaited { requirement: Some(0), mode: None };
        let own = blocked.range(..first_required).map(|(_, why)| why);
        let required = BTreeSet::from_iter(blocked.range(first_required..).map(|(_, why)| why));
        own.chain(required.into_iter().take(BLOCKED_REQUIREMENTS_MAX)).cloned().collect()
    }

    /// Returns `true` while a primary's disk has long synced nothing, although records wait for that.
    /// It can commit nothing, so it must not look alive to a failure detector.
    pub(crate) fn disk_hangs(&self) -> bool {
        lock(&self.alerts.hung_at).is_some_and(|progress| progress == self.disk_progress())
    }

    fn disk_progress(&self) -> DiskProgress {
        let syncs = self.wal.dir().syncs.buckets().map(|(_, count)| count).sum();
        DiskProgress { flushed: self.wal.flushed().get(), syncs }
    }

    /// Looks again at what an operator may have mended: free space and tail files. This blocks.
    pub(crate) fn refresh_alerts(&self) -> Result<()> {
        if self.wal.lacks_room() {
            self.wal.find_room();
        }
        *lock(&self.alerts.tail_files) = self.wal.tail_files()?;
        self.context.announce_change();
        Ok(())
    }

    /// Warns when the policy cannot be met, whether or not a commit is waiting.
    pub(super) async fn report_too_few_voters(&self) {
        let Some(quorum) = self.quorum() else { return };
        let (mut seen, mut reported) = (quorum.status(), None);
        loop {
            if !seen.policy.is_none() && explain_too_few_names(&seen.policy).is_none() {
                sleep(VOTERS_AFTER).await;
                seen = quorum.status();
            }
            // The standbys of a deposed primary have left for good reason.
            let status = self.status();
            let reason = status.explain_too_few_voters().filter(|_| status.is_leading());
            if let Some(reason) = reason.as_ref().filter(|_| reason != reported) {
                tracing::warn!(policy = seen.policy.to_string(), reason, "no commit can pass");
            }
            let Some(changed) = quorum.changed(&seen).await else { return };
            (seen, reported) = (changed, reason);
        }
    }

    /// Warns while commits stand still, waiting for the standbys or for the local disk.
    pub(super) async fn report_blocked_commits(self: &Arc<Self>) {
        let Some(quorum) = self.quorum() else { return };
        let [write, flush, apply] =
            Mode::ALL.map(|mode| self.watch_waits(quorum.watermark(mode), Some(mode), None));
        let local = self.watch_waits(self.wal.flushed().clone(), None, None);
        tokio::join!(biased; write, flush, apply, local, self.watch_requirements());
    }

    /// Gives each requirement a task, which ends when that is dropped.
    async fn watch_requirements(self: &Arc<Self>) {
        let Some(leader) = &self.leader else { return };
        let (mut tasks, mut latest) = (JoinSet::new(), 0);
        loop {
            for required in leader.requirements.later_than(latest).await {
                latest = required.id;
                tasks.spawn(Arc::clone(self).watch_requirement(required));
            }
            while tasks.try_join_next().is_some() {}
        }
    }

    async fn watch_requirement(self: Arc<Self>, required: Arc<Required>) {
        let [write, flush, apply] = Mode::ALL.map(|mode| {
            self.watch_waits(required.released[mode as usize].clone(), Some(mode), Some(&required))
        });
        tokio::select! {
            biased;
            () = required.released[0].closed() => {}
            _ = async { tokio::join!(biased; write, flush, apply) } => {}
        }
        lock(&self.alerts.blocked).retain(|key, _| key.requirement != Some(required.id));
        self.context.announce_change();
    }

    async fn watch_waits(&self, mark: Watermark, mode: Option<Mode>, required: Option<&Required>) {
        let appended = self.wal.appended();
        let requirement = required.map(|required| required.id);
        let key = Awaited { requirement, mode: mode.map(|mode| mode as usize) };
        while Demand::new(&mark.shared).await.is_ok() {
            // A wait for a position beyond the log's end is not a commit.
            if appended.wait(mark.get().get() + 1).await.is_err() {
                return;
            }
            let (before, end) = (mark.get(), appended.get());
            let (mut progress, mut idle_spans) = (self.disk_progress(), 0);
            for span in 0.. {
                sleep(BLOCKED_AFTER).await;
                let waiting =
                    mark.shared.waiting_up_to(if span == 0 { end } else { appended.get() });
                if mark.get() != before || waiting == 0 {
                    break;
                }
                let earlier = std::mem::replace(&mut progress, self.disk_progress());
                idle_spans = if progress == earlier { idle_spans + 1 } else { 0 };
                if mode.is_none() && idle_spans >= DISK_HANGS_AFTER {
                    *lock(&self.alerts.hung_at) = Some(progress);
                }
                let reason = self.explain_blocked(before, mode, required);
                if span % BLOCKED_REPEAT == 0 {
                    let mode = mode.map_or("local".to_owned(), |mode| mode.to_string());
                    tracing::warn!(waiting, %mode, %reason, "commits are blocked");
                }
                lock(&self.alerts.blocked).insert(key, reason);
                self.context.announce_change();
            }
            if lock(&self.alerts.blocked).remove(&key).is_some() {
                self.context.announce_change();
            }
        }
    }

    /// Says why nothing beyond `position` is released in `mode`, or is flushed.
    fn explain_blocked(
        &self,
        position: Lsn,
        mode: Option<Mode>,
        required: Option<&Required>,
    ) -> String {
        let mut votes = self.quorum().map(Quorum::status);
        if let Some((votes, required)) = votes.as_mut().zip(required) {
            votes.policy = required.policy.clone();
        }
        let status = self.status_under(votes);
        match mode {
            Some(mode) if status.flushed > position => {
                let whose = if required.is_some() { "for a requirement, " } else { "" };
                format!("{whose}{}", status.explain_wait(position.get() + 1, mode))
            }
            _ => format!("the local disk has flushed nothing beyond {}", status.flushed),
        }
    }
}
