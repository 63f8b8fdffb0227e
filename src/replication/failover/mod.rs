//! Changes the primary. Someone else says when, and this finds out whether it is safe.

mod candidate;
mod plan;
mod resume;
mod survey;

use std::sync::Arc;

use tokio::time::Instant;

use self::candidate::Candidate;
use self::plan::Candidacy;
use self::survey::Survey;
use super::config::{Listen, Url};
use super::error::{ErrorKind, Result};
use super::net::credentials::Upstream;
use super::node::{Applied, Following, Request};
use super::roles::{NewNode, Prepare};
use super::{Primary, PrimaryBuilder, Standby};
use crate::Policy;

pub use plan::TakeOverPlan;
pub use resume::Resumed;

/// A request to make a node the primary, with no loss of an acknowledged commit.
///
/// The node asks the others where they stand. If those that answer are enough, it has each of them
/// promise to follow no older term, fetches what it lacks from the furthest, and opens. If the old
/// primary is among them, it lets its waiting commits finish first.
///
/// ```
/// use commitwait::replication::{Durability, Listen, Primary, Standby, TakeOver, Url};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (here, there) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// let listen = || Listen::on("127.0.0.1:0");
/// let a = Primary::builder(&here).name("a").policy("ANY 2 (a, b)".parse()?);
/// let a = a.listen(listen()).open().await?;
/// let url = Url::from(a.local_addr().unwrap());
/// let b = Standby::builder(&there, url.clone(), "b").listen(listen()).open().await?;
/// a.commit("set x = 1", Durability::On).await?;
///
/// let b = b.take_over(&TakeOver::new(url)).await?;
/// a.deposed().await;
/// let a = a.step_down(b.local_addr().unwrap().into()).await?;
/// b.commit("set x = 2", Durability::On).await?;
/// # b.shutdown().await?;
/// # Ok(a.shutdown().await?) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is given to a node"]
pub struct TakeOver {
    hosts: Url,
    policy: Option<Policy>,
    force: bool,
}

impl TakeOver {
    /// Asks the nodes at `hosts`, which may include the candidate itself.
    ///
    /// That takes the admin's rights. If the URL names no user and the candidate
    /// [has an admin password](Listen::admin_password), it logs in with that.
    pub fn new(hosts: Url) -> TakeOver {
        TakeOver { hosts, policy: None, force: false }
    }

    /// The new primary's policy. By default it keeps the one that was last asked for.
    pub fn policy(mut self, policy: Policy) -> TakeOver {
        self.policy = Some(policy);
        self
    }

    /// Goes ahead even if too few nodes answer. Acknowledged commits can then be lost, and the old
    /// primary may go on committing. [`TakeOverPlan::at_risk`] says what is missing.
    pub fn force(mut self, force: bool) -> TakeOver {
        self.force = force;
        self
    }

    fn url(&self, listen: Option<&Listen>) -> Url {
        let mut url = self.hosts.clone();
        if let (None, Some(own)) = (&url.user, listen.and_then(|it| it.admin_password.clone())) {
            url.password = Some(own);
        }
        url.or_user(Listen::ADMIN_USER)
    }
}

impl Standby {
    /// Makes this node the primary. It keeps its name, its address and its applier, and the other
    /// standbys follow it by themselves if their URLs list it. This handle is then a stopped standby.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooFewNodes`] if it would not be safe; the message names who else is needed.
    /// [`ErrorKind::Deposed`] if another node has taken over meanwhile. [`ErrorKind::Diverged`] or
    /// [`ErrorKind::Trimmed`] if this log cannot be brought up to the furthest.
    ///
    /// If it fails after promises were made, there may be no primary until a take-over is run again,
    /// here or on another node. The message says so. Any other failure has changed nothing.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses no commit, and is like a failure. The standby may stop.
    pub async fn take_over(&self, request: &TakeOver) -> Result<Primary> {
        Candidate::new(self, request, Instant::now(), None).await?.run().await
    }

    /// Returns what [`take_over`](Standby::take_over) would do now, and changes nothing.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn plan_take_over(&self, request: &TakeOver) -> Result<TakeOverPlan> {
        let own = || Candidacy::of_running(self);
        let mut survey = Survey::new(request, &self.tenure().node.context, &own().await?).await?;
        let own = survey.take(own).await?;
        survey.plan(&own)
    }
}

impl PrimaryBuilder {
    /// Opens a standby's directory as the primary, as [`Standby::take_over`] does for one that runs.
    ///
    /// The [`name`](Self::name) must be the one that the standby had, and defaults to it. A
    /// [`policy`](Self::policy) counts if the request has none. To apply the log as well, open the
    /// directory as a standby, and have that take over.
    ///
    /// # Errors
    ///
    /// As for [`Standby::take_over`] and [`open`](Self::open).
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses no commit. The take-over may have to be run again.
    pub async fn take_over(self, request: &TakeOver) -> Result<Primary> {
        self.take_over_as(request, None).await
    }

    /// Takes over, and stores `act` as done if this node or a rival opens.
    async fn take_over_as(self, request: &TakeOver, act: Option<String>) -> Result<Primary> {
        let (began, request) = (Instant::now(), self.with_policy(request));
        let name = self.stored().await?.name().to_owned();
        // A primary's commits may be waiting for this node, so it follows while it asks the others.
        // Nobody applies the log here, so that primary must not be told that anything is applied.
        let upstream = Upstream::new(request.url(self.settings.listen.as_ref()));
        let following =
            Following { upstream, name, applied: Applied::nothing(), needs_primary: true };
        let new = NewNode::bind(self.settings, self.transport).await?;
        let standby = Standby::start(new, following, Prepare::default()).await?;
        let primary =
            async { Candidate::new(&standby, &request, began, act.clone()).await?.run().await }
                .await;
        if let Some(log) = standby
            .tenure()
            .log()
            .filter(|_| primary.as_ref().is_err_and(|it| it.kind() == ErrorKind::Deposed))
        {
            log.store_done(act).await?;
        }
        let stopped = standby.shutdown().await;
        primary.and_then(|primary| stopped.map(|()| primary))
    }

    /// Returns what [`take_over`](Self::take_over) would do now, and changes nothing. The directory
    /// may be in use.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn plan_take_over(&self, request: &TakeOver) -> Result<TakeOverPlan> {
        let (request, own) = (self.with_policy(request), self.stored().await?);
        let context =
            super::log::Context::new(self.settings.clone(), Arc::clone(&self.transport), None);
        let mut survey = Survey::new(&request, &context, &own).await?;
        survey.take(|| std::future::ready(Ok(own.clone()))).await?;
        survey.plan(&own)
    }

    fn with_policy(&self, request: &TakeOver) -> TakeOver {
        let policy = request.policy.clone().or_else(|| self.opening.policy.clone());
        TakeOver { policy, ..request.clone() }
    }

    /// Reads the directory, with no lock and no change.
    async fn stored(&self) -> Result<Candidacy> {
        let (settings, name) = (self.settings.clone(), self.opening.name.clone());
        self.transport.run_blocking(move || Candidacy::of_stopped(name, &settings)).await
    }
}

impl Primary {
    /// Shuts down, and goes on as a standby of `hosts`. It keeps its name, its address and its
    /// applier. Call it once this primary is [`deposed`](Primary::deposed).
    ///
    /// If it was cut off, its log may end in records that were never released. It sets those aside.
    ///
    /// # Errors
    ///
    /// It has no [name](PrimaryBuilder::name), and nothing was changed. Or it has been shut down, or
    /// its log has failed.
    ///
    /// # Cancel safety
    ///
    /// As for [`shutdown`](Primary::shutdown).
    pub async fn step_down(&self, hosts: Url) -> Result<Standby> {
        let nameless = || ErrorKind::Invalid.error("a primary needs a name to become a standby");
        let (tenure, name) = (self.tenure(), self.status().name.ok_or_else(nameless)?);
        let (upstream, applied) = (Upstream::new(hosts), tenure.node.applied());
        upstream.check(&tenure.node.context.transport).await?;
        let mark = applied.mark.clone();
        let following = Box::new(Following { upstream, name, applied, needs_primary: false });
        self.wal().refuse_appends();
        Ok(Standby::new(tenure.change_role(|next| Request::Follow(following, next)).await?, mark))
    }
}
