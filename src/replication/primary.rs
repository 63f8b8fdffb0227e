//! A log whose commits wait for standbys.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::error::{ErrorKind, Result};
use super::node::{Duty, Node, POLICY_FILE};
use super::runtime::offload;
use super::server::Server;
use super::settings::{Settings, setters};
use super::{Durability, Status};
use crate::wal::follower::Follower;
use crate::wal::{self, CommitError, Role, Wal};
use crate::{Counters, Lsn, Mode, Policy, Quorum, WaitError, Watermark};

/// A log that streams to standbys, and whose commits wait for them. Clones share it.
///
/// Dropping the last clone ends its connections and its waiting commits at once, and blocks until
/// the log is flushed. [`shutdown`](Primary::shutdown) lets them finish first.
#[derive(Clone)]
pub struct Primary(Arc<Running>);

struct Running {
    node: Arc<Node>,
    quorum: Quorum,
    address: Option<SocketAddr>,
    tasks: tokio::sync::Mutex<JoinSet<()>>,
}

/// A record, or a unit of records, that is committed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Commit {
    range: Range<Lsn>,
    durability: Durability,
}

impl Commit {
    /// Its end: the position to wait for on a standby, in order to read it there.
    pub fn lsn(&self) -> Lsn {
        self.range.end
    }

    /// The part of the log that it took.
    pub fn range(&self) -> Range<Lsn> {
        self.range.clone()
    }

    /// The level that was asked for, or [`Durability::Local`] if that needs standbys and the policy
    /// was empty.
    pub fn durability(&self) -> Durability {
        self.durability
    }

    /// Whether standbys have acknowledged it. If not, none was asked for, or the policy was empty.
    pub fn is_replicated(&self) -> bool {
        self.durability.mode().is_some()
    }
}

impl Primary {
    /// Starts to configure a primary whose log is in `dir`.
    pub fn builder(dir: impl AsRef<Path>) -> PrimaryBuilder {
        let settings = Settings::new(dir.as_ref());
        PrimaryBuilder { settings, policy: None, promote: false, sends_early: false }
    }

    /// Appends a record, and waits until it has `durability`.
    ///
    /// With too few standbys this waits for ever, as PostgreSQL does; put a timeout around it.
    ///
    /// # Errors
    ///
    /// The error says whether the record was refused, or its outcome is unknown.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the record may still commit. To know its position even then, append it
    /// to the [`wal`](Primary::wal) and call [`wait`](Primary::wait).
    pub async fn commit(
        &self,
        record: impl AsRef<[u8]>,
        durability: Durability,
    ) -> Result<Commit, CommitError> {
        let range = self.wal().append(record).await?;
        Ok(Commit { durability: self.wait(range.end, durability).await?, range })
    }

    /// As [`commit`](Primary::commit), for records that every node keeps all or none of.
    pub async fn commit_unit(
        &self,
        records: &[impl AsRef<[u8]>],
        durability: Durability,
    ) -> Result<Commit, CommitError> {
        let range = self.wal().append_unit(records).await?;
        Ok(Commit { durability: self.wait(range.end, durability).await?, range })
    }

    /// The blocking form of [`commit`](Primary::commit), for threads outside the runtime.
    pub fn commit_blocking(
        &self,
        record: impl AsRef<[u8]>,
        durability: Durability,
    ) -> Result<Commit, CommitError> {
        let range = self.wal().append_blocking(record)?;
        Ok(Commit { durability: self.wait_blocking(range.end, durability)?, range })
    }

    /// Waits until the log up to `lsn` has `durability`, and returns the level that it
    /// [got](Commit::durability).
    ///
    /// # Errors
    ///
    /// The primary stopped first, so the outcome is unknown.
    ///
    /// # Cancel safety
    ///
    /// Dropping this abandons the wait; the record may still commit.
    pub async fn wait(
        &self,
        lsn: impl Into<Lsn>,
        durability: Durability,
    ) -> Result<Durability, WaitError> {
        let lsn = lsn.into();
        // The standbys first: they mostly answer after the local flush, so a commit sleeps once.
        // The senders' own waits are what starts that flush.
        let got = match durability.mode() {
            Some(mode) => durability.given(self.0.quorum.wait(lsn, mode).await?),
            None => durability,
        };
        if durability != Durability::Off {
            self.wal().wait(lsn).await?;
        }
        Ok(got)
    }

    /// The blocking form of [`wait`](Primary::wait).
    pub fn wait_blocking(
        &self,
        lsn: impl Into<Lsn>,
        durability: Durability,
    ) -> Result<Durability, WaitError> {
        let lsn = lsn.into();
        if durability != Durability::Off {
            self.wal().wait_blocking(lsn)?;
        }
        durability.mode().map_or(Ok(durability), |mode| {
            self.0.quorum.wait_blocking(lsn, mode).map(|receipt| durability.given(receipt))
        })
    }

    /// The log, to append without waiting and to read. Trim it with [`trim`](Primary::trim).
    pub fn wal(&self) -> &Wal {
        &self.0.node.wal
    }

    /// How far the standbys have released commits in `mode`, since this primary was opened.
    pub fn released(&self, mode: Mode) -> Lsn {
        self.0.quorum.released(mode)
    }

    /// [`released`](Primary::released) as a watermark.
    pub fn watermark(&self, mode: Mode) -> Watermark {
        self.0.quorum.watermark(mode)
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.0.quorum.policy()
    }

    /// Stores a new policy, puts it in force, and releases the commits that it covers.
    ///
    /// # Errors
    ///
    /// It could not be stored, and the log has stopped.
    pub async fn set_policy(&self, policy: Policy) -> Result<()> {
        self.0.node.set_policy(policy).await
    }

    /// Forgets the log below `lsn`, as far as that is safe, and returns its new start.
    ///
    /// Under a policy it keeps all that is not released. It also keeps what slots and connected
    /// readers need, up to [`max_held_bytes`](PrimaryBuilder::max_held_bytes).
    ///
    /// # Errors
    ///
    /// The log has stopped, or a file operation failed.
    pub async fn trim(&self, lsn: impl Into<Lsn>) -> Result<Lsn> {
        Ok(self.0.node.trim(lsn.into()).await?.0)
    }

    /// The address that it listens on, if it does.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.address
    }

    /// Its positions, streams and slots, now.
    pub fn status(&self) -> Status {
        self.0.node.status()
    }

    /// What its commits' waits for standbys have done so far.
    pub fn counters(&self) -> Counters {
        self.0.quorum.counters()
    }

    /// Refuses new records, lets waiting commits finish and connected peers catch up, and closes
    /// the log. Commits that outlast the [timeout](PrimaryBuilder::shutdown_timeout) end with
    /// "outcome unknown".
    ///
    /// # Errors
    ///
    /// The failure that stopped the log, now or earlier.
    pub async fn shutdown(&self) -> Result<()> {
        let Running { node, quorum, tasks, .. } = &*self.0;
        let mut tasks = tasks.lock().await;
        let commits = async {
            for mark in Mode::ALL.map(|mode| quorum.watermark(mode)) {
                if mark.waiting() > 0 {
                    let _ = mark.wait(node.wal.end()).await;
                }
            }
        };
        let closed = node.shut_down(commits).await;
        quorum.close(wal::Error::Closed);
        tasks.shutdown().await;
        closed
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.quorum.close(wal::Error::Closed);
        // The tasks hold the log until the runtime gets to them, and it must be free to reopen now.
        let _ = self.node.wal.close_blocking();
    }
}

impl fmt::Debug for Primary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = Mode::ALL.map(|mode| (mode, self.watermark(mode).waiting()));
        f.debug_struct("Primary")
            .field("waiting", &waiting)
            .field("status", &self.status())
            .finish()
    }
}

/// Configures a [`Primary`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct PrimaryBuilder {
    pub(super) settings: Settings,
    policy: Option<Policy>,
    promote: bool,
    sends_early: bool,
}

impl PrimaryBuilder {
    setters!();

    /// Which standbys commits wait for. It is stored with the log, and without this the stored one
    /// stays in force. A log that has never had a policy commits locally, and cannot listen.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Makes a standby's log the primary's, which needs a [`policy`](Self::policy). Follow the
    /// failover procedure, or acknowledged commits can be lost.
    pub fn promote(mut self, promote: bool) -> Self {
        self.promote = promote;
        self
    }

    /// Sends records to our own standbys while the local flush is under way, not after it. Commits
    /// still wait for that flush, and standbys apply nothing until they have heard of it.
    pub fn send_early(mut self, early: bool) -> Self {
        self.sends_early = early;
        self
    }

    /// Opens or creates the log, and starts serving it on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// The settings cannot be used, the address cannot be bound, or the log cannot be opened.
    pub async fn open(mut self) -> Result<Primary> {
        // Bound first, so that a wrong address promotes nothing.
        let server = match self.settings.listen.take() {
            Some(listen) => Some(Server::bind(listen).await?),
            None => None,
        };
        let listens = server.is_some();
        let (node, quorum) = offload(move || self.open_node(listens)).await?;

        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&node).keep_up());
        let address = server.map(|server| {
            let address = server.address;
            tasks.spawn(server.run(watch::channel(Some(Arc::clone(&node))).1));
            address
        });
        Ok(Primary(Arc::new(Running { node, quorum, address, tasks: tasks.into() })))
    }

    fn open_node(self, listens: bool) -> Result<(Arc<Node>, Quorum)> {
        let Settings { dir, log, limits, .. } = &self.settings;
        let store = |wal: &Wal, policy: &Policy| {
            wal.writer().store_side(POLICY_FILE, policy.to_string().as_bytes())
        };
        let lacks_policy = |what: &str| {
            let advice = "name the standbys that commits wait for, or give the empty policy";
            Err(ErrorKind::Invalid.error(format_args!("{what} needs a policy: {advice}")))
        };
        let is_standby = dir.load_control()?.is_some_and(|control| control.role == Role::Standby);
        match &self.policy {
            None if self.promote && is_standby => return lacks_policy("a promotion"),
            None if listens && !is_standby && dir.load_side(POLICY_FILE)?.is_none() => {
                return lacks_policy("listening for the first time");
            }
            // Stored first, so that a crash cannot leave a primary that commits without it.
            Some(policy) if self.promote && is_standby => {
                let standby = Follower::open(dir, log)?;
                store(standby.wal(), policy)?;
                standby.wal().close_blocking()?;
            }
            _ => {}
        }

        let wal = log.clone().promote(self.promote).open_in(dir)?;
        let policy = match self.policy {
            Some(policy) => store(&wal, &policy).map(|()| policy)?,
            None => String::from_utf8_lossy(&dir.load_side(POLICY_FILE)?.unwrap_or_default())
                .parse()
                .map_err(|error| {
                    ErrorKind::Log
                        .error("the stored policy is wrong")
                        .caused_by(error)
                        .advising("give a policy")
                })?,
        };
        // Nothing is released yet: the local log says nothing of what the standbys hold.
        let quorum = Quorum::new(policy);
        let duty = Duty::Primary { quorum: quorum.clone(), sends_early: self.sends_early };
        Ok((Node::new(wal, *limits, duty)?, quorum))
    }
}
