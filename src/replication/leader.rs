//! Which node leads, and where.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The primary of a cluster, as one node knows it. Another may have taken over since.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Leader {
    /// The primary's name, if it has one.
    pub name: Option<String>,
    /// The term that it leads.
    pub term: u64,
    /// Where its clients should go: what it [advertises](super::NodeBuilder::advertise), or else the
    /// `HOST:PORT` at which this node has reached it. This is `None` if only other nodes have.
    pub address: Option<String>,
}

impl Leader {
    /// The longest address that a node may advertise.
    pub(super) const ADDRESS_BYTES_MAX: usize = 1024;

    pub(super) fn is_possible_address(address: &str) -> bool {
        (1..=Leader::ADDRESS_BYTES_MAX).contains(&address.len())
            && !address.contains(char::is_control)
    }
}

impl fmt::Display for Leader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("a primary with no name");
        write!(f, "{} leads term {}", name.escape_debug(), self.term)?;
        self.address.iter().try_for_each(|address| write!(f, " at {address}"))
    }
}
