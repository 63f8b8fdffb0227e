//! What a node keeps when it changes its role.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::applier::{Applier, ApplyFrom, Applying};
use super::config::Settings;
use super::error::Result;
use super::net::credentials::{Credentials, Upstream};
use super::net::transport::Transport;
use super::node::side_files::Released;
use super::node::{Current, CurrentSender, Node};
use super::server::Server;
use crate::Lsn;
use crate::wal::Role;

/// The address is free again, and an applier ends, once the last clone has been dropped.
#[derive(Clone)]
pub(super) struct Resources {
    pub(super) settings: Settings,
    pub(super) transport: Arc<dyn Transport>,
    pub(super) server: Option<Server>,
    /// The node that the user and the applier may read.
    pub(super) readable: CurrentSender,
    pub(super) applying: Option<Applying>,
}

impl Resources {
    /// Binds the address in `settings`, if there is one.
    pub(super) async fn new(
        mut settings: Settings,
        transport: Arc<dyn Transport>,
    ) -> Result<Resources> {
        let server = Server::bind(settings.listen.take(), &transport).await?;
        Ok(Resources {
            settings,
            transport,
            server,
            readable: CurrentSender::new(),
            applying: None,
        })
    }

    pub(super) fn add_applier(&mut self, from: ApplyFrom, only_released: bool) -> Applier {
        let (current, transport) = (self.readable.current.clone(), Arc::clone(&self.transport));
        let (applier, applying) = Applier::new(current, transport, from, only_released);
        self.applying = Some(applying);
        applier
    }

    /// If `node` may rewind its log, returns how far it knows that to be released or applied.
    pub(super) async fn may_rewind_to(&self, node: &Arc<Node>) -> Result<Option<Lsn>> {
        if !self.settings.auto_rewind {
            return Ok(None);
        }
        // A snapshot that comes with its history need not have been built from this log.
        let applied = self.applying.iter().map(|it| (it.mark.get(), it.unchecked));
        let applied = applied.filter(|(lsn, start)| start.is_none_or(|start| *lsn > start.lsn()));
        let as_primary = match node.wal.summary().role {
            Role::Primary => {
                node.with_files(|node, _| Released::load(node.wal.dir())).await?.flushed
            }
            Role::Standby => Lsn::ZERO,
        };
        Ok(applied.map(|(lsn, _)| lsn).chain([as_primary, node.released().get()]).max())
    }

    pub(super) fn credentials(&self, upstream: Option<Arc<Upstream>>) -> Credentials {
        let handshake = self.server.as_ref().map(|server| Arc::clone(&server.handshake));
        Credentials::new(handshake, upstream, Arc::clone(&self.transport))
    }

    /// Accepts connections to the node in `served`, in one of `tasks`.
    pub(super) fn serve(&self, served: Current, tasks: &mut JoinSet<()>) {
        if let Some(server) = self.server.clone() {
            tasks.spawn(server.run(served));
        }
    }
}
