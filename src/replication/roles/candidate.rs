//! The steps of a take-over after the election: fetching, storing the victory, and opening.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use super::standby::{self, stream};
use super::{Driver, Opening, Role};
use crate::replication::error::{ErrorKind, Result, log_closed, log_stopped};
use crate::replication::log::Log;
use crate::replication::net::client::Client;
use crate::replication::node::{Following, Interrupt, Reply, Victory};
use crate::replication::proto::election::{Decision, outbid};
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::history::History;
use crate::replication::proto::holds::Slot;
use crate::replication::proto::identity::{Activity, Identity};
use crate::replication::proto::wire::command::{Internal, StandbyOptions, Start};
use crate::replication::status::StreamKind;

/// How long the source may be silent.
const FETCH_TIMEOUT: Option<Duration> = Some(Duration::from_secs(5));

impl Driver {
    pub(super) async fn take_over(
        &mut self,
        following: Following,
        victory: Victory,
        tenure: u64,
        reply: Reply,
    ) -> Result<Option<Role>> {
        let Victory { decision, slots, source, mut hosts, act } = victory;
        let term = decision.configuration.term();
        if let Err(interrupt) = self.win(&following, decision, slots, source, act).await {
            let (error, interrupt) = match interrupt {
                Interrupt::Failed(error) => (error, None),
                Interrupt::Stopped => (log_closed(), Some(interrupt)),
                Interrupt::Asked(..) => (outbid(), Some(interrupt)),
            };
            let _ = reply.send(Err(error));
            return match interrupt {
                Some(interrupt) => self.handle_as_standby(following, interrupt).await,
                None => Ok(Some(Role::Standby(following))),
            };
        }
        // The term is stored, and the old primary's log is no longer needed. That node is told now, so
        // that it opens as a standby while this one opens as the primary. Commits may need its vote.
        let deposed = hosts.nodes().filter(|(_, it)| it.activity == Activity::Deposed);
        let (deposed, cluster) =
            (Vec::from_iter(deposed.map(|it| it.0)), self.require_log()?.state().cluster);
        hosts.ask(deposed, &Internal::AnnounceTerm(cluster, term));
        let announce = async {
            while hosts.next().await.is_some() {}
            pending().await
        };
        let open = async {
            self.close().await?;
            self.open_primary(Opening::default()).await
        };
        let mut leading = tokio::select! {
            biased;
            never = announce => never,
            opened = open => opened?,
        };
        tracing::info!(term, lsn = %leading.log.wal.end(), "took over");
        leading.announce_to(&self.node, hosts);
        Ok(self.hand_over(Role::Primary(leading), tenure, reply))
    }

    /// Brings the log up to the furthest, and stores that this node leads.
    async fn win(
        &mut self,
        following: &Following,
        decision: Decision,
        slots: BTreeMap<String, Slot>,
        source: Option<(Client, Identity)>,
        act: Option<String>,
    ) -> Result<(), Interrupt> {
        let Decision { configuration, overridden, .. } = decision;
        if !self.require_log()?.state().has_promised(&configuration.old) {
            return Err(outbid().into());
        }
        if let Some((client, source)) = source {
            self.fetch(following, client, &source).await?;
        }
        let log = self.require_log()?;
        log.flush().await?;
        let history = History::of(&log.wal);
        if history.reached() != configuration.made_at {
            return Err(ErrorKind::Unavailable
                .error("the furthest log changed while it was fetched")
                .into());
        }
        if overridden.is_some() || !slots.is_empty() {
            log.update_holds(|holds| holds.take_over(slots, overridden.is_some())).await?;
        }
        let lead = move |state: &mut HardState| {
            state.done = act;
            state.lead(&configuration, &history).then_some(()).ok_or_else(outbid)
        };
        log.update_state(lead).await?;
        self.node.note_start_checked();
        Ok(())
    }

    /// Makes the log the same as that of `source`, which `client` is connected to.
    async fn fetch(
        &mut self,
        following: &Following,
        client: Client,
        source: &Identity,
    ) -> Result<(), Interrupt> {
        let (log, history) = (self.require_log()?, source.history.held());
        let join = standby::plan_join(&self.node, &log, following, &history).await?;
        let log: Arc<Log> = self.adopt(&log, join, history, false).await?;
        let follower = self.follower.as_mut().ok_or_else(log_closed)?;
        let (lsn, end) = (follower.received(), source.history.end);
        if lsn >= end {
            return Ok(());
        }
        // The source refuses this request if its history has changed since it answered.
        let options =
            StandbyOptions { fetches: true, ..standby::options(&self.node, &log, source) };
        let start = Start {
            slot: None,
            kind: StreamKind::Physical,
            lsn,
            standby: Some(options),
            unreleased: false,
        };
        let fetch = async {
            let mut link = client.start(&start).await?;
            tracing::info!(%lsn, bytes = end.get() - lsn.get(), "fetching from the furthest node");
            let applied = &following.applied;
            let receive = stream::run(&mut link, None, &log, follower, applied, FETCH_TIMEOUT);
            tokio::select! {
                biased;
                flushed = log.wal.flushed().wait(end) => flushed.map(drop).map_err(log_stopped),
                ended = receive => match ended? {},
            }
        };
        self.inbox.unless_asked(fetch).await
    }
}
