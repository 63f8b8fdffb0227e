//! Opens a directory as a standby's.

use std::sync::Arc;

use crate::replication::error::Result;
use crate::replication::log::{Context, Log};
use crate::replication::node::Following;
use crate::replication::roles::Driver;
use crate::replication::status::StandbyState;
use crate::replication::store::{Stored, new_id};
use crate::wal::replica::Follower;
use crate::wal::{self, Wal};
use crate::{Lsn, Watermark};

/// What a standby does to its hard state as it opens.
#[derive(Clone, Debug, Default)]
pub(crate) struct Prepare {
    /// Whether the user has said that the directory was restored.
    pub(crate) is_restored: bool,
    /// The one-time act of the line that the node was started with, which it is not to repeat.
    pub(crate) act: Option<String>,
}

impl Driver {
    /// Opens the log, if the directory has one.
    pub(in crate::replication::roles) async fn open_standby(
        &mut self,
        following: &Following,
        prepare: Prepare,
    ) -> Result<()> {
        self.node.use_upstream(&following.upstream).await?;
        self.node.show(StandbyState::Starting, None);
        self.act.clone_from(&prepare.act);
        let (context, name) = (Arc::clone(&self.node.context), following.name.clone());
        let open = move || {
            let (settings, needed) =
                (&context.settings, context.applied.as_ref().map_or(Lsn::MAX, Watermark::get));
            settings.dir.remove_log_without_history()?;
            settings.open_or_trim(needed, || match Follower::open(&settings.dir, &settings.log) {
                Err(wal::Error::NotFound { .. }) => Ok(None),
                opened => {
                    open_log(&context, opened?, |wal, stored| prepare.apply(&name, wal, stored))
                        .map(Some)
                }
            })
        };
        if let Some((follower, log)) = self.node.context.transport.run_blocking(open).await? {
            self.follower = Some(follower);
            self.node.set_log(&log);
            if let Some(log) = self.node.readable() {
                following.applied.catch_up(&log);
            }
        } else {
            self.node.note_empty(&following.name);
        }
        Ok(())
    }
}

impl Prepare {
    fn apply(&self, name: &str, wal: &Wal, Stored { state, .. }: &mut Stored) -> Result<()> {
        // What was acknowledged and promised under one name says nothing of another.
        if self.is_restored || (state.name.is_some() && !state.is_called(name)) {
            state.renew(new_id(wal.dir())?, wal.start());
        }
        state.name = Some(name.to_owned());
        state.done.clone_from(&self.act);
        Ok(())
    }
}

/// This blocks.
pub(super) fn open_log(
    context: &Arc<Context>,
    follower: Follower,
    prepare: impl FnOnce(&Wal, &mut Stored) -> Result<()>,
) -> Result<(Follower, Arc<Log>)> {
    let log = Log::open(context, follower.wal().clone(), |wal, stored| {
        prepare(wal, stored).map(|()| None)
    })?;
    Ok((follower, log))
}
