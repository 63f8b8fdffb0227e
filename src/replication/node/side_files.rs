//! What a node stores beside its log: its standing, and on a primary the policy and how far commits
//! were released.

use crate::replication::error::{ErrorKind, Result};
use crate::replication::proto::standing::text::{BYTES_MAX, Text};
use crate::replication::proto::standing::{Membership, Standing};
use crate::wal::replica::{Dir, FIRST_LSN, Summary};
use crate::wal::{self, LogId, Wal};
use crate::{Lsn, Policy};

const POLICY: &str = "policy";
const RELEASED: &str = "released";
const STANDING: &str = "standing";

/// The stored standing, or `None` if there is none for the log `log`.
pub(crate) fn load_standing(dir: &Dir, log: LogId) -> Result<Option<Standing>> {
    Ok(load_any_standing(dir)?
        .and_then(|(id, standing)| (id == log.to_string()).then_some(standing)))
}

/// The stored standing, with the id of the log that it is for.
fn load_any_standing(dir: &Dir) -> Result<Option<(String, Standing)>> {
    let Some(body) = dir.load_side(STANDING)? else { return Ok(None) };
    let body = String::from_utf8_lossy(&body);
    let parsed = body.split_once(' ').and_then(|(id, text)| Some((id, Standing::from_text(text)?)));
    let (id, standing) = parsed.ok_or_else(|| {
        ErrorKind::Log
            .error(format_args!("standing.meta in {} makes no sense", dir.path().display()))
            .advising("remove it, and start the node as a standby that was restored")
    })?;
    Ok(Some((id.to_owned(), standing)))
}

/// Returns the standing of a node that has `stored` this one, and whose log is as in `summary`.
pub(crate) fn current_standing(stored: Option<Standing>, summary: &Summary) -> Standing {
    // A log that has no history yet was made by the first release, which leaves an old file as it is.
    let mut standing = stored.unwrap_or_default();
    if summary.epoch.is_none() {
        standing = Standing { membership: standing.membership, ..Standing::default() };
        standing.stop_counting();
    }
    if summary.rewinds > standing.rewinds {
        standing.stop_counting();
    }
    Standing { rewinds: summary.rewinds, ..standing }
}

/// Returns whether a directory with no log is known to have been emptied. If the user `says_so`,
/// that is stored, so that it holds through a restart. This blocks.
pub(crate) fn note_emptied(dir: &Dir, options: &wal::Options, says_so: bool) -> Result<bool> {
    if says_so {
        let standing = Standing { membership: Membership::Abstains, ..Standing::default() };
        store_first_standing(dir, options, LogId(0), &standing)?;
    }
    // A crash while the log was being created leaves a standing that has that log's id.
    Ok(load_any_standing(dir)?.is_some_and(|(_, it)| it.membership == Membership::Abstains))
}

/// Stores the standing for the log `log`, which is yet to be created. This blocks.
pub(crate) fn store_first_standing(
    dir: &Dir,
    options: &wal::Options,
    log: LogId,
    standing: &Standing,
) -> Result<()> {
    Ok(dir.store_side_alone(options, STANDING, standing_text(log, standing)?.as_bytes())?)
}

pub(crate) fn store_standing(wal: &Wal, standing: &Standing) -> Result<()> {
    Ok(wal.store_side(STANDING, standing_text(wal.id(), standing)?.as_bytes())?)
}

fn standing_text(log: LogId, standing: &Standing) -> Result<String> {
    let text = standing.to_text();
    if text.len() > BYTES_MAX {
        let advice = "let the node follow a primary, so that its promises and policies settle";
        let error = format!("the policies that may be in force take over {BYTES_MAX} bytes");
        return Err(ErrorKind::Invalid.error(error).advising(advice));
    }
    Ok(format!("{log} {text}"))
}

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
