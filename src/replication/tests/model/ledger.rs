//! What users have been told, and the invariants that must hold of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::directory::{Directory, Record, count, lsn};
use super::machine::Leader;
use super::retention::SLOT;
use super::step::A;
use super::world::{NAMES, World};
use crate::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Flaw {
    /// A node leads without a commit that was released in its term or an earlier one.
    CommitLost,
    /// Two different records were released at one position.
    Conflict,
    /// Another record was released in the place of one that a reader was shown.
    ShownRemoved,
    /// A log starts after a record that was never released.
    StartUnreleased,
    /// A primary believes that a standby has stored a record which that never had.
    FalseAcknowledgement,
    /// A node leads without the slot, or without records that its client has yet to read.
    SlotNotHeld,
    /// A voter must start its log again, though there is no limit on what is held for it.
    MemberNotHeld,
    /// A node cannot follow the newest primary until someone rewinds it, or loses its id for nothing.
    CannotFollow,
    /// A primary passes a read barrier that began after a later term had opened.
    DeposedPassesBarrier,
    /// A read barrier's position lacks a commit that was released before it began.
    StaleRead,
}

/// A record, after its index in the log.
pub(super) type Entry = (usize, Record);

/// How a commit was first released.
#[derive(Clone, Copy, Debug, Hash)]
struct Release {
    term: u64,
    /// The primary and the nodes that its policy named, with a bit for each of [`NAMES`].
    keepers: u8,
}

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Ledger {
    /// The commits that must not be lost.
    commits: BTreeMap<Entry, Release>,
    /// The commits that were destroyed together with every directory that held them.
    destroyed: BTreeSet<Entry>,
    /// What readers have been shown, unless that was destroyed too.
    shown: BTreeSet<Entry>,
    /// How many records the slot's client has read.
    pub(super) consumed: usize,
    /// Whether any directory has been emptied, restored, cloned or replaced.
    pub(super) has_losses: bool,
    /// Whether any read barrier has passed.
    pub(super) has_passed_barrier: bool,
}

fn bit(name: &str) -> u8 {
    1 << NAMES.iter().position(|&it| it == name).unwrap()
}

impl Ledger {
    pub(super) fn note_released(&mut self, dir: &Directory, indexes: Range<usize>) {
        let policy = dir.state.own_configuration().awaited().unwrap();
        let own = dir.state.name.as_deref().unwrap_or(NAMES[A]);
        let keepers = NAMES.into_iter().filter(|&name| name == own || policy.priority(name) > 0);
        let release = Release { term: dir.history.term(), keepers: keepers.map(bit).sum() };
        for entry in indexes.map(|index| (index, dir.records[index])) {
            if !self.destroyed.contains(&entry) {
                let first = self.commits.entry(entry).or_insert(release);
                first.term = first.term.min(release.term);
            }
        }
    }

    pub(super) fn note_shown(&mut self, dir: &Directory, indexes: Range<usize>) {
        let entries = indexes.map(|index| (index, dir.records[index]));
        self.shown.extend(entries.filter(|entry| !self.destroyed.contains(entry)));
    }

    pub(super) fn commits(&self) -> usize {
        self.commits.len()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.commits.keys().copied()
    }

    pub(super) fn is_kept(&self, entry: Entry) -> bool {
        self.commits.contains_key(&entry)
    }

    fn was_released(&self, entry: Entry) -> bool {
        self.commits.contains_key(&entry) || self.destroyed.contains(&entry)
    }

    /// Returns `true` if a commit lies where a different one of `entries` does.
    fn contradicts<'a>(&self, mut entries: impl Iterator<Item = &'a Entry>) -> bool {
        entries
            .any(|&(index, record)| self.commits.keys().any(|it| it.0 == index && it.1 != record))
    }
}

impl World<'_> {
    /// Gives up each commit that has no survivor. The module's documentation defines those.
    pub(super) fn note_loss(&mut self) {
        let is_unique = |name| self.machines.iter().filter(|it| it.name == name).count() == 1;
        let has_survivor = |(index, record): Entry, release: Release| {
            let holds = |dir: &Directory| {
                dir.has(index, record) && dir.history.reached().term >= release.term
            };
            let mut keepers = self.machines.iter().filter(|it| release.keepers & bit(it.name) != 0);
            keepers.any(|it| is_unique(it.name) && it.dir().is_some_and(holds))
        };
        let Ledger { commits, destroyed, shown, has_losses, .. } = &mut *self.ledger;
        destroyed.extend(commits.iter().filter(|it| !has_survivor(*it.0, *it.1)).map(|it| *it.0));
        commits.retain(|entry, _| !destroyed.contains(entry));
        shown.retain(|entry| !destroyed.contains(entry));
        *has_losses = true;
    }

    /// Returns `true` if every node must be able to follow the primary with `dir` by itself.
    pub(super) fn must_be_followed(&self, dir: &Directory) -> bool {
        let mut dirs = self.machines.iter().filter_map(|it| it.dir());
        self.ledger.destroyed.is_empty() && dirs.all(|it| it.history.term() <= dir.history.term())
    }

    /// Returns `true` if the log of `primary` must still have all that the standby `dir` lacks.
    pub(super) fn must_be_waited_for(&self, dir: &Directory, primary: &Directory) -> bool {
        let Self { scenario, ledger, .. } = self;
        let has_always_voted =
            scenario.is_settled && scenario.policies.len() == 1 && !ledger.has_losses;
        let mut voters = primary.state.sets().flat_map(|set| set.voters());
        has_always_voted
            && scenario.max_held_bytes == u64::MAX
            && voters.any(|it| it.1 == dir.state.id)
    }

    /// Returns an invariant that this state breaks, if there is one.
    pub(super) fn check(&self) -> Option<Flaw> {
        let ledger = &*self.ledger;
        if ledger.contradicts(ledger.commits.keys()) {
            return Some(Flaw::Conflict);
        }
        if ledger.contradicts(ledger.shown.iter()) {
            return Some(Flaw::ShownRemoved);
        }
        self.machines.iter().find_map(|machine| {
            let dir = machine.dir()?;
            let mut skipped = dir.records[..count(dir.history.start)].iter().copied().enumerate();
            if !skipped.all(|entry| ledger.was_released(entry)) {
                return Some(Flaw::StartUnreleased);
            }
            self.check_primary(dir, machine.leader()?)
        })
    }

    fn check_primary(&self, dir: &Directory, leader: &Leader) -> Option<Flaw> {
        let (scenario, ledger, term) = (self.scenario, &*self.ledger, dir.history.term());
        if ledger
            .commits
            .iter()
            .any(|(&(index, record), it)| it.term <= term && !dir.has(index, record))
        {
            return Some(Flaw::CommitLost);
        }
        if !scenario.tracks_positions {
            return None;
        }
        let is_true = |index: usize| {
            let holders = leader.acknowledged.holders(lsn(index + 1), Mode::Flush);
            holders.into_iter().all(|name| leader.stored[name] & (1 << index) != 0)
        };
        if !(0..dir.records.len()).all(is_true) {
            return Some(Flaw::FalseAcknowledgement);
        }
        let is_held = dir.holds.slots.get(SLOT).is_some_and(|slot| {
            slot.why_lost(&dir.summary()).is_none() && slot.restart <= lsn(ledger.consumed)
        });
        let must_hold = scenario.has_slot && scenario.max_held_bytes == u64::MAX;
        (must_hold && !is_held).then_some(Flaw::SlotNotHeld)
    }
}
