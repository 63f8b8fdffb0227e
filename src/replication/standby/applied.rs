//! How far a standby has applied its log.

use crate::replication::applier::Applying;
use crate::replication::node::Node;
use crate::{Lsn, Publisher, Watermark};

pub(super) struct Applied {
    pub(super) mark: Watermark,
    /// Present if there is no applier, so that all that can be read counts as applied.
    automatic: Option<Publisher>,
    pub(super) only_released: bool,
}

impl Applied {
    pub(super) fn new(applying: Option<&Applying>, only_released: bool) -> Applied {
        match applying {
            Some(it) => {
                Applied { mark: it.mark.clone(), automatic: None, only_released: it.only_released }
            }
            None => {
                let (publisher, mark) = crate::watermark(Lsn::ZERO);
                Applied { mark, automatic: Some(publisher), only_released }
            }
        }
    }

    /// The watermark that the user moves, if there is an applier.
    pub(super) fn by_user(&self) -> Option<&Watermark> {
        self.automatic.is_none().then_some(&self.mark)
    }

    /// Returns the apply position. With no applier, it first moves that as far as it may go.
    pub(super) fn catch_up(&self, node: &Node) -> Lsn {
        if let Some(publisher) = &self.automatic {
            let limit = if self.only_released { node.released().get() } else { Lsn::MAX };
            publisher.advance(node.wal.durable().get().min(limit));
        }
        self.mark.get()
    }

    /// The position from which the applier still needs the log.
    pub(super) fn needs_from(&self) -> Lsn {
        self.by_user().map_or(Lsn::MAX, Watermark::get)
    }
}
