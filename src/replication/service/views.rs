//! Makes the view of a node in the role that it has now.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::replication::error::{Error, ErrorKind, Result, has_stopped};
use crate::replication::node::Core;
use crate::replication::{Position, Primary, Standby};

pub(super) struct Views {
    pub(super) core: Arc<Core>,
    /// The view that commits and barriers last used, so that they take no lock to find it.
    primary: ArcSwapOption<Primary>,
}

impl Views {
    pub(super) fn new(core: &Arc<Core>) -> Views {
        Views { core: Arc::clone(core), primary: ArcSwapOption::empty() }
    }

    pub(super) fn primary(&self) -> Option<Primary> {
        let (tenure, leads) = self.core.current_tenure();
        Primary::new(Some(tenure).filter(|_| leads)?).ok()
    }

    pub(super) fn standby(&self) -> Option<Standby> {
        let (tenure, leads) = self.core.current_tenure();
        Some(Standby::new(tenure, self.core.standby_applied().filter(|_| !leads)?))
    }

    /// Returns the primary, which may be deposed, or else the refusal for a client.
    pub(super) fn require_primary(&self) -> Result<Arc<Primary>> {
        // The log is closed and opened again at each change of role.
        let is_open = |primary: &Arc<Primary>| !primary.wal().flushed().is_closed();
        if let Some(primary) = self.primary.load_full().filter(is_open) {
            return Ok(primary);
        }
        let primary = self.primary().map(Arc::new).filter(is_open);
        self.primary.store(primary.clone());
        primary.ok_or_else(|| self.not_primary())
    }

    /// Returns `true` if the node has written `position` in its present time as the primary. It takes
    /// no lock.
    pub(super) fn has_written(&self, position: &Position) -> bool {
        self.primary.load().as_ref().is_some_and(|primary| primary.has_written(position))
    }

    /// Lets go of a primary that has stepped down, and of its buffers.
    pub(super) fn forget_primary(&self) {
        self.primary.store(None);
    }

    /// Returns the refusal of a node that does not lead.
    pub(super) fn not_primary(&self) -> Error {
        let refuse = |why: std::fmt::Arguments<'_>| {
            ErrorKind::NotPrimary.error(format_args!("this node is not the primary{why}"))
        };
        match (self.core.followed(), self.core.connection_error()) {
            _ if self.core.has_ended() => has_stopped(),
            (Some(leader), _) => refuse(format_args!("; {leader}")).with_leader(leader),
            (None, Some(error)) => refuse(format_args!(", and knows of none: {error}")),
            (None, None) => refuse(format_args!(", and knows of none yet; try again")),
        }
    }
}
