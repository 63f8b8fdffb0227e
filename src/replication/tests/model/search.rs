//! Looks for a flaw, in every order of steps or in random ones.

use std::collections::{HashSet, VecDeque};
use std::fmt;

use fastrand::Rng;

use super::ledger::Flaw;
use super::scenario::{Event, Scenario};
use super::shared::fingerprint;
use super::step::Step;
use super::world::World;

/// The most steps in one random walk.
const WALK_STEPS: usize = 200;

/// A flaw, and the steps after the scenario's opening that lead to it.
#[derive(Debug)]
pub(super) struct Found {
    pub(super) flaw: Flaw,
    steps: Vec<Step>,
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} after {:?}", self.flaw, self.steps)
    }
}

/// What a search that found no flaw has covered.
#[derive(Debug, Default)]
pub(super) struct Covered {
    states: usize,
    /// The most commits that any state had.
    commits: usize,
    /// The latest term that any node had led.
    term: u64,
    /// Whether the scenario has read barriers, and whether any has passed.
    has_barriers: bool,
    has_passed_barrier: bool,
}

impl Covered {
    fn add(&mut self, world: &World<'_>) {
        let terms = world.machines.iter().filter_map(|it| it.dir()).map(|it| it.history.term());
        self.states += 1;
        self.has_barriers = world.scenario.has_barriers;
        self.has_passed_barrier |= world.ledger.has_passed_barrier;
        self.commits = self.commits.max(world.ledger.commits());
        self.term = terms.fold(self.term, u64::max);
    }
}

/// Fails if a search has found a flaw, or is worthless because no commit or no barrier has passed.
#[track_caller]
pub(super) fn assert_safe(outcome: Result<Covered, Found>) {
    match outcome {
        Ok(Covered { states, commits, term, has_barriers, has_passed_barrier }) => {
            println!("{states} states, with up to {commits} commits and {term} terms");
            assert!(commits > 0 && has_passed_barrier == has_barriers);
        }
        Err(found) => panic!("{found}"),
    }
}

/// Visits every state that `scenario` allows, breadth first, so that a flaw comes with a shortest path.
pub(super) fn explore(scenario: &Scenario) -> Result<Covered, Found> {
    let (first, steps) = (World::new(scenario), Step::all(scenario));
    let (mut seen, mut covered) = (HashSet::from([fingerprint(&first)]), Covered::default());
    // Each step that has found a new state, with the index here of the step before it.
    let mut paths = Vec::<(Step, Option<usize>)>::new();
    let mut queue = VecDeque::from([(first, None)]);
    while let Some((world, last)) = queue.pop_front() {
        covered.add(&world);
        for &step in &steps {
            let Some(next) = world.after(step).filter(|it| seen.insert(fingerprint(it))) else {
                continue;
            };
            paths.push((step, last));
            if let Some(flaw) = next.flaw {
                let back = std::iter::successors(paths.last(), |it| Some(&paths[it.1?]));
                let mut steps = Vec::from_iter(back.map(|it| it.0));
                steps.reverse();
                return Err(Found { flaw, steps });
            }
            queue.push_back((next, Some(paths.len() - 1)));
        }
    }
    Ok(covered)
}

/// Takes one random walk for each seed below `seeds`.
pub(super) fn wander(scenario: &Scenario, seeds: u64) -> Result<Covered, Found> {
    let (first, all, mut covered) = (World::new(scenario), Step::all(scenario), Covered::default());
    for seed in 0..seeds {
        let (mut rng, mut world, mut steps) = (Rng::with_seed(seed), first.clone(), Vec::new());
        let mut pace = Vec::new();
        while steps.len() < WALK_STEPS {
            if pace.is_empty() || rng.u8(..16) == 0 {
                pace = all.iter().map(|&step| (step, weight(step, scenario, &mut rng))).collect();
            }
            let Some((step, next)) = pick(&world, pace.clone(), &mut rng) else { break };
            steps.push(step);
            if let Some(flaw) = next.flaw {
                return Err(Found { flaw, steps: shorten(&first, steps, flaw) });
            }
            covered.add(&next);
            world = next;
        }
    }
    Ok(covered)
}

/// Returns how likely `step` is for a while. Some steps all but stop, as if a link were cut.
fn weight(step: Step, scenario: &Scenario, rng: &mut Rng) -> u32 {
    let usual = match step.costs() {
        [] | [Event::Reconfigure] => 4096,
        [Event::Append] => 1024,
        [Event::TakeOver] => 2048 >> scenario.nodes,
        [Event::TakeOver, ..] => 256 >> scenario.nodes,
        [Event::Barrier | Event::Change | Event::Trim | Event::Restore | Event::Clone] => 256,
        _ => 64,
    };
    if rng.u8(..4) == 0 { 1 } else { usual }
}

/// Picks one of `steps` that changes `world`, if any does.
fn pick<'a>(
    world: &World<'a>,
    mut steps: Vec<(Step, u32)>,
    rng: &mut Rng,
) -> Option<(Step, World<'a>)> {
    steps.retain(|it| world.may_take(it.0));
    let mut total: u32 = steps.iter().map(|it| it.1).sum();
    while total > 0 {
        let (target, mut sum) = (rng.u32(..total), 0);
        let index = steps.iter().position(|it| {
            sum += it.1;
            sum > target
        })?;
        let (step, weight) = steps.swap_remove(index);
        total -= weight;
        if let Some(next) = world.after(step).filter(|it| fingerprint(it) != fingerprint(world)) {
            return Some((step, next));
        }
    }
    None
}

/// Leaves out each of `steps` that `flaw` does not need.
fn shorten(first: &World<'_>, mut steps: Vec<Step>, flaw: Flaw) -> Vec<Step> {
    let replay = |steps: Vec<Step>| {
        let (mut world, mut taken) = (first.clone(), Vec::new());
        for step in steps {
            let Some(next) = world.after(step) else { continue };
            taken.push(step);
            if next.flaw.is_some() {
                return (next.flaw == Some(flaw)).then_some(taken);
            }
            world = next;
        }
        None
    };
    let without = |steps: &[Step], index| replay([&steps[..index], &steps[index + 1..]].concat());
    while let Some(shorter) = (0..steps.len()).rev().find_map(|index| without(&steps, index)) {
        steps = shorter;
    }
    steps
}
