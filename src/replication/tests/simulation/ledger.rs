//! What the cluster has promised, and the checks that it keeps its word.
//!
//! It believes no acknowledgement: it looks at what each disk would hold after a power cut.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::network::Name;
use super::operator::MEMBERS;
use super::world::{count, digest, note};
use crate::replication::{Durability, Primary};
use crate::wal::format::record::HEADER_BYTES;
use crate::wal::storage::memory::Memory;
use crate::wal::{Epoch, Record, Wal};
use crate::{Lsn, Policy, Watermark};

pub(super) type Shared = Arc<Mutex<Ledger>>;

#[derive(Default)]
pub(super) struct Ledger {
    nodes: BTreeMap<Name, Witness>,
    /// By the id of an epoch, how far its primary flushed, and how far a later epoch kept it.
    flushed: BTreeMap<u64, Watermark>,
    kept: BTreeMap<u64, Lsn>,
    /// The record that has been seen at each position of each epoch.
    records: BTreeMap<(u64, Lsn), Vec<u8>>,
    /// The commits that every primary from now on must have.
    promises: Vec<Promise>,
    /// Each policy that was asked for. Those from `settled` on may be in force.
    policies: Vec<Policy>,
    settled: usize,
    /// The end of the last commit that a primary's own policy acknowledged. A take-over keeps this
    /// much.
    secured: Lsn,
    /// The node that opened each term after the first.
    terms: BTreeMap<u64, Name>,
    /// Whether the operator has forced a take-over.
    has_lost: bool,
    serial: u64,
}

/// One machine, as last seen.
struct Witness {
    disk: Memory,
    log: Option<Wal>,
    /// How far its earlier processes applied the log, and how far the latest has.
    applied: (Lsn, Option<Watermark>),
}

/// A commit that has begun.
pub(super) struct Attempt {
    pub(super) payload: Vec<u8>,
    pub(super) durability: Durability,
    term: u64,
    /// The name under which its primary votes, if that has one.
    own_vote: Option<String>,
    /// The earliest policy that may release it.
    policy: usize,
    /// The policy that it waited for in place of the primary's own.
    pub(super) requirement: Option<Policy>,
}

struct Promise {
    range: Range<Lsn>,
    payload: Vec<u8>,
}

pub(super) fn epochs(wal: &Wal) -> Vec<Epoch> {
    wal.epochs()
}

pub(super) fn origin(wal: &Wal) -> Lsn {
    wal.summary().origin
}

/// The id of the epoch that wrote the record at `lsn`, going by the log's history.
fn epoch_at(wal: &Wal, lsn: Lsn) -> u64 {
    wal.steps().control(|control| control.epochs.iter().rfind(|e| e.start <= lsn).unwrap().id)
}

fn cuts(wal: &Wal) -> u64 {
    wal.steps().control(|control| control.cuts)
}

/// The id of the epoch that wrote a record, going by its payload.
fn author(payload: &[u8]) -> u64 {
    u64::from_le_bytes(payload[..8].try_into().unwrap())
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

impl Witness {
    /// Whether a power cut now would leave it with the record, or it had that and trimmed it.
    fn holds(&self, Promise { range, payload }: &Promise) -> bool {
        let Some(log) = self.log.as_ref().filter(|log| origin(log) <= range.start) else {
            return false;
        };
        let (mut at, mut rest) = (range.start.get() + HEADER_BYTES as u64, &payload[..]);
        while !rest.is_empty() && range.start >= log.start() {
            let offset = at % log.segment_bytes();
            let part;
            (part, rest) = rest.split_at(rest.len().min((log.segment_bytes() - offset) as usize));
            if !self.disk.has_synced(&format!("{:016X}.wal", at - offset), offset as usize, part) {
                return false;
            }
            at += part.len() as u64;
        }
        true
    }

    /// Whether the record is part of its log.
    fn keeps(&self, promise @ Promise { range, payload }: &Promise) -> bool {
        let log = self.log.as_ref().unwrap();
        range.end <= log.end()
            && epoch_at(log, range.start) == author(payload)
            && (range.start < origin(log) || self.holds(promise))
    }

    fn applied(&self) -> Lsn {
        self.applied.1.as_ref().map_or(Lsn::ZERO, Watermark::get).max(self.applied.0)
    }
}

impl Ledger {
    /// Starts afresh with a machine that is new, wiped or rewound.
    pub(super) fn enrol(&mut self, name: Name, disk: &Memory) {
        let witness = Witness { disk: disk.clone(), log: None, applied: (Lsn::ZERO, None) };
        self.nodes.insert(name, witness);
    }

    /// No opening of a log may lack what an earlier one showed, unless a rewind came between.
    pub(super) fn opened(&mut self, name: Name, log: &Wal) {
        let witness = self.nodes.get_mut(name).unwrap();
        let Some(last) = witness.log.replace(log.clone()) else { return };
        let (shown, now) = (last.durable().get(), log.flushed().get());
        if log.summary().rewinds > last.summary().rewinds {
            note(name, "rewound by itself", format_args!("from {shown} to {now}"));
        } else {
            assert!(now >= shown, "{name} fell from {shown} to {now}");
            if cuts(log) > cuts(&last) {
                note(name, "discarded early bytes", format_args!("up to {}", last.end()));
            }
        }
        assert!(log.start() <= last.start(), "{name} lost the start of its log");
    }

    pub(super) fn applies(&mut self, name: Name, applied: &Watermark) {
        let witness = self.nodes.get_mut(name).unwrap();
        witness.applied = (witness.applied(), Some(applied.clone()));
    }

    /// A primary has opened its log.
    pub(super) fn leads(&mut self, name: Name, log: &Wal) {
        self.opened(name, log);
        let epochs = epochs(log);
        for pair in epochs.windows(2) {
            let kept = self.kept.entry(pair[0].id).or_default();
            *kept = pair[1].start.max(*kept);
        }
        self.flushed.insert(epochs.last().unwrap().id, log.flushed().clone());
    }

    /// A primary's log has been opened as a standby's, and has recovered what its last run wrote.
    pub(super) fn recovered(&mut self, log: &Wal) {
        let kept = self.kept.entry(epoch_at(log, Lsn::MAX)).or_default();
        *kept = log.end().max(*kept);
    }

    /// The latest term that has opened, and its primary.
    pub(super) fn leader(&self) -> (u64, Name) {
        self.terms.last_key_value().map_or((1, MEMBERS[0]), |(&term, &name)| (term, name))
    }

    pub(super) fn took_over(&mut self, name: Name, primary: &Primary) {
        let (term, (before, _)) = (primary.status().term, self.leader());
        note(
            name,
            "took over",
            format_args!("term {term} from {} under {}", primary.wal().end(), primary.policy()),
        );
        self.leads(name, primary.wal());
        let rival = self.terms.insert(term, name);
        assert!(rival.is_none() || self.has_lost, "{rival:?} and {name} both opened term {term}");
        if term > before {
            self.audit(name, true);
            self.propose(&primary.policy());
            self.settle(&primary.policy());
        }
    }

    /// The primary of the latest term must have every commit after a restart.
    pub(super) fn restarted(&mut self, name: Name, primary: &Primary) {
        let status = primary.status();
        if status.term == self.leader().0 {
            if let [settled] = &status.in_force[..] {
                self.settle(&settled.policy);
            }
            self.audit(name, false);
        }
    }

    pub(super) fn accept_loss(&mut self) {
        self.has_lost = true;
        self.forget_secured();
    }

    pub(super) fn has_lost(&self) -> bool {
        self.has_lost
    }

    /// The primary must have every commit. After a take-over, that is every one that was secured.
    pub(super) fn audit(&mut self, name: Name, is_failover: bool) {
        let (primary, secured) = (&self.nodes[name], self.secured);
        self.promises.retain(|promise @ Promise { range, .. }| {
            let is_kept = primary.keeps(promise);
            let is_owed = !is_failover || range.end <= secured;
            assert!(is_kept || !is_owed, "{name} has lost the commit at {range:?}");
            if is_failover && is_owed {
                count("kept through a take-over");
            }
            is_kept
        });
    }

    /// The place and payload of each commit that every primary must have.
    pub(super) fn promised(&self) -> Vec<(Range<Lsn>, Vec<u8>)> {
        self.promises
            .iter()
            .map(|promise| (promise.range.clone(), promise.payload.clone()))
            .collect()
    }

    pub(super) fn propose(&mut self, policy: &Policy) {
        self.policies.push(policy.clone());
    }

    /// The primary has this policy, and has no other coming.
    pub(super) fn settle(&mut self, policy: &Policy) {
        let possible = &self.policies[self.settled..];
        assert!(possible.contains(policy), "the policy is {policy}, and not one of {possible:?}");
        if possible.len() > 1 {
            self.settled = self.policies.len();
            self.policies.push(policy.clone());
        }
    }

    /// The policy that was last asked for.
    pub(super) fn policy(&self) -> Policy {
        self.policies.last().unwrap().clone()
    }

    pub(super) fn forget_secured(&mut self) {
        self.secured = Lsn::ZERO;
    }

    /// Makes a record like no other, which names the epoch that it is written in.
    pub(super) fn begin(
        &mut self,
        primary: &Primary,
        durability: Durability,
        bytes: usize,
    ) -> Attempt {
        let (log, own_vote) = (primary.wal(), primary.status().name);
        self.serial += 1;
        let mut payload = vec![self.serial as u8 | 1; 16 + bytes];
        payload[..8].copy_from_slice(&epoch_at(log, Lsn::MAX).to_le_bytes());
        payload[8..16].copy_from_slice(&self.serial.to_le_bytes());
        Attempt {
            payload,
            durability,
            term: log.summary().term,
            own_vote,
            policy: self.settled,
            requirement: None,
        }
    }

    /// `primary` has told a client that its commit is done.
    pub(super) fn acknowledged(
        &mut self,
        primary: Name,
        Attempt { payload, durability, term, own_vote, policy, requirement }: Attempt,
        range: Range<Lsn>,
        is_replicated: bool,
    ) {
        self.sighted(primary, range.start, &payload);
        if durability == Durability::Off {
            return;
        }
        let promise = Promise { range: range.clone(), payload };
        assert!(self.nodes[primary].holds(&promise), "{range:?} is not on the primary's disk");

        // A primary that has been replaced may only acknowledge what its successor has.
        if let (latest, leader) = self.leader()
            && term < latest
        {
            if durability >= Durability::On && requirement.is_none() && !self.has_lost {
                let is_kept =
                    self.nodes[leader].log.is_none() || self.nodes[leader].keeps(&promise);
                assert!(is_kept, "{primary} acknowledged {range:?}, and {leader} lacks it");
            }
            return;
        }
        let policies = requirement.as_ref().map_or(&self.policies[policy..], std::slice::from_ref);
        if durability > Durability::Local && !is_replicated {
            assert!(
                policies.iter().any(Policy::is_none),
                "{range:?} did not wait for {policies:?}"
            );
        } else if durability >= Durability::On {
            let has_done = |node: &Witness| {
                node.holds(&promise)
                    && (durability == Durability::On || node.applied() >= range.end)
            };
            let standbys = self.nodes.iter().filter(|(name, _)| **name != primary);
            let done: Vec<_> =
                standbys.filter(|(_, n)| has_done(n)).map(|(&name, _)| name).collect();
            assert!(
                policies
                    .iter()
                    .any(|policy| !policy.is_none() && is_met(policy, own_vote.as_deref(), &done)),
                "{range:?} was acknowledged at {durability} under {policies:?} by only {done:?}"
            );
            if requirement.is_none() && policies.iter().all(|it| !it.operands().is_empty()) {
                count("acknowledged under an expression");
            }
        }
        // A take-over protects only what the primary's own policy has released.
        if durability >= Durability::On && requirement.is_none() && !self.has_lost {
            self.secured = self.secured.max(range.end);
        }
        self.promises.push(promise);
    }

    /// `name` has shown a record to a reader.
    pub(super) fn shown(&mut self, name: Name, record: Record<'_>) {
        let (range, epoch) = (record.start()..record.end(), author(record.data()));
        self.sighted(name, range.start, record.data());
        let flushed = self.flushed[&epoch].get().max(*self.kept.get(&epoch).unwrap_or(&Lsn::ZERO));
        assert!(range.end <= flushed, "{name} shows {range:?}, flushed only up to {flushed}");
        let promise = Promise { range, payload: record.data().to_vec() };
        assert!(self.nodes[name].holds(&promise), "{name} shows {:?} unsynced", promise.range);
    }

    /// The record must belong to the node's history, and be the one that all others have there.
    fn sighted(&mut self, name: Name, lsn: Lsn, payload: &[u8]) {
        digest((name, lsn, payload.len()));
        let epoch = epoch_at(self.nodes[name].log.as_ref().unwrap(), lsn);
        assert_eq!(author(payload), epoch, "{name} has another history's record at {lsn}");
        let first = self.records.entry((epoch, lsn)).or_insert_with(|| payload.to_vec());
        assert!(first == payload, "{name} differs from another node at {lsn}");
    }
}
