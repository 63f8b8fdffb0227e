//! What a search starts from, and how much may happen in it.

use super::step::Step;
use crate::Policy;

/// A rule that the model's driver can be told to break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// Without it, a node that was started as the primary is the primary again at each start.
    RestartKeepsTheRole,
    /// Without it, a new directory takes the id that its name first had.
    DirectoryHasAnIdentity,
    /// Without it, a copy keeps its id.
    CopyKnowsItIsOne,
    /// Without it, each change of policy takes effect at once.
    ChangeWaitsUntilSafe,
    /// Without it, a reader is shown all that the primary has flushed.
    OnlyReleasedIsShown,
    /// Without it, a trim takes no account of what is released.
    TrimStopsAtReleased,
    /// Without it, an acknowledgement claims the whole log before it.
    AcknowledgementIsARange,
    /// Without it, a standby ignores its primary's slots and its members' positions.
    HoldsBelongToTheCluster,
    /// Without it, a primary passes a read barrier on its own word.
    BarrierAsksTheVoters,
    /// Without it, the echoes for an earlier barrier count for a later one.
    BarrierTakesANewRound,
    /// Without it, a barrier does not wait until the log that the primary opened with is released.
    BarrierCoversEarlierTerms,
}

/// The kinds of step that could go on for ever, or that multiply the states, and so are counted.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Append,
    TakeOver,
    Change,
    /// A primary stores a configuration unasked, to admit a node or to complete a change.
    Reconfigure,
    Restart,
    Crash,
    Stall,
    Empty,
    /// A copy is taken. One copy is kept at a time.
    Copy,
    Restore,
    Move,
    Clone,
    Replace,
    Trim,
    Barrier,
    Read,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
pub(super) struct Budget([u8; Event::Read as usize + 1]);

impl Budget {
    pub(super) const AMPLE: Budget = Budget([100; Event::Read as usize + 1]);

    pub(super) fn allows(&self, event: Event) -> bool {
        self.0[event as usize] > 0
    }

    pub(super) fn spend(&mut self, event: Event) -> Option<()> {
        self.0[event as usize] = self.0[event as usize].checked_sub(1)?;
        Some(())
    }
}

/// A cluster whose nodes are called `a`, `b`, `c` and so on, and which `a` has created.
#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) nodes: usize,
    /// The first policy, and then those that a change or a take-over may ask for.
    pub(super) policies: Vec<Policy>,
    /// Whether `a` has its name from the start, or only once it is a standby.
    pub(super) is_primary_named: bool,
    /// Whether the standbys have joined and been admitted before anything else happens.
    pub(super) is_settled: bool,
    /// Whether the nodes keep positions, a slot and acknowledged ranges, which only trims need.
    pub(super) tracks_positions: bool,
    pub(super) has_slot: bool,
    pub(super) has_barriers: bool,
    pub(super) max_held_bytes: u64,
    /// The steps that come before the search. They take nothing from the budget.
    pub(super) opening: Vec<Step>,
    pub(super) budget: Budget,
    pub(super) without: Option<Rule>,
    /// Whether a directory may be lost at a moment for which nothing is promised.
    pub(super) is_reckless: bool,
}

impl Scenario {
    pub(super) fn new(nodes: usize, policies: &[&str]) -> Scenario {
        let scenario = Scenario {
            nodes,
            policies: policies.iter().map(|policy| policy.parse().unwrap()).collect(),
            is_primary_named: true,
            is_settled: true,
            tracks_positions: false,
            has_slot: false,
            has_barriers: false,
            max_held_bytes: u64::MAX,
            opening: Vec::new(),
            budget: Budget::default(),
            without: None,
            is_reckless: false,
        };
        scenario.allow(&[(Event::Reconfigure, 8)])
    }

    pub(super) fn allow(mut self, events: &[(Event, u8)]) -> Scenario {
        for &(event, count) in events {
            self.budget.0[event as usize] = count;
        }
        self.tracks_positions |= self.budget.allows(Event::Trim);
        self.has_barriers |= self.budget.allows(Event::Barrier);
        self
    }

    pub(super) fn after(self, opening: &[Step]) -> Scenario {
        Scenario { opening: opening.to_vec(), ..self }
    }

    pub(super) fn just_created(self) -> Scenario {
        Scenario { is_settled: false, ..self }
    }

    pub(super) fn with_unnamed_primary(self) -> Scenario {
        Scenario { is_primary_named: false, ..self }
    }

    pub(super) fn with_slot(self) -> Scenario {
        Scenario { has_slot: true, tracks_positions: true, ..self }
    }

    /// Lets a trim cut off any node that lags, which must then start its log again.
    pub(super) fn holding_nothing(self) -> Scenario {
        Scenario { max_held_bytes: 0, tracks_positions: true, ..self }
    }

    pub(super) fn without(self, rule: Rule) -> Scenario {
        Scenario { without: Some(rule), ..self }
    }

    pub(super) fn reckless(self) -> Scenario {
        Scenario { is_reckless: true, ..self }
    }

    pub(super) fn keeps(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }
}
