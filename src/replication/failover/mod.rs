//! Changes the primary. Someone else says when, and this finds out whether it is safe.

mod candidate;
mod conditions;
mod plan;
mod survey;

use tokio::time::Instant;

use self::candidate::Candidate;
use self::plan::Candidacy;
use self::survey::Survey;
use super::applier::Applying;
use super::config::{Listen, Url};
use super::error::{ErrorKind, Result};
use super::net::credentials::Upstream;
use super::node::{Applied, Following, Request};
use super::proto::wire::command::TakeOverOptions;
use super::roles::{NewNode, Prepare};
use super::{Client, Primary, PrimaryBuilder, Standby, TakeOverOutcome, TakeOverPlan};
use crate::Policy;

/// A request to make a node the primary, with no loss of an acknowledged commit.
///
/// The node asks the others where they stand. If those that answer are enough, it has each of them
/// promise to follow no older term, fetches what it lacks from the furthest, and opens. If the old
/// primary is among them, it lets its waiting commits finish first.
///
/// The [default](TakeOver::default) request asks the node's own peers, or the hosts that it follows.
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
#[derive(Clone, Debug, Default)]
#[must_use = "a request does nothing until it is given to a node"]
pub struct TakeOver {
    pub(super) hosts: Option<Url>,
    pub(super) options: TakeOverOptions,
}

impl TakeOver {
    /// Asks the nodes at `hosts`, which may include the candidate itself.
    ///
    /// That takes the admin's rights. If the URL names no user and the candidate
    /// [has an admin password](Listen::admin_password), it logs in with that.
    pub fn new(hosts: Url) -> TakeOver {
        TakeOver { hosts: Some(hosts), options: TakeOverOptions::default() }
    }

    /// The new primary's policy. By default it keeps the one that was last asked for.
    pub fn policy(mut self, policy: Policy) -> TakeOver {
        self.options.policy = Some(policy);
        self
    }

    /// Goes ahead even if too few nodes answer. Acknowledged commits can then be lost, and the old
    /// primary may go on committing. [`TakeOverPlan::at_risk`] says what is missing.
    pub fn force(mut self, force: bool) -> TakeOver {
        self.options.force = force;
        self
    }

    /// Leaves alone a primary that can commit, so that any number of failure detectors may fire at any
    /// time. Of several at once, one wins.
    ///
    /// A primary that the candidate can reach has two seconds to pass a read barrier, and its disk
    /// must not hang. One that it cannot reach is replaced only if the standbys that it needs have
    /// asked it in vain for half a second. Either way, enough nodes must answer for the candidate to
    /// commit. So a node that is cut off by itself deposes nobody.
    pub fn if_no_primary(mut self, only: bool) -> TakeOver {
        self.options.if_no_primary = only;
        self
    }

    /// Goes ahead only if `term` is the latest that has opened, as far as the nodes that answer know.
    /// A caller that holds a lease elsewhere passes the term that it saw, so that its request cannot
    /// depose a later primary if it is delayed.
    pub fn if_term(mut self, term: u64) -> TakeOver {
        self.options.if_term = Some(term);
        self
    }

    /// Returns the hosts to ask, with the admin's login. The node follows or watches `own`, if any.
    pub(super) fn url(&self, own: Option<Url>, listen: Option<&Listen>) -> Result<Url> {
        let no_hosts = || {
            let error = "this node knows of no other to ask; open it with its peers";
            ErrorKind::Invalid.error(error)
        };
        let mut url = self.hosts.clone().or(own).ok_or_else(no_hosts)?;
        // A user in the URL by which a node follows is the one for streaming.
        let has_login = self.hosts.is_some() && url.user.is_some();
        if let Some(own) = listen.and_then(|it| it.admin_password.clone()).filter(|_| !has_login) {
            (url.user, url.password) = (None, Some(own));
        }
        Ok(url.or_user(Listen::ADMIN_USER))
    }
}

impl Client {
    /// Has the [`Node`](super::Node) that this is connected to take over, as
    /// [`Node::take_over`](super::Node::take_over) does. It asks its own peers, so the request must
    /// name no hosts. If it changes its role, connect again before the next command.
    ///
    /// # Errors
    ///
    /// As on the node. [`ErrorKind::Denied`] without the [admin password](Listen::admin_password), and
    /// [`ErrorKind::Invalid`] if the server was opened as a [`Primary`] or a [`Standby`]. If the
    /// connection fails, or there is no answer within a minute, the node may take over all the same.
    pub async fn take_over(&mut self, request: &TakeOver) -> Result<TakeOverOutcome> {
        self.send_take_over(request, false).await
    }

    /// Returns what [`take_over`](Client::take_over) would do now, and changes nothing.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn plan_take_over(&mut self, request: &TakeOver) -> Result<TakeOverOutcome> {
        self.send_take_over(request, true).await
    }

    async fn send_take_over(
        &mut self,
        request: &TakeOver,
        dry_run: bool,
    ) -> Result<TakeOverOutcome> {
        if request.hosts.is_some() {
            let error = "a node that is told to take over asks its own peers";
            return Err(ErrorKind::Invalid.error(error).advising("begin with TakeOver::default"));
        }
        self.ask_to_take_over(TakeOverOptions { dry_run, ..request.options.clone() }).await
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
    /// [`ErrorKind::ConditionFailed`] if the request has a condition that does not hold.
    ///
    /// If it fails after promises were made, there may be no primary until a take-over is run again,
    /// here or on another node. The message says so. Any other failure has changed nothing.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses no commit, and is like a failure. The standby may stop.
    pub async fn take_over(&self, request: &TakeOver) -> Result<Primary> {
        // A node that a `Node` owns is restarted with the same settings, and must not repeat their act.
        let log = self.tenure().log().filter(|_| self.tenure().node.is_owned());
        let act = log.and_then(|log| log.state().done.clone());
        Candidate::new(self, request, Instant::now(), act).await?.run().await
    }

    /// Returns what [`take_over`](Standby::take_over) would do now, and changes nothing.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn plan_take_over(&self, request: &TakeOver) -> Result<TakeOverPlan> {
        let own = || Candidacy::of_running(self);
        let node = &self.tenure().node;
        let mut survey = Survey::of_running(request, node, &own().await?).await?;
        let own = survey.take(own).await?;
        survey.check_conditions(&own, Some(node)).await?;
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
        self.take_over_as(request, None, None).await
    }

    /// Takes over, and stores `act` as done if this node or a rival opens.
    pub(super) async fn take_over_as(
        self,
        request: &TakeOver,
        act: Option<String>,
        applying: Option<&Applying>,
    ) -> Result<Primary> {
        let (began, request) = (Instant::now(), self.with_policy(request));
        let own = self.stored().await?;
        let (name, done) = (own.name().to_owned(), own.identity.state.done);
        // A primary's commits may be waiting for this node, so it follows while it asks the others.
        let upstream = Upstream::new(self.hosts(&request)?);
        let new = NewNode::bind(self.settings, self.transport, applying).await?;
        // If nobody applies the log here, that primary must not be told that anything is applied.
        let applied = applying.map_or_else(Applied::nothing, |_| new.node().applied());
        let following = Following { upstream, name, applied, needs_primary: true };
        let standby =
            Standby::start(new, following, Prepare { is_restored: false, act: done }).await?;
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
        let mut survey =
            Survey::new(&request, self.hosts(&request)?, &self.transport, &own).await?;
        survey.take(|| std::future::ready(Ok(own.clone()))).await?;
        survey.check_conditions(&own, None).await?;
        survey.plan(&own)
    }

    fn with_policy(&self, request: &TakeOver) -> TakeOver {
        let mut request = request.clone();
        request.options.policy = request.options.policy.or_else(|| self.opening.policy.clone());
        request
    }

    pub(super) fn hosts(&self, request: &TakeOver) -> Result<Url> {
        request.url(self.opening.peers.clone(), self.settings.listen.as_ref())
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
