//! What a primary stores beside its log: the policy, and how far commits were released.

use crate::replication::error::{ErrorKind, Result};
use crate::wal::replica::{Dir, FIRST_LSN};
use crate::wal::{self, Wal};
use crate::{Lsn, Policy};

const POLICY: &str = "policy";
const RELEASED: &str = "released";

/// The stored policy, or `None` if the log has never had one.
pub(crate) fn load_policy(dir: &Dir) -> Result<Option<Policy>> {
    let parse = |body: Vec<u8>| {
        String::from_utf8_lossy(&body).parse().map_err(|error| {
            ErrorKind::Log
                .error("the stored policy is wrong")
                .caused_by(error)
                .advising("give a policy")
        })
    };
    dir.load_side(POLICY)?.map(parse).transpose()
}

pub(crate) fn store_policy(wal: &Wal, policy: &Policy) -> Result<(), wal::Error> {
    wal.store_side(POLICY, policy.to_string().as_bytes())
}

/// What a primary's earlier runs knew of the standbys. It guides trimming, and no commit is
/// released on its strength.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Released {
    /// Commits were released at least this far, so the log below it may be trimmed.
    pub(crate) flushed: Lsn,
    /// Records up to here may have been trimmed before any standby had them, so an acknowledgement
    /// of a later position does not show that they are replicated.
    pub(crate) unreplicated: Lsn,
}

impl Released {
    pub(crate) fn load(dir: &Dir) -> Result<Released> {
        let Some(body) = dir.load_side(RELEASED)? else { return Ok(Released::default()) };
        let parse = |(flushed, unreplicated): (&str, &str)| {
            Some(Released {
                flushed: flushed.parse().ok()?,
                unreplicated: unreplicated.parse().ok()?,
            })
        };
        String::from_utf8_lossy(&body).split_once(' ').and_then(parse).ok_or_else(|| {
            ErrorKind::Log
                .error(format_args!("released.meta in {} makes no sense", dir.path().display()))
                .advising("remove it")
        })
    }

    pub(crate) fn store(self, wal: &Wal) -> Result<(), wal::Error> {
        wal.store_side(RELEASED, format!("{} {}", self.flushed, self.unreplicated).as_bytes())
    }

    /// Takes note that the log starts at `start`. If that is beyond what is known to be released,
    /// it was trimmed with no regard for the standbys.
    pub(crate) fn trimmed_to(self, start: Lsn) -> Released {
        let passed_released = start > self.flushed.max(Lsn::new(FIRST_LSN));
        let unreplicated = if passed_released { start } else { Lsn::ZERO };
        Released { unreplicated: unreplicated.max(self.unreplicated), ..self }
    }
}
