//! All that can happen. Each step is atomic, and the steps may come in any order.

use super::scenario::{Event, Scenario};

/// The index of a machine. The one after the cluster's own is a spare, for a clone or a replacement.
pub(super) type Host = usize;

pub(super) const A: Host = 0;
pub(super) const B: Host = 1;
pub(super) const C: Host = 2;

/// Returns the set of `hosts`, with a bit for each.
pub(super) fn set_of(hosts: &[Host]) -> u8 {
    hosts.iter().map(|host| 1 << host).sum()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// A primary that has started stops waiting for its hosts to answer.
    Begin(Host),
    /// A primary hears where the second node stands.
    Ask(Host, Host),
    /// A primary flushes a record.
    Append(Host),
    /// A primary admits those who are connected, or completes a change.
    Reconfigure(Host),
    /// A primary is asked for the scenario's policy of this index, with no force.
    Change(Host, usize),

    /// A standby asks to follow the second node. If that is a copy, it answers or promises instead.
    Connect(Host, Host),
    /// A standby flushes the next record, and acknowledges it.
    Receive(Host),
    /// A standby takes its primary's configuration, holds and released position.
    Notify(Host),
    /// A standby's replies, and the end of its connection, cease to reach its primary.
    Stall(Host),
    /// A primary gets all that was held up on its stream to the second node.
    Deliver(Host, Host),

    /// A standby surveys this set of other nodes, proposes, and promises its own proposal. It may
    /// ask for the scenario's policy of this index.
    Stand(Host, u8, Option<usize>),
    /// The second node promises a candidate's proposal, and its answer arrives.
    Promise(Host, Host),
    /// A candidate joins the furthest log, and fetches a record of it.
    Fetch(Host),
    /// A candidate opens its term.
    Win(Host),

    /// A node stops in good order, and starts with the line that it last had.
    Restart(Host),
    /// The same, but it had not stored how far its log is released.
    Crash(Host),
    /// This standby flushes a record that is sent early, and its primary crashes and loses that.
    CrashAfterSending(Host),
    /// A node starts as a standby on an empty directory.
    Empty(Host),
    Copy(Host),
    /// The node that was copied starts from the copy, and its own directory is gone.
    Restore,
    /// A node stops, and starts from a copy that lacks nothing.
    Move(Host),
    /// The spare machine starts from the copy, and the original goes on.
    Clone,
    /// The spare machine starts empty under this node's name, and the old one may still act.
    Replace(Host),

    /// A node trims as much as it may.
    Trim(Host),
    /// A reader takes all that a node will show.
    Read(Host),
    /// The slot's client takes all that a primary will show, and reports that.
    Consume(Host),
    /// A primary begins a read barrier.
    Barrier(Host),
    /// A standby echoes its primary's latest round of read barriers.
    Confirm(Host),
}

impl Step {
    /// Returns every step that could be possible in some state of `scenario`.
    pub(super) fn all(scenario: &Scenario) -> Vec<Step> {
        use Step::*;
        let (budget, mut steps) = (&scenario.budget, vec![Restore, Clone]);
        let has_spare = budget.allows(Event::Clone) || budget.allows(Event::Replace);
        let has_spare =
            has_spare || scenario.opening.iter().any(|it| matches!(it, Clone | Replace(_)));
        let (hosts, policies) = (scenario.nodes + usize::from(has_spare), scenario.policies.len());
        for host in 0..hosts {
            let work =
                [Begin, Append, Reconfigure, Receive, Notify, Fetch, Win, Trim, Read, Consume];
            let faults = [Stall, Restart, Crash, CrashAfterSending, Empty, Copy, Move, Replace];
            steps.extend(work.iter().chain(&faults).map(|step| step(host)));
            if scenario.has_barriers {
                steps.extend([Barrier(host), Confirm(host)]);
            }
            for other in (0..hosts).filter(|&other| other != host) {
                steps.extend([Ask, Connect, Deliver, Promise].map(|step| step(host, other)));
            }
            steps.extend((0..policies).map(|policy| Change(host, policy)));
            for others in (0..1 << hosts).filter(|others| others & set_of(&[host]) == 0) {
                steps.push(Stand(host, others, None));
                steps.extend((0..policies).map(|policy| Stand(host, others, Some(policy))));
            }
        }
        steps.retain(|step| step.costs().iter().all(|&event| budget.allows(event)));
        steps
    }

    pub(super) fn costs(self) -> &'static [Event] {
        match self {
            Step::Append(_) => &[Event::Append],
            Step::Reconfigure(_) => &[Event::Reconfigure],
            Step::Change(..) => &[Event::Change],
            Step::Stall(_) => &[Event::Stall],
            Step::Stand(_, _, None) => &[Event::TakeOver],
            Step::Stand(..) => &[Event::TakeOver, Event::Change],
            Step::Restart(_) => &[Event::Restart],
            Step::Crash(_) => &[Event::Crash],
            Step::CrashAfterSending(_) => &[Event::Crash, Event::Append],
            Step::Empty(_) => &[Event::Empty],
            Step::Copy(_) => &[Event::Copy],
            Step::Restore => &[Event::Restore],
            Step::Move(_) => &[Event::Move],
            Step::Clone => &[Event::Clone],
            Step::Replace(_) => &[Event::Replace],
            Step::Trim(_) => &[Event::Trim],
            Step::Read(_) => &[Event::Read],
            Step::Barrier(_) => &[Event::Barrier],
            _ => &[],
        }
    }
}
