//! Keeps a node's standing, and does what its promises demand.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_lite::future::or;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Node, Role, side_files};
use crate::replication::error::{Error, ErrorKind, Result, log_closed, log_stopped};
use crate::replication::net::time::{success, within};
use crate::replication::proto::lineage::{Identity, Lineage};
use crate::replication::proto::standing::Standing;
use crate::replication::status::PolicyInForce;
use crate::sync::lock;
use crate::wal::{LogId, Wal};
use crate::{Lsn, Mode, Publisher, Watermark};

/// How long a deposed primary lets its waiting commits finish.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a standby's stream may take to end after a promise.
const INTAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a deposed primary keeps its log ready for a candidate that does not open.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Promises {
    /// What `standing.meta` holds. It changes only under the node's `files`.
    standing: Mutex<Standing>,
    /// `standing.promised`, as a watermark.
    promised: (Publisher, Watermark),
    /// The latest term that this node knows to have opened.
    announced: (Publisher, Watermark),
    instance: u64,
    /// Says that a deposed primary's log has its last record, and that no commit waits any more.
    stands_still: CancellationToken,
    /// Says that no candidate is likely to need a deposed primary any more.
    handed_over: CancellationToken,
}

impl Promises {
    /// Loads the standing, and stores it again if the log has changed behind its back. This blocks.
    pub(super) fn load(wal: &Wal, role: &Role) -> Result<Promises> {
        let (summary, stored) = (wal.summary(), side_files::load_standing(wal.dir(), wal.id())?);
        let standing = side_files::current_standing(stored.clone(), &summary);
        if stored.is_some_and(|stored| stored != standing) {
            side_files::store_standing(wal, &standing)?;
        }
        let random = wal.dir().random()?;
        Ok(Promises {
            promised: crate::watermark(Lsn::new(standing.promised)),
            announced: crate::watermark(Lsn::new(summary.term)),
            standing: Mutex::new(standing),
            instance: match role {
                Role::Standby { instance, .. } => *instance.get_or_init(|| random),
                Role::Primary { .. } => random,
            },
            stands_still: CancellationToken::new(),
            handed_over: CancellationToken::new(),
        })
    }
}

impl Node {
    pub(in crate::replication) fn standing(&self) -> MutexGuard<'_, Standing> {
        lock(&self.promises.standing)
    }

    /// The node follows no primary of an older term than this.
    pub(in crate::replication) fn promised(&self) -> u64 {
        self.promises.promised.1.get().get()
    }

    /// Waits until the node has promised a later term than `term`.
    pub(in crate::replication) async fn promises_beyond(&self, term: u64) {
        success(Some(self.promises.promised.1.wait(term.saturating_add(1)))).await;
    }

    /// Returns a future that ends once a term has been promised or has opened since this call.
    pub(in crate::replication) fn term_changes(&self) -> impl Future<Output = ()> + '_ {
        let Promises { promised, announced, .. } = &self.promises;
        let [promised, announced] =
            [&promised.1, &announced.1].map(|mark| mark.wait(mark.get().get() + 1));
        success(Some(or(promised, announced)))
    }

    /// Changes the standing, and stores it if it differs. The caller holds `files`. This blocks.
    pub(in crate::replication) fn store_standing<T>(
        &self,
        change: impl FnOnce(&mut Standing) -> Result<T>,
    ) -> Result<T> {
        let mut standing = self.standing().clone();
        let outcome = change(&mut standing)?;
        if standing != *self.standing() {
            side_files::store_standing(&self.wal, &standing)?;
            let promised = standing.promised;
            *self.standing() = standing;
            self.promises.promised.0.advance(promised);
        }
        Ok(outcome)
    }

    /// Like [`Node::store_standing`], on a thread that may block.
    pub(in crate::replication) async fn update_standing<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Standing) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_files(|node, _| node.store_standing(change)).await
    }

    pub(in crate::replication) fn lineage(&self, sends_early: bool) -> Lineage {
        let policies = self.quorum().map(|_| self.standing().policies.clone());
        Lineage { policies, ..Lineage::of(&self.wal, sends_early) }
    }

    /// Returns the first position that this node ever stored.
    pub(in crate::replication) fn origin(&self) -> Lsn {
        let log = self.wal.summary();
        self.standing().origin(&log)
    }

    pub(in crate::replication) fn identity(&self) -> Identity {
        // The standing is read last, so that it accounts for all that has changed the log.
        let (end, origin) = (self.wal.flushed().get(), self.origin());
        let lineage = Lineage { role: self.role(), ..self.lineage(self.sends_early(true)) };
        let (mut standing, instance) = (self.standing().clone(), self.promises.instance);
        self.given_name().inspect(|name| standing.take_name(name));
        let leads = self.quorum().is_some() && self.check_leading().is_ok();
        Identity { instance, leads, origin, end, standing, lineage }
    }

    /// Stores a promise to follow no term before the proposal's, and returns once the log has ceased
    /// to grow and is flushed.
    pub(in crate::replication) async fn promise(
        self: &Arc<Self>,
        log: LogId,
        proposal: PolicyInForce,
    ) -> Result<Identity> {
        self.check_log(log)?;
        let (term, candidate) = (proposal.term, proposal.primary.clone());
        let (seen, name) = (self.wal.summary().term, self.given_name());
        let promise = move |standing: &mut Standing| {
            name.inspect(|name| standing.take_name(name));
            let too_old = format!(
                "term {term} is too old: this node has reached term {}",
                standing.promised.max(seen)
            );
            let has_promised = term > seen && standing.promise(&proposal);
            has_promised.then_some(()).ok_or_else(|| ErrorKind::Deposed.error(too_old))
        };
        self.update_standing(promise).await?;
        tracing::info!(term, candidate, "promised to follow no older term");
        match &self.role {
            Role::Primary { .. } => {
                let stopped = async { self.wal.flushed().closed().await };
                or(self.promises.stands_still.cancelled(), stopped).await;
            }
            Role::Standby { intake, .. } => {
                let ended = async { Ok(intake.lock().await) };
                drop(within(Some(INTAKE_TIMEOUT), "ending the stream", ended).await?);
            }
        }
        self.wal.wait(self.wal.end()).await.map_err(log_stopped)?;
        // A log that has been closed meanwhile may have been opened again, and changed.
        if self.is_running() { Ok(self.identity()) } else { Err(log_closed()) }
    }

    /// Takes note that `term` has opened, so that the node follows and leads no older one.
    pub(in crate::replication) async fn learn_term(
        self: &Arc<Self>,
        log: LogId,
        term: u64,
    ) -> Result<()> {
        self.check_log(log)?;
        if term > self.promised() {
            let raise = move |standing: &mut Standing| {
                standing.promised = standing.promised.max(term);
                Ok(())
            };
            self.update_standing(raise).await?;
        }
        self.promises.announced.0.advance(term);
        Ok(())
    }

    /// The name that a standby was started with, which need not be stored yet.
    fn given_name(&self) -> Option<String> {
        match &self.role {
            Role::Standby { name, .. } => Some(name.clone()),
            Role::Primary { .. } => None,
        }
    }

    fn check_log(&self, log: LogId) -> Result<()> {
        let ours = self.wal.id();
        let other =
            || ErrorKind::Diverged.error(format_args!("this node has log {ours}, and not {log}"));
        (log == ours).then_some(()).ok_or_else(other)
    }

    /// Fails on a primary that has promised a later term than its own.
    pub(in crate::replication) fn check_leading(&self) -> Result<()> {
        match self.role {
            Role::Primary { term, .. } if self.promised() > term => Err(self.deposed()),
            _ => Ok(()),
        }
    }

    fn deposed(&self) -> Error {
        ErrorKind::Deposed.error(format_args!(
            "this primary has given way to term {}, and takes no more records; start it as a \
             standby, or take over again if that term never opened",
            self.promised()
        ))
    }

    /// Waits until this primary is deposed, and no candidate is likely to need it any more.
    pub(in crate::replication) async fn handed_over(&self) {
        self.promises.handed_over.cancelled().await;
    }

    /// The latest term that this node knows to have opened.
    pub(in crate::replication) fn announced(&self) -> u64 {
        self.promises.announced.1.get().get()
    }

    /// Has a primary give way once it has promised a later term.
    pub(in crate::replication) async fn hand_over(self: Arc<Self>) {
        let Role::Primary { quorum, term, .. } = &self.role else { return };
        self.promises_beyond(*term).await;
        let end = self.wal.refuse_appends();
        tracing::warn!(term = self.promised(), lsn = %end, "this primary is deposed");
        // Under the empty policy a commit waits for the local disk alone, and needs no end.
        if !quorum.policy().is_none() {
            let can_finish = self.status().explain_too_few_voters().is_none();
            let limit = if can_finish { DRAIN_TIMEOUT } else { Duration::ZERO };
            let finish = async {
                // A commit may have been appended, and not have begun to wait yet.
                let _ = quorum.watermark(Mode::Flush).wait(end).await;
                self.finish_commits().await;
            };
            let _ = timeout(limit, finish).await;
            quorum.close(self.deposed());
        }
        self.promises.stands_still.cancel();
        self.announce_change();

        let opened = self.promises.announced.1.wait(term + 1);
        let _ = timeout(HAND_OVER_TIMEOUT, opened).await;
        self.promises.handed_over.cancel();
    }
}
