//! What the cluster has promised, and the checks that it keeps its word.
//!
//! A record is *committed* once it, or a later one, has been acknowledged under its primary's own
//! policy, handed to an applier, or trimmed. All committed records must lie in one history, for ever.
//! That fails if a commit is lost and written over, if two primaries both commit, or if an applier is
//! shown a record that does not survive. A read barrier must cover all that was committed when it began.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::directory::Directory;
use super::network::Name;
use super::world::{count, digest, note};
use crate::replication::tests::FIRST;
use crate::replication::{Durability, Primary};
use crate::wal::storage::memory::Memory;
use crate::wal::{Epoch, Record, Wal};
use crate::{Lsn, Policy};

pub(super) type Shared = Arc<Mutex<Ledger>>;

/// The place of a directory in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DirectoryId(usize);

#[derive(Default)]
pub(super) struct Ledger {
    directories: Vec<Directory>,
    /// The record that was appended at each position, by the id of its epoch.
    records: BTreeMap<(u64, Lsn), Vec<u8>>,
    /// The history that is committed, and how far.
    epochs: Vec<Epoch>,
    end: Lsn,
    /// Each commit that was acknowledged under its primary's own policy.
    commits: Vec<(Range<Lsn>, Vec<u8>)>,
    /// Each policy that was asked for, in order.
    policies: Vec<Policy>,
    /// The directory that has taken over or committed in each term.
    terms: BTreeMap<u64, DirectoryId>,
    serial: u64,
}

/// A record that has been appended, and that a client waits for.
pub(super) struct Attempt {
    directory: DirectoryId,
    range: Range<Lsn>,
    payload: Vec<u8>,
    /// The name under which its primary votes, if that has one.
    own_vote: Option<String>,
    /// The policies that were in force or on their way, and how many had been asked for.
    in_force: Vec<Policy>,
    asked: usize,
}

/// What was so when a read barrier began.
pub(super) struct BeforeBarrier {
    committed: Lsn,
    /// The later terms than its primary's that had opened, and who led them.
    later_terms: Vec<(u64, DirectoryId)>,
}

impl BeforeBarrier {
    pub(super) fn is_deposed(&self) -> bool {
        !self.later_terms.is_empty()
    }
}

/// Returns the id of the epoch that wrote the record which ends at `end`. Two logs that agree on
/// this have the same records up to there.
fn author(epochs: &[Epoch], end: Lsn) -> Option<u64> {
    epochs.iter().rfind(|epoch| epoch.start < end).map(|epoch| epoch.id)
}

fn author_in(log: &Wal, end: Lsn) -> Option<u64> {
    log.with_epochs(|epochs| author(epochs, end))
}

/// Whether the standbys that are `done` meet `policy`, by a count that is not the product's.
fn is_met(policy: &Policy, own: Option<&str>, done: &[Name]) -> bool {
    let votes = match policy.operands() {
        [] => {
            let standbys = done.iter().filter(|name| policy.priority(name) > 0).count();
            standbys + usize::from(policy.names().any(|name| Some(name) == own))
        }
        operands => operands.iter().filter(|operand| is_met(operand, own, done)).count(),
    };
    votes >= policy.count()
}

impl Ledger {
    pub(super) fn enrol(&mut self, name: Name, disk: &Memory) -> DirectoryId {
        self.directories.push(Directory::new(name, disk));
        DirectoryId(self.directories.len() - 1)
    }

    pub(super) fn directory(&mut self, id: DirectoryId) -> &mut Directory {
        &mut self.directories[id.0]
    }

    fn log(&self, id: DirectoryId) -> &Wal {
        self.directories[id.0].log.as_ref().unwrap()
    }

    pub(super) fn commits(&self) -> Vec<(Range<Lsn>, Vec<u8>)> {
        self.commits.clone()
    }

    /// Returns `true` if the directory's log has every committed record, or has trimmed it.
    pub(super) fn has_every_commit(&self, id: DirectoryId) -> bool {
        self.directories[id.0].log.as_ref().is_some_and(|log| {
            log.durable().get() >= self.end
                && author_in(log, self.end) == author(&self.epochs, self.end)
        })
    }

    pub(super) fn ask_for(&mut self, policy: &Policy) {
        self.policies.push(policy.clone());
    }

    /// A primary that has opened the latest term must have every commit.
    pub(super) fn took_over(&mut self, id: DirectoryId, primary: &Primary) {
        let (name, term) = (self.directories[id.0].name, primary.status().term);
        let (end, policy) = (primary.wal().end(), primary.policy());
        note(name, "took over", format_args!("term {term} from {end} under {policy}"));
        self.leads(id, term);
        if self.epochs.last().is_some_and(|epoch| epoch.term < term) {
            assert!(self.has_every_commit(id), "{name} lacks commits up to {}", self.end);
            count("kept through a take-over");
        }
    }

    fn leads(&mut self, id: DirectoryId, term: u64) {
        let first = *self.terms.entry(term).or_insert(id);
        let [one, other] = [first, id].map(|it| self.directories[it.0].name);
        assert!(first == id, "{one} and {other} both lead term {term}");
    }

    /// The directory has been destroyed, and with it perhaps all knowledge of the terms that it opened.
    pub(super) fn forget_terms(&mut self, id: DirectoryId) {
        self.terms.retain(|_, leader| *leader != id);
    }

    /// Makes a record like no other.
    pub(super) fn payload(&mut self, bytes: usize) -> Vec<u8> {
        self.serial += 1;
        let mut payload = vec![self.serial as u8 | 1; 8 + bytes];
        payload[..8].copy_from_slice(&self.serial.to_le_bytes());
        payload
    }

    pub(super) fn appended(
        &mut self,
        directory: DirectoryId,
        primary: &Primary,
        range: Range<Lsn>,
        payload: Vec<u8>,
    ) -> Attempt {
        let place = (author_in(primary.wal(), range.end).unwrap(), range.start);
        assert!(self.records.insert(place, payload.clone()).is_none(), "{range:?} was reused");
        let status = primary.status();
        let mut in_force = Vec::from_iter(status.in_force.into_iter().map(|it| it.policy));
        in_force.extend_from_slice(&self.directories[directory.0].changes);
        for policy in &in_force {
            assert!(self.policies.contains(policy), "nobody asked for the policy {policy}");
        }
        // The empty policy is stored a moment before commits cease to wait for the one before it.
        if in_force.iter().all(Policy::is_none) {
            in_force.push(status.policy);
        }
        let (own_vote, asked) = (status.name, self.policies.len());
        Attempt { directory, range, payload, own_vote, in_force, asked }
    }

    /// A client that `wanted` one level has been told that its commit `got` another, or the same.
    pub(super) fn acknowledged(&mut self, attempt: Attempt, wanted: Durability, got: Durability) {
        let policies = [&attempt.in_force, &self.policies[attempt.asked..]].concat();
        if got < wanted {
            let own_vote = attempt.own_vote.as_deref();
            let is_local = policies.iter().any(|it| it.is_none() || is_met(it, own_vote, &[]));
            assert!(is_local, "{:?} did not wait for {policies:?}", attempt.range);
        }
        self.check_votes(&attempt, got, &policies);
        if got >= Durability::On && policies.iter().all(|it| !it.operands().is_empty()) {
            count("acknowledged under an expression");
        }
        if wanted >= Durability::On {
            let Attempt { directory, range, payload, .. } = attempt;
            self.leads(directory, self.log(directory).summary().term);
            self.commit(directory, range.end, "acknowledges");
            self.commits.push((range, payload));
        }
    }

    /// The record must be on its primary's disk, and on those that one of `policies` asks for.
    pub(super) fn check_votes(&self, attempt: &Attempt, got: Durability, policies: &[Policy]) {
        let Attempt { directory, range, payload, own_vote, .. } = attempt;
        let primary = &self.directories[directory.0];
        if got >= Durability::Local {
            assert!(primary.holds(range, payload), "{range:?} is not on the primary's disk");
        }
        if got >= Durability::On {
            let has_done = |it: &&Directory| {
                it.name != primary.name
                    && it.holds(range, payload)
                    && (got == Durability::On || it.has_applied(range.end))
            };
            let mut done =
                Vec::from_iter(self.directories.iter().filter(has_done).map(|it| it.name));
            done.sort_unstable();
            done.dedup();
            assert!(
                policies.iter().any(|it| !it.is_none() && is_met(it, own_vote.as_deref(), &done)),
                "{range:?} was acknowledged at {got} under {policies:?} by only {done:?}"
            );
        }
    }

    pub(super) fn before_barrier(&self, term: u64) -> BeforeBarrier {
        let terms = self.terms.iter().map(|(&opened, &leader)| (opened, leader));
        let later_terms = terms.filter(|&(opened, _)| opened > term).collect();
        BeforeBarrier { committed: self.end, later_terms }
    }

    /// A primary has passed a read barrier, which gave `lsn`.
    pub(super) fn passed_barrier(&mut self, id: DirectoryId, before: BeforeBarrier, lsn: Lsn) {
        let (name, BeforeBarrier { committed, later_terms }) =
            (self.directories[id.0].name, before);
        // A term that was destroyed with its directory while the barrier waited deposes nobody.
        let is_deposed =
            later_terms.iter().any(|(term, leader)| self.terms.get(term) == Some(leader));
        assert!(!is_deposed, "{name} was deposed, and has passed a read barrier");
        assert!(lsn >= committed, "{name} passed a barrier at {lsn}, and {committed} is committed");
        self.commit(id, lsn, "passes a barrier");
    }

    /// A record has been shown to a reader.
    pub(super) fn shown(&mut self, id: DirectoryId, record: Record<'_>) {
        let (directory, range) = (&self.directories[id.0], record.start()..record.end());
        let name = directory.name;
        digest((name, range.start, record.data().len()));
        let place = (author_in(self.log(id), range.end).unwrap(), range.start);
        let is_same = self.records.get(&place).is_some_and(|it| it == record.data());
        assert!(is_same, "{name} shows another record than was appended at {range:?}");
        assert!(directory.holds(&range, record.data()), "{name} shows {range:?} unsynced");
        self.commit(id, range.end, "shows");
    }

    /// Nobody may trim what a take-over could still replace.
    pub(super) fn check_start(&mut self, id: DirectoryId) {
        let start = self.directories[id.0].log.as_ref().map(Wal::start);
        if let Some(start) = start.filter(|&start| start > FIRST) {
            self.commit(id, start, "has trimmed");
        }
    }

    /// The directory's log is committed up to `end`.
    fn commit(&mut self, id: DirectoryId, end: Lsn, verb: &str) {
        let (name, log, shared) = (self.directories[id.0].name, self.log(id), end.min(self.end));
        assert!(
            author_in(log, shared) == author(&self.epochs, shared),
            "{name} {verb} up to {end}, and another history is committed up to {}",
            self.end
        );
        if end > self.end {
            (self.epochs, self.end) = (log.epochs(), end);
        }
    }
}
