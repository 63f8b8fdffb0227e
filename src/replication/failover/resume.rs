//! Opens a node in whichever role it last had.

use super::TakeOver;
use crate::replication::config::Url;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::net::credentials::Upstream;
use crate::replication::node::Following;
use crate::replication::roles::{NewNode, Prepare};
use crate::replication::store::{ANY_TAKE_OVER, Stored};
use crate::replication::{Primary, PrimaryBuilder, Standby};
use crate::wal::replica::Summary;

/// A node that [`PrimaryBuilder::resume`] has opened.
#[derive(Debug)]
pub enum Resumed {
    /// It was the primary, or has become it.
    Primary(Primary),
    /// Another node has taken over, and this one follows its peers.
    Standby(Standby),
}

impl PrimaryBuilder {
    /// Opens the node in the role that it last had, so that the same call is right at every start.
    ///
    /// It is like [`open`](Self::open). But if the node has given way, or its directory is empty and
    /// its [`peers`](Self::peers) have a log, it follows those as a standby that only stores.
    ///
    /// With `take_over` it first takes over, unless it did so when it was last opened with the same
    /// request. If a rival opens first, it follows that. The request's hosts are the default peers.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open) and [`take_over`](Self::take_over).
    ///
    /// # Cancel safety
    ///
    /// As for those two.
    pub async fn resume(mut self, take_over: Option<&TakeOver>) -> Result<Resumed> {
        let dir = self.settings.dir.clone();
        let load = move || Summary::load(&dir)?.map(|log| Stored::load(&dir, &log)).transpose();
        let state = self.transport.run_blocking(load).await?.map(|stored| stored.state);
        let act = take_over.map(|request| {
            if request.force { "force a take-over" } else { "take over" }.to_owned()
        });
        let name = self.opening.name.clone().or_else(|| state.as_ref()?.name.clone());
        let hosts = take_over.map(|request| request.url(self.settings.listen.as_ref()));
        self.opening.peers = self.opening.peers.or(hosts);

        let done = state.and_then(|state| state.done);
        let is_done = act.is_some()
            && done.is_some_and(|done| Some(&done) == act.as_ref() || done == ANY_TAKE_OVER);
        if is_done {
            let advice = "to take over again, first start the node once as a standby";
            tracing::warn!(advice, "this take-over was carried out before, and is not repeated");
        }
        let opened = match take_over.filter(|_| !is_done) {
            Some(request) => self.clone().take_over_as(request, act.clone()).await,
            None => self.clone().open_with(act.clone()).await,
        };
        match (opened, self.opening.peers.clone().zip(name)) {
            (Err(reason), Some((hosts, name))) if reason.kind() == ErrorKind::Deposed => {
                tracing::info!(%reason, "opening as a standby");
                let act = act.or(self.act());
                self.follow(hosts, name, act).await.map(Resumed::Standby)
            }
            (opened, _) => opened.map(Resumed::Primary),
        }
    }

    async fn follow(self, hosts: Url, name: String, act: Option<String>) -> Result<Standby> {
        let new = NewNode::bind(self.settings, self.transport).await?;
        let (upstream, applied) = (Upstream::new(hosts), new.node().applied());
        let following = Following { upstream, name, applied, needs_primary: false };
        Standby::start(new, following, Prepare { is_restored: false, act }).await
    }
}
