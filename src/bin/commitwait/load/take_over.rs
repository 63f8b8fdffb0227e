//! The change of primary that the flags ask for, checked against the other flags.

use std::time::Duration;

use commitwait::Lsn;

use super::Args;
use super::checker::CommitChecker;
use super::cluster::Cluster;
use super::faults::{FaultPlan, find};
use super::units::spelled;

#[derive(Clone, Copy)]
pub struct PlannedTakeOver {
    /// The standby that becomes the primary.
    pub standby: usize,
    pub at: Duration,
    /// Whether the primary is killed first. If it is not, this is a switchover.
    pub kills_primary: bool,
}

impl PlannedTakeOver {
    /// Returns the take-over of a run, if it has one. The error says which flag is wrong.
    pub fn plan(
        args: &Args,
        cluster: &Cluster,
        fault_plans: &[FaultPlan],
    ) -> Result<Option<PlannedTakeOver>, String> {
        let (flag, event, kills_primary) = match (&args.switchover, &args.take_over) {
            (Some(event), _) => ("--switchover", event, false),
            (None, Some(event)) => ("--take-over", event, true),
            (None, None) => return Ok(None),
        };
        let (name, at, policy) = (&event.name, event.time, &cluster.policy);
        let standby = find(flag, name, cluster)?;
        let survives = |standby: usize| fault_plans[standby].outages.is_empty();
        let can_commit = CommitChecker::after_take_over(cluster, standby)
            .check(Lsn::MAX, |standby| if survives(standby) { Lsn::MAX } else { Lsn::ZERO })
            .is_ok();
        let dead = (cluster.names.iter().zip(fault_plans)).filter(|(_, plan)| plan.is_away(at));
        let dead: Vec<_> = dead.map(|(name, _)| name.as_str()).collect();

        // A policy that `*` can satisfy asks for its primary, in place of a majority of its names.
        let is_named = |node: &str| policy.names().any(|name| name.eq_ignore_ascii_case(node));
        let named = cluster.names.iter().filter(|node| is_named(node)).count();
        let has_majority = policy.is_satisfiable_without(policy.names())
            || 2 * dead.iter().filter(|node| is_named(node)).count() < named;

        let why = if at >= args.duration {
            format!("comes too late for --duration {}; run for longer", spelled(args.duration))
        } else if args.durability.mode().is_none() {
            format!(
                "checks that commits survive, which --durability {} does not promise; use \
                 remote_write, on or remote_apply",
                args.durability
            )
        } else if policy.is_none() {
            "checks that commits survive, which the empty policy does not promise".to_owned()
        } else if !args.restart_standby.is_empty() {
            "cannot go with --restart-standby: the new primary may have trimmed what a dead \
             standby has missed"
                .to_owned()
        } else if !survives(standby) {
            format!("needs {name} to stay up; give --kill-standby another standby")
        } else if !can_commit {
            format!(
                "leaves too few standbys for {policy}, in which a primary counts only by name; \
                 raise --standbys, kill fewer, or change --policy"
            )
        } else if !has_majority {
            format!(
                "would be refused: it needs most of the standbys that {policy} names; kill fewer \
                 of them before it"
            )
        } else if kills_primary && policy.names().any(|name| name == "*") {
            "cannot tell which standbys * stood for once the primary is dead; name them in \
             --policy, or use --switchover"
                .to_owned()
        } else if kills_primary && policy.is_satisfied_by(&dead) {
            format!(
                "would be refused: under {policy}, a commit may be held by {} alone; kill fewer \
                 standbys before it, or use --switchover",
                dead.join(" and ")
            )
        } else {
            return Ok(Some(PlannedTakeOver { standby, at, kills_primary }));
        };
        Err(format!("{flag} {name}@{} {why}", spelled(at)))
    }
}
