//! How a candidate for a take-over gets the records that it lacks.

use std::time::Duration;

use super::log::StandbyLog;
use super::stream;
use crate::replication::error::{Result, log_closed, log_stopped};
use crate::replication::net::client::Client;
use crate::replication::proto::lineage::Identity;
use crate::replication::proto::wire::command::{StandbyOptions, Start};
use crate::replication::status::StreamKind;
use crate::wal::Role;

/// How long the source may be silent.
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(5));

impl StandbyLog {
    /// Makes this log the same as that of `source`, which `client` is connected to.
    pub(in crate::replication) async fn fetch(
        &mut self,
        client: Client,
        source: &Identity,
    ) -> Result<()> {
        self.join_source(&self.node().ok_or_else(log_closed)?, source.held()).await?;
        let (node, follower) = self.node().zip(self.follower.as_mut()).ok_or_else(log_closed)?;
        if follower.received() < source.end {
            // The source refuses this request if its history has changed since it answered.
            let (epoch, first) = (source.lineage.latest(), node.origin());
            let options = StandbyOptions {
                epoch,
                first,
                applies_from: None,
                membership: None,
                awaits_releases: false,
                fetches: true,
            };
            let (kind, lsn) = (StreamKind::Physical, follower.received());
            let mut link =
                client.start(&Start { slot: None, kind, lsn, standby: Some(options) }).await?;
            tracing::info!(%lsn, bytes = source.end.get() - lsn.get(), "fetching from the furthest node");
            tokio::select! {
                biased;
                flushed = node.wal.flushed().wait(source.end) => flushed.map(drop).map_err(log_stopped)?,
                ended = stream::run(&mut link, Role::Standby, &node, follower, &self.applied, TIMEOUT) => match ended? {},
            }
        }
        Ok(())
    }
}
