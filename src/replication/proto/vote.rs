//! Who may vote, that is, whose acknowledgements count towards releasing commits.

use std::fmt;

use crate::Lsn;
use crate::replication::status::{NoVoteKind, StreamKind};
use crate::wal::Role;

/// All that decides whether one stream votes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Voter {
    /// The role of the node that serves the stream.
    pub(crate) server: Role,
    pub(crate) kind: StreamKind,
    /// Whether a newer stream has the same name.
    pub(crate) is_superseded: bool,
    /// Whether the policy has its name, or `*`.
    pub(crate) is_listed: bool,
    /// The position from which a client of PostgreSQL's has stored everything. Our standbys begin
    /// at a log's start, which is released, so for them it is zero.
    pub(crate) first: Lsn,
    /// How far the log is released.
    pub(crate) released: Lsn,
    /// Whether it has yet to be sent all that was flushed when it connected.
    pub(crate) is_catching_up: bool,
    pub(crate) reports_flush: bool,
    /// Whether no other node is the member of its name.
    pub(crate) is_admitted: bool,
}

/// Why a stream does not vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoVote {
    /// Only a primary counts votes.
    Cascading,
    /// A logical client stores no copy of the log.
    Logical,
    /// A name has one vote, and its newest stream has it.
    Superseded,
    NotListed,
    /// An acknowledgement claims the whole log before it, and the peer lacks unreleased commits.
    StartsLate {
        first: Lsn,
    },
    /// Under `FIRST`, a standby that comes back from far behind would hold up every commit.
    CatchingUp,
    /// As in PostgreSQL, a peer that reports no flush position counts in no mode.
    NoFlush,
    /// The member of its name may have promised a later term, so it could help a deposed primary.
    Unconfirmed,
}

/// Returns the first reason why `stream` does not vote, or `None` if it does.
pub(crate) fn why_no_vote(stream: Voter) -> Option<NoVote> {
    let rules = [
        (stream.server != Role::Primary, NoVote::Cascading),
        (stream.kind != StreamKind::Physical, NoVote::Logical),
        (stream.is_superseded, NoVote::Superseded),
        (!stream.is_listed, NoVote::NotListed),
        (stream.first > stream.released, NoVote::StartsLate { first: stream.first }),
        (stream.is_catching_up, NoVote::CatchingUp),
        (!stream.reports_flush, NoVote::NoFlush),
        (!stream.is_admitted, NoVote::Unconfirmed),
    ];
    rules.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

impl NoVote {
    pub(crate) fn kind(self) -> NoVoteKind {
        match self {
            NoVote::Cascading => NoVoteKind::Cascading,
            NoVote::Logical => NoVoteKind::Logical,
            NoVote::Superseded => NoVoteKind::Superseded,
            NoVote::NotListed => NoVoteKind::NotListed,
            NoVote::StartsLate { .. } => NoVoteKind::StartsLate,
            NoVote::CatchingUp => NoVoteKind::CatchingUp,
            NoVote::NoFlush => NoVoteKind::NoFlush,
            NoVote::Unconfirmed => NoVoteKind::Unconfirmed,
        }
    }
}

impl fmt::Display for NoVote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            NoVote::Cascading => f.write_str("it follows a standby"),
            NoVote::Logical => f.write_str("it is logical"),
            NoVote::Superseded => f.write_str("a newer connection has its name"),
            NoVote::NotListed => f.write_str("the policy does not list it"),
            NoVote::StartsLate { first } => write!(
                f,
                "it holds the log only from {first}, and commits before that are not released; \
                 start it again with an empty directory"
            ),
            NoVote::CatchingUp => f.write_str("it is catching up"),
            NoVote::NoFlush => f.write_str("it reports no flush position"),
            NoVote::Unconfirmed => f.write_str(
                "it is a copy, or was emptied or replaced, and too few of the other members have \
                 answered to admit it; start them, or if they are gone for good, force the policy",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_takes_the_vote_and_the_first_that_applies_is_the_reason() {
        let voter = Voter {
            server: Role::Primary,
            kind: StreamKind::Physical,
            is_superseded: false,
            is_listed: true,
            first: Lsn::new(64),
            released: Lsn::new(64),
            is_catching_up: false,
            reports_flush: true,
            is_admitted: true,
        };
        type Change = fn(&mut Voter);
        let cases: [(Change, NoVote); 8] = [
            (|stream| stream.is_admitted = false, NoVote::Unconfirmed),
            (|stream| stream.reports_flush = false, NoVote::NoFlush),
            (|stream| stream.is_catching_up = true, NoVote::CatchingUp),
            (|stream| stream.released = Lsn::new(63), NoVote::StartsLate { first: voter.first }),
            (|stream| stream.is_listed = false, NoVote::NotListed),
            (|stream| stream.is_superseded = true, NoVote::Superseded),
            (|stream| stream.kind = StreamKind::Logical, NoVote::Logical),
            (|stream| stream.server = Role::Standby, NoVote::Cascading),
        ];
        assert_eq!(why_no_vote(voter), None);
        let mut all_so_far = voter;
        for (change, reason) in cases {
            let mut alone = voter;
            change(&mut alone);
            change(&mut all_so_far);
            assert_eq!([alone, all_so_far].map(why_no_vote), [Some(reason); 2]);
        }
    }
}
