//! Decides whether two positions belong to the same WAL.
//!
//! A token holds a flush position, so its WAL survives a crash, and a timeline, which a promotion
//! changes. That leaves two ways for one timeline to name two histories: a server loses flushed WAL
//! (`fsync = off`, a restored disk image), or two standbys that know nothing of each other are
//! promoted and pick the same number. An exact token shows these by the server's start time.
//! A three-part token cannot, so the monitor looks for them.

use std::fmt;
use std::sync::OnceLock;

use super::{Error, ErrorKind, Token};
use crate::Lsn;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Timeline {
    pub(super) system: i64,
    pub(super) id: u32,
}

impl Timeline {
    /// Parses a timeline. `digits` are the first eight digits of a WAL file's name.
    pub(super) fn from_hex(system: i64, digits: &str) -> Option<Timeline> {
        let plain = digits.len() == 8 && digits.bytes().all(|b| b.is_ascii_hexdigit());
        let id = u32::from_str_radix(digits, 16).ok().filter(|_| plain)?;
        Some(Timeline { system, id })
    }

    pub(super) fn is_after(self, other: Timeline) -> bool {
        self.system == other.system && self.id > other.id
    }

    /// Fails if a server on this timeline has been replaced by one on `latest`.
    pub(super) fn check_not_before(self, latest: Timeline) -> Result<(), Error> {
        if !latest.is_after(self) {
            return Ok(());
        }
        let message = format!(
            "the server is a former primary, on {self}, and timeline {} has been seen; shut it \
             down, or make a new monitor if the cluster was meant to go back",
            latest.id
        );
        Err(Error::new(ErrorKind::NotPrimary, message))
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timeline {} of cluster {}", self.id, self.system)
    }
}

/// One server, from a start or a crash recovery to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    /// When the server started, in microseconds since 1970. A promotion keeps this, and so does the
    /// recovery after a backend's crash.
    pub(super) started: u64,
    /// Where recovery ended, if there was any. The WAL beyond is this run's own.
    pub(super) recovered: Option<Lsn>,
    /// Whether the run began as a streaming standby.
    pub(super) promoted: bool,
}

/// The primary, as one poll found it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Primary {
    pub(super) timeline: Timeline,
    /// The server's index among the hosts of the connection string.
    pub(super) host: usize,
    pub(super) run: Run,
    pub(super) flushed: Lsn,
}

impl Primary {
    /// Returns an exact token for all that the server has flushed.
    pub(super) fn token(&self) -> Token {
        Token { timeline: self.timeline, lsn: self.flushed, started: Some(self.run.started) }
    }

    /// Returns `true` if `token` is exact, and from this server since its last start.
    pub(super) fn made(&self, token: Token) -> bool {
        self.token().at(token.lsn) == token
    }

    /// Returns the error for an exact token that this server is not proven to hold.
    pub(super) fn unproven(&self, token: Token) -> Error {
        let (ours, theirs) = (self.timeline, token.timeline);
        if ours.is_after(theirs) {
            return Error::other_history(format!(
                "the commit is from {theirs}, which has since failed over, and the new primary \
                 was not seen to receive it; {ADVICE}"
            ));
        } else if ours != theirs {
            return elsewhere(theirs, ours);
        }
        Error::other_history(format!(
            "the primary has restarted or been replaced since the commit, and nothing proves \
             that it has the same WAL; {ADVICE}"
        ))
    }

    /// Fails unless this server has all the WAL that `earlier` had flushed.
    pub(super) fn check_continues(&self, earlier: &Primary) -> Result<(), Error> {
        let restarted = self.run != earlier.run;
        let kept = self.run.recovered.filter(|_| restarted).unwrap_or(self.flushed);
        let why = if self.timeline != earlier.timeline {
            format!("the primary is now on {}, not {}", self.timeline, earlier.timeline)
        } else if restarted && self.run.promoted {
            format!("a second server has been promoted to {}", self.timeline)
        } else if restarted && self.host != earlier.host {
            // A restart wipes the signs of a promotion, and a copy started as a primary has none.
            format!("a second server is the primary of {}", self.timeline)
        } else if kept < earlier.flushed {
            format!("the primary had flushed {}, but kept WAL only to {kept}", earlier.flushed)
        } else {
            return Ok(());
        };
        Err(Error::other_history(format!("{why}; {ADVICE}")))
    }
}

fn elsewhere(theirs: Timeline, ours: Timeline) -> Error {
    Error::other_history(format!(
        "the token is from {theirs}, but the monitor finds the primary on {ours}; check that its \
         connection string leads to the server that committed"
    ))
}

const ADVICE: &str = "look on the primary to see whether the commit is there";

/// A stretch of polls over which the primary's WAL only grew.
#[derive(Debug)]
pub(super) struct History {
    pub(super) timeline: Timeline,
    /// The timeline has had other WAL up to here, so a token this low could mean either.
    ambiguous: Option<Lsn>,
    /// The same for the exact tokens of one start time, which a restored memory image keeps.
    rewound: Option<(u64, Lsn)>,
    /// Why this history ended. The driver sets it before it publishes another history.
    pub(super) end_reason: OnceLock<Error>,
}

impl History {
    pub(super) fn new(timeline: Timeline) -> History {
        History { timeline, ambiguous: None, rewound: None, end_reason: OnceLock::new() }
    }

    /// Returns the history that begins with `next`, which does not continue `last`.
    pub(super) fn succeeded_by(&self, last: &Primary, next: &Primary) -> History {
        let mut history = History::new(next.timeline);
        if next.timeline == last.timeline {
            history.ambiguous = self.ambiguous.max(Some(last.flushed));
            let rewound = next.made(last.token()).then_some((last.run.started, last.flushed));
            history.rewound = self.rewound.filter(|r| r.0 == next.run.started).max(rewound);
        }
        history
    }

    /// Fails unless `token` is from this history, of which the primary has flushed `flushed`.
    pub(super) fn check_holds(&self, token: Token, flushed: Lsn) -> Result<(), Error> {
        let (ours, theirs) = (self.timeline, token.timeline);
        let ambiguous = match token.started {
            Some(started) => self.rewound.filter(|r| r.0 == started).map(|(_, end)| end),
            None => self.ambiguous,
        };
        Err(Error::other_history(if ours.is_after(theirs) {
            format!("the token is from {theirs}, which has since failed over; {ADVICE}")
        } else if ours != theirs {
            return Err(elsewhere(theirs, ours));
        } else if let Some(end) = ambiguous.filter(|&end| token.lsn <= end) {
            format!("{ours} has had two different WALs up to {end}; {ADVICE}")
        } else if token.lsn > flushed {
            format!("the token is beyond the primary's WAL, which ends at {flushed}; {ADVICE}")
        } else {
            return Ok(());
        }))
    }
}
