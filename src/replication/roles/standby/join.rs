//! Makes a standby's log part of a server's history. [`History::join`] has the rules.

use std::sync::Arc;

use super::opening::open_log;
use crate::replication::error::{ErrorKind, Result, log_closed};
use crate::replication::log::{Context, Log};
use crate::replication::node::{Core, Following};
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::history::{History, Join};
use crate::replication::proto::identity::Identity;
use crate::replication::roles::Driver;
use crate::replication::store::{Empty, Writer, new_id};
use crate::wal::LogId;
use crate::wal::replica::{Cut, Dir, Follower, Reason, cut, skip_to};
use crate::{Lsn, Watermark};

impl Driver {
    /// Makes the log a durable part of `server`'s history, or changes nothing and says why not.
    pub(super) async fn join(
        &mut self,
        following: &Following,
        server: &Identity,
        sends_early: bool,
        may_leave_cluster: bool,
    ) -> Result<Arc<Log>> {
        let Some(log) = self.node.log() else {
            return self.create(following, server, sends_early).await;
        };
        let (state, cluster, term) =
            (log.state().clone(), server.state.cluster, server.history.term());
        check_server(&state, server, may_leave_cluster)?;
        let join = if cluster == state.cluster {
            plan_join(&self.node, &log, following, &server.history).await?
        } else {
            // What one cluster has released says nothing of the other, so nothing is given up.
            check_start(&self.node, cluster.log, &server.history)?;
            History::of(&log.wal).join(Lsn::MAX, &server.history)?
        };
        let (dir, start) = (log.wal.dir().clone(), log.wal.start());
        let follow = move |state: &mut HardState| {
            if state.cluster != cluster {
                let (name, done) = (state.name.take(), state.done.take());
                *state =
                    HardState { name, done, ..HardState::new(cluster, new_id(&dir)?, start, term) };
                tracing::warn!(%cluster, "leaving the cluster, to follow a promoted node");
            }
            state.follow(term);
            Ok(())
        };
        log.update_state(follow).await?;
        let log = self.adopt(&log, join, server.history.clone(), sends_early).await?;
        log.learn_release(server.released.min(log.wal.end()));
        following.applied.catch_up(&log);
        Ok(log)
    }

    /// Creates the log of a new standby, which begins where the server's does.
    async fn create(
        &mut self,
        following: &Following,
        server: &Identity,
        sends_early: bool,
    ) -> Result<Arc<Log>> {
        let (cluster, history) = (server.state.cluster, server.history.clone());
        check_start(&self.node, cluster.log, &history)?;
        let (context, name) = (Arc::clone(&self.node.context), Some(following.name.clone()));
        let done = self.act.clone();
        let create = move || {
            let (dir, options) = (&context.settings.dir, &context.settings.log);
            let state = HardState::new(cluster, new_id(dir)?, history.start, history.term());
            // The state comes first, so that no crash leaves a log which lacks it.
            Empty(dir, options).store_state(&HardState { name, done, ..state })?;
            let mut follower =
                Follower::create(dir, options, cluster.log, history.start, &history.epochs)?;
            follower.adopt(&history.epochs, sends_early)?;
            open_log(&context, follower, |_, _| Ok(()))
        };
        let log = self.replace_log(create).await?;
        following.applied.catch_up(&log);
        Ok(log)
    }

    /// Carries out `join`, and stores the server's history. Returns the log, which may be a new opening.
    pub(in crate::replication::roles) async fn adopt(
        &mut self,
        log: &Arc<Log>,
        join: Join,
        server: History,
        sends_early: bool,
    ) -> Result<Arc<Log>> {
        let context = Arc::clone(&self.node.context);
        if join.set_aside.is_none() && !join.starts_again {
            let mut follower = self.follower.take().ok_or_else(log_closed)?;
            let adopt = move || Ok((follower.adopt(&server.epochs, sends_early), follower));
            let (adopted, follower) = context.transport.run_blocking(adopt).await?;
            self.follower = Some(follower);
            adopted?;
            self.node.note_start_checked();
            return Ok(Arc::clone(log));
        }

        if let Some((fork, _)) = join.set_aside {
            log.update_holds(|holds| holds.limit_to(fork)).await?;
        }
        let start = server.start;
        if join.starts_again {
            let begin = move |state: &mut HardState| {
                state.began = start;
                Ok(())
            };
            log.update_state(begin).await?;
        }
        // A snapshot from beyond the gap replaces the records before it.
        let has_snapshot = self.node.unchecked().is_some_and(|position| position.lsn() >= start);
        log.close().await?;
        self.follower = None;
        let reopen = move || {
            let dir = &context.settings.dir;
            if let Some((fork, reason)) = join.set_aside {
                set_aside(dir, fork, reason)?;
            }
            if join.starts_again {
                start_again(&context, &server, has_snapshot)?;
            }
            let mut follower = Follower::open(dir, &context.settings.log)?;
            follower.adopt(&server.epochs, sends_early)?;
            open_log(&context, follower, |_, _| Ok(()))
        };
        self.replace_log(reopen).await
    }

    async fn replace_log(
        &mut self,
        open: impl FnOnce() -> Result<(Follower, Arc<Log>)> + Send + 'static,
    ) -> Result<Arc<Log>> {
        let (follower, log) = self.node.context.transport.run_blocking(open).await?;
        self.follower = Some(follower);
        self.node.set_log(&log);
        self.node.note_start_checked();
        Ok(log)
    }
}

/// Fails if a standby with `state` must not follow `server`.
fn check_server(state: &HardState, server: &Identity, may_leave_cluster: bool) -> Result<()> {
    let (ours, theirs, term) = (state.cluster, server.state.cluster, server.history.term());
    if ours.log != theirs.log || (ours != theirs && !may_leave_cluster) {
        let kind =
            if ours.log == theirs.log { ErrorKind::Unavailable } else { ErrorKind::Diverged };
        return Err(kind.error(format_args!(
            "the server has {theirs}, and this standby has {ours}; check the address, or give the \
             standby an empty directory"
        )));
    }
    if server.state.id == state.id && !server.is_primary() {
        return Err(ErrorKind::Unavailable
            .error("the server is this node itself; give it its primary's address"));
    }
    if ours == theirs && term < state.promised {
        return Err(ErrorKind::Unavailable.error(format_args!(
            "the server is in term {term}, and this standby has promised to follow none before {}; \
             give it the address of that term's primary, or if that never opened, take over again",
            state.promised
        )));
    }
    Ok(())
}

/// Decides what `log` must do to become part of the history `server`, and changes nothing.
pub(in crate::replication::roles) async fn plan_join(
    node: &Core,
    log: &Log,
    following: &Following,
    server: &History,
) -> Result<Join> {
    log.flush().await?;
    let join = History::of(&log.wal).join(node.must_keep(log, &following.applied.mark), server)?;
    check_start(node, log.wal.id(), server).map(|()| join)
}

/// Fails unless the applier's start is part of the history `server` of the log `id`.
fn check_start(node: &Core, id: LogId, server: &History) -> Result<()> {
    match node.unchecked() {
        Some(start) if !start.is_in(id, &server.epochs)? => Err(ErrorKind::Unavailable.error(
            format_args!("the server has not heard of the history of the position {start}"),
        )),
        _ => Ok(()),
    }
}

/// Moves the records from `lsn` on to a tail file. This blocks.
fn set_aside(dir: &Dir, lsn: Lsn, reason: Reason) -> Result<()> {
    let Cut { bytes, saved } = cut(dir, lsn, reason)?;
    let path = saved.unwrap_or_default();
    if reason == Reason::Unconfirmed {
        // A standby cannot tell a crash from damage, and may not have stored the last confirmation.
        let advice = "these records are saved; they were never acknowledged if the primary only \
                      crashed, but may have been if it was damaged or rolled back";
        tracing::warn!(%lsn, bytes, path = %path.display(), advice, "discarding what the primary lost in a restart");
    } else {
        let advice = "these records are saved; none was released, unless something was forced";
        tracing::warn!(%lsn, bytes, path = %path.display(), advice, "setting aside what a later term left behind");
    }
    Ok(())
}

/// Makes a log that ends before the server's begins go on from there. This blocks.
fn start_again(context: &Context, server: &History, has_snapshot: bool) -> Result<()> {
    // No other node may have these records any more, so they are saved unless they were to be trimmed.
    let unapplied = context.applied.as_ref().map_or(Lsn::MAX, Watermark::get);
    let keep = if has_snapshot || context.settings.limits.retain_bytes.is_some() {
        unapplied
    } else {
        Lsn::ZERO
    };
    let saved = skip_to(&context.settings.dir, server.start, &server.epochs, keep)?;
    let path = saved.as_deref().map(|path| tracing::field::display(path.display()));
    tracing::warn!(lsn = %server.start, path, "the log was too old, and starts again");
    Ok(())
}
