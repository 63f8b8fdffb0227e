//! Makes a standby's log part of a server's history.

use std::sync::Arc;

use super::log::StandbyLog;
use crate::replication::config::Settings;
use crate::replication::error::{Error, ErrorKind, Result, log_stopped};
use crate::replication::node::Node;
use crate::replication::node::side_files;
use crate::replication::position::Position;
use crate::replication::proto::lineage::{Join, Lineage};
use crate::replication::proto::standing::{Membership, Standing};
use crate::sync::lock;
use crate::wal::replica::{Cut, Dir, Follower, Reason, cut, infer_terms, skip_to};

impl StandbyLog {
    /// Makes the log a durable part of `server`'s history, as the standby `name`, or changes nothing
    /// and says why not. Returns the server's term.
    pub(super) async fn follow(&mut self, mut server: Lineage, name: &str) -> Result<u64> {
        let node = self.node();
        if server.term() == 0 {
            infer_terms(
                &mut server.epochs,
                &node.iter().flat_map(|it| it.wal.epochs()).collect::<Vec<_>>(),
            );
        }
        let term = server.term();
        let join = match &node {
            Some(node) => match self.compare(node, &Lineage::of(&node.wal, false), &server).await {
                // Rewinding to a primary that has been replaced would be the wrong advice.
                Err(error) if error.fork().is_some() && term < node.promised() => {
                    Err(too_old(term, node.promised()))
                }
                join => join,
            }?,
            None => Join::KeepAll,
        };
        self.check_start(&server)?;

        let (name, role, policies) = (name.to_owned(), server.role, server.policies.clone());
        let log = node.map(|node| node.wal.summary());
        let enrol = move |standing: &mut Standing| {
            if let Some(log) = log.filter(|log| standing.is_of_copy(log, &name, term)) {
                standing.copied = log.start;
            }
            match standing.join(&name, role, term, policies.as_ref()) {
                true => Ok(()),
                false => Err(too_old(term, standing.promised)),
            }
        };
        self.adopt(server, join, enrol).await.map(|()| term)
    }

    /// Like [`StandbyLog::follow`], for a candidate that is about to fetch from `source`.
    pub(super) async fn join_source(&mut self, node: &Arc<Node>, source: Lineage) -> Result<()> {
        let join = self.compare(node, &node.identity().held(), &source).await?;
        self.check_start(&source)?;
        self.adopt(source, join, |_| Ok(())).await
    }

    async fn compare(&self, node: &Arc<Node>, ours: &Lineage, server: &Lineage) -> Result<Join> {
        let end = node.wal.end();
        node.wal.wait(end).await.map_err(log_stopped)?;
        let keep = self.resources.may_rewind_to(node).await?;
        ours.join_or_rewind(end, node.wal.confirmed(), server, keep)
    }

    fn unchecked(&self) -> Option<Position> {
        self.resources.applying.as_ref()?.unchecked
    }

    /// Fails unless the applier's start is part of `server`'s history.
    fn check_start(&self, server: &Lineage) -> Result<()> {
        match self.unchecked() {
            Some(start) if !start.is_in(server.id, &server.epochs)? => Err(ErrorKind::Unavailable
                .error(format_args!(
                    "the server has not heard of the history of the position {start}"
                ))),
            _ => Ok(()),
        }
    }

    /// Stores what `enrol` does to the standing, and then does `join` and stores the history.
    async fn adopt(
        &mut self,
        server: Lineage,
        join: Join,
        enrol: impl FnOnce(&mut Standing) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let membership =
            if self.is_restored { Membership::Abstains } else { Membership::Unconfirmed };
        let (mut first_standing, mut skips) =
            (Standing { membership, ..Standing::default() }, false);
        match self.node() {
            None => enrol(&mut first_standing)?,
            Some(node) => {
                // A rewind that the standing has been told of does not keep the node from counting.
                let rewinds =
                    node.wal.summary().rewinds + u64::from(matches!(join, Join::RewindTo(_)));
                node.update_standing(move |it| enrol(it).map(|()| it.rewinds = rewinds)).await?;
                let kept = match join {
                    Join::KeepAll => node.wal.end(),
                    Join::DiscardFrom(lsn) | Join::RewindTo(lsn) => lsn,
                };
                skips = kept < server.start
                    && self.unchecked().is_some_and(|start| start.lsn() >= server.start);
                if join != Join::KeepAll || skips {
                    // Positions never go back, so the log's readers start again on a new opening.
                    self.resources.readable.set(None);
                    self.served.set(None);
                    node.wal.close().await?;
                }
            }
        }

        let Settings { dir, log, .. } = self.resources.settings.clone();
        let changing = Arc::clone(&self.changing).lock_owned().await;
        let (follower, is_open) = (self.follower.take(), self.node().is_some());
        let adopt = move || {
            let mut follower = match follower {
                Some(follower) if is_open => follower,
                Some(_) => {
                    set_aside(&dir, join)?;
                    if skips {
                        skip_to(&dir, server.start, &server.epochs)?;
                        tracing::warn!(lsn = %server.start, "the log was too old, and starts again");
                    }
                    Follower::open(&dir, &log)?
                }
                None => {
                    // The standing comes first, so that no crash leaves a log which lacks it.
                    side_files::store_first_standing(&dir, &log, server.id, &first_standing)?;
                    Follower::create(&dir, &log, server.id, server.start, &server.epochs)?
                }
            };
            follower.adopt(&server.epochs, server.sends_early)?;
            Ok((Some(follower), changing))
        };
        (self.follower, _) = self.resources.transport.run_blocking(adopt).await?;
        self.resources.applying.iter_mut().for_each(|applying| applying.unchecked = None);
        *lock(&self.shared.resources) = Some(self.resources.clone());
        self.publish().await
    }
}

fn too_old(term: u64, promised: u64) -> Error {
    ErrorKind::Unavailable.error(format_args!(
        "the server is in term {term}, and this standby has promised to follow none before \
         {promised}; give it the address of that term's primary, if it has opened"
    ))
}

/// Moves the records that `join` gives up to a tail file. This blocks.
fn set_aside(dir: &Dir, join: Join) -> Result<()> {
    match join {
        Join::KeepAll => {}
        Join::DiscardFrom(lsn) => {
            let Cut { bytes, saved } = cut(dir, lsn, Reason::Unconfirmed)?;
            let path = saved.unwrap_or_default();
            // A standby cannot tell a crash from a restore, and may not have stored the last
            // confirmation.
            let advice = "these records are saved; they were never acknowledged if the primary only \
                          crashed, but may have been acknowledged if it was restored from an older \
                          copy or damaged";
            tracing::warn!(%lsn, bytes, path = %path.display(), advice, "discarding what the primary lost in a restart");
        }
        Join::RewindTo(lsn) => {
            let Cut { bytes, saved } = cut(dir, lsn, Reason::Rewind)?;
            let path = saved.unwrap_or_default();
            let advice = "these records are saved; none was released, unless the change of primary \
                          was forced or a promotion, or did not know of a plain change of policy";
            tracing::warn!(%lsn, bytes, path = %path.display(), advice, "setting aside what a later term left behind");
        }
    }
    Ok(())
}
