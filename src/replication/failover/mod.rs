//! Changes the primary. Someone else says when, and this finds out whether it is safe.

mod candidate;
mod plan;
mod survey;

use std::sync::Arc;

use self::candidate::Candidate;
use self::plan::Own;
use self::survey::Survey;
use super::applier::Applying;
use super::config::{Listen, Url};
use super::error::{ErrorKind, Result, log_closed};
use super::net::client::Dialer;
use super::net::credentials::Upstream;
use super::net::transport::Transport;
use super::primary::check_name;
use super::resources::Resources;
use super::standby::Following;
use super::{Primary, PrimaryBuilder, Standby};
use crate::{Lsn, Policy};

pub use plan::TakeOverPlan;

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
    /// Whether a survey may end without slow hosts once a primary has answered, as another follows.
    is_preliminary: bool,
}

impl TakeOver {
    /// Asks the nodes at `hosts`, which may include the candidate itself.
    ///
    /// That takes the admin's rights. If the URL names no user and the candidate
    /// [has an admin password](Listen::admin_password), it logs in with that.
    pub fn new(hosts: Url) -> TakeOver {
        TakeOver { hosts, policy: None, force: false, is_preliminary: false }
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

    /// Asks the hosts where they stand, and changes nothing.
    async fn survey(
        &self,
        own: &Own,
        running: Option<&Standby>,
        listen: Option<&Listen>,
        transport: &Arc<dyn Transport>,
    ) -> Result<Survey> {
        check_name(&own.name)?;
        let upstream = Upstream::new(self.url(listen));
        upstream.check(transport).await?;
        let dialer = Dialer { transport: Arc::clone(transport), upstream, name: own.name.clone() };
        Ok(Survey::take(dialer, self, own, running).await)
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
        let survey = self.survey(request, &self.own().await?).await?;
        Candidate::new(self, request, survey).run().await
    }

    /// Returns what [`take_over`](Standby::take_over) would do now, and changes nothing.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn plan_take_over(&self, request: &TakeOver) -> Result<TakeOverPlan> {
        let survey = self.survey(request, &self.own().await?).await?;
        survey.plan(request, &self.own().await?)
    }

    async fn survey(&self, request: &TakeOver, own: &Own) -> Result<Survey> {
        let Resources { server, transport, .. } = &self.resources().ok_or_else(log_closed)?;
        let listen = server.as_ref().map(|server| &server.listen);
        request.survey(own, Some(self), listen, transport).await
    }

    async fn own(&self) -> Result<Own> {
        let Some(resources) = self.resources() else {
            return self.stopped().await.and(Err(log_closed()));
        };
        Own::of_running(self.name(), &self.served_when_open().await?, &resources).await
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
        // The primary's commits may be waiting for this node, so it follows first, and only then
        // waits for slow hosts.
        let preliminary = TakeOver { is_preliminary: true, ..request.clone() };
        let (request, own, survey) = self.survey(&preliminary).await?;
        let request = TakeOver { is_preliminary: false, ..request };
        survey.plan(&request, &own)?;
        let mut following = Following::new(request.url(self.settings.listen.as_ref()), own.name);
        // Following a primary that still leads keeps its pause short.
        following.is_idle = survey
            .leader(own.identity.instance)
            .is_none_or(|(_, it)| it.lineage.term() < own.identity.standing.promised);
        let mut resources = Resources::new(self.settings, self.transport).await?;
        // Nobody applies the log here, so the old primary must not be told that anything is applied.
        let mark = crate::watermark(Lsn::ZERO).1;
        resources.applying =
            Some(Applying { mark, only_released: true, unchecked: None, may_skip: false });
        let standby = following.start(resources).await?;
        let was_cut_short =
            survey.has_silent_host() && survey.leader(own.identity.instance).is_some();
        let primary = match was_cut_short {
            true => standby.take_over(&request).await,
            false => Candidate::new(&standby, &request, survey).run().await,
        };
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
        let (request, own, survey) = self.survey(request).await?;
        survey.plan(&request, &own)
    }

    async fn survey(&self, request: &TakeOver) -> Result<(TakeOver, Own, Survey)> {
        let policy = request.policy.clone().or_else(|| self.opening.policy.clone());
        let request = TakeOver { policy, ..request.clone() };
        let (settings, name) = (self.settings.clone(), self.opening.name.clone());
        let own = self.transport.run_blocking(move || Own::of_stopped(name, &settings)).await?;
        let survey =
            request.survey(&own, None, self.settings.listen.as_ref(), &self.transport).await?;
        Ok((request, own, survey))
    }
}

impl Primary {
    /// Shuts down, and goes on as a standby of `hosts`. It keeps its name, its address and its
    /// applier. Call it once this primary is [`deposed`](Primary::deposed).
    ///
    /// After a switchover its log is part of the new primary's. If it was cut off instead, it may end
    /// in records that no other node has, and needs [`auto_rewind`](PrimaryBuilder::auto_rewind).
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
        let name = self.node().own_vote().ok_or_else(nameless)?;
        let resources = self.resources().ok_or_else(log_closed)?;
        self.shutdown().await?;
        Following::new(hosts, name).start(resources).await
    }
}
