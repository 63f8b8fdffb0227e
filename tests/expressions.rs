//! Random expressions and histories, checked against an evaluator that follows the definitions.

use commitwait::{Ack, Lsn, Mode, Policy, Quorum, QuorumRequirement, StandbyHandle, SyncState};
use fastrand::Rng;

/// An expression as the tests see it. It shares no code with `Policy`.
#[derive(Clone, Debug)]
enum Tree {
    List { is_first: bool, count: usize, names: Vec<String> },
    And(Vec<Tree>),
    Or(Vec<Tree>),
    Of(usize, Vec<Tree>),
}

/// A standby that may vote, and its last acknowledgement.
type Voter<'a> = (&'a str, Ack);

fn name(rng: &mut Rng, names: usize) -> String {
    format!("{}{}", if rng.bool() { "s" } else { "S" }, rng.usize(..names))
}

impl Tree {
    fn random(rng: &mut Rng, names: usize, depth: usize) -> Tree {
        if depth == 0 || rng.u8(..5) == 0 {
            let mut list: Vec<_> = (0..rng.usize(1..=names)).map(|_| name(rng, names)).collect();
            list.extend((rng.u8(..6) == 0).then(|| "*".to_owned()));
            let count = rng.usize(1..=list.len().div_ceil(2));
            return Tree::List { is_first: rng.u8(..3) == 0, count, names: list };
        }
        let operands: Vec<_> =
            (0..rng.usize(2..=4)).map(|_| Tree::random(rng, names, depth - 1)).collect();
        match rng.u8(..3) {
            0 => Tree::And(operands),
            1 => Tree::Or(operands),
            _ => Tree::Of(rng.usize(1..=operands.len()), operands),
        }
    }

    /// Writes the expression with parentheses around every `AND` and `OR`.
    fn text(&self) -> String {
        let join =
            |operands: &[Tree], word| Vec::from_iter(operands.iter().map(Tree::text)).join(word);
        match self {
            Tree::List { is_first, count, names } => {
                format!("{} {count}({})", if *is_first { "first" } else { "Any" }, names.join(","))
            }
            Tree::And(operands) => format!("({})", join(operands, " and ")),
            Tree::Or(operands) => format!("({})", join(operands, "\nOr ")),
            Tree::Of(count, operands) => format!("{count} of({})", join(operands, ",")),
        }
    }

    fn policy(&self) -> Policy {
        let fold = |operands: &[Tree], join: fn(Policy, Policy) -> Result<Policy, _>| {
            operands[1..]
                .iter()
                .try_fold(operands[0].policy(), |all, next| join(all, next.policy()))
        };
        match self {
            Tree::List { is_first: true, count, names } => Policy::first(*count, names),
            Tree::List { count, names, .. } => Policy::any(*count, names),
            Tree::And(operands) => fold(operands, Policy::and),
            Tree::Or(operands) => fold(operands, Policy::or),
            Tree::Of(count, operands) => Policy::of(*count, operands.iter().map(Tree::policy)),
        }
        .unwrap()
    }

    fn position(&self, voters: &[Voter<'_>], mode: Mode) -> Lsn {
        let of =
            |operands: &[Tree]| Vec::from_iter(operands.iter().map(|o| o.position(voters, mode)));
        let (k, mut positions) = match self {
            Tree::List { is_first, count, names } => {
                let counted = ranked(names, voters).into_iter().map(|(_, ack)| ack.get(mode));
                (*count, counted.take(if *is_first { *count } else { usize::MAX }).collect())
            }
            Tree::And(operands) => (operands.len(), of(operands)),
            Tree::Or(operands) => (1, of(operands)),
            Tree::Of(count, operands) => (*count, of(operands)),
        };
        positions.sort();
        positions.into_iter().nth_back(k - 1).unwrap_or_default()
    }

    /// Returns the state and the priority that the standby `name` has in each list that matches it.
    fn parts(&self, voters: &[Voter<'_>], name: &str) -> Vec<(SyncState, usize)> {
        match self {
            Tree::List { is_first, count, names } => {
                let rank = ranked(names, voters).iter().position(|voter| voter.0 == name);
                let part = |rank| match (is_first, place(names, name).unwrap() + 1) {
                    (false, _) => (SyncState::Quorum, 1),
                    (true, priority) if rank < *count => (SyncState::Sync, priority),
                    (true, priority) => (SyncState::Potential, priority),
                };
                rank.map(part).into_iter().collect()
            }
            Tree::And(operands) | Tree::Or(operands) | Tree::Of(_, operands) => {
                operands.iter().flat_map(|operand| operand.parts(voters, name)).collect()
            }
        }
    }

    fn is_satisfied_by(&self, names: &[String]) -> bool {
        let voters: Vec<_> = names.iter().map(|name| (name.as_str(), Ack::flushed(1))).collect();
        self.position(&voters, Mode::Flush) > Lsn::ZERO
    }
}

fn place(list: &[String], name: &str) -> Option<usize> {
    list.iter().position(|entry| entry == "*" || entry.eq_ignore_ascii_case(name))
}

fn ranked<'a>(list: &[String], voters: &[Voter<'a>]) -> Vec<Voter<'a>> {
    let mut listed = Vec::from_iter(voters.iter().copied().filter(|v| place(list, v.0).is_some()));
    listed.sort_by_key(|voter| place(list, voter.0));
    listed
}

#[test]
fn an_expression_is_the_same_whether_built_parsed_or_printed_and_parsed() {
    for seed in 0..1000 {
        let tree = Tree::random(&mut Rng::with_seed(seed), 5, 3);
        let built = tree.policy();
        assert_eq!(tree.text().parse().as_ref(), Ok(&built), "seed {seed}");
        assert_eq!(built.to_string().parse(), Ok(built), "seed {seed}");
    }
}

#[test]
fn the_answers_about_sets_of_standbys_agree_with_trying_every_set() {
    const NAMES: usize = 6;
    let subset = |bits: usize| -> Vec<_> {
        (0..NAMES).filter(|i| bits >> i & 1 == 1).map(|i| format!("s{i}")).collect()
    };
    let (all, mut tolerant) = ((1 << NAMES) - 1, 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let tree = Tree::random(rng, NAMES, 2);
        let policy = tree.policy();
        let satisfied = Vec::from_iter((0..=all).map(|bits| tree.is_satisfied_by(&subset(bits))));
        for (bits, &is_satisfied) in satisfied.iter().enumerate() {
            assert_eq!(policy.is_satisfied_by(subset(bits)), is_satisfied, "{policy}, {bits:b}");
            let strangers = (0..NAMES).map(|i| format!("x{i}"));
            let rest = Vec::from_iter(subset(all & !bits).into_iter().chain(strangers));
            let expected = tree.is_satisfied_by(&rest);
            assert_eq!(policy.is_satisfiable_without(subset(bits)), expected, "{policy}, {bits:b}");
        }
        for present in [all, rng.usize(..all), rng.usize(..all)] {
            let fatal = (0..=all).filter(|lost| !satisfied[present & !lost]);
            let safe = (fatal.map(usize::count_ones).min().unwrap() as usize).checked_sub(1);
            let tolerance = policy.fault_tolerance(subset(present));
            assert_eq!(tolerance, safe.map(|safe| safe..=safe), "{policy}, {present:b}");
            tolerant += usize::from(safe > Some(0));
        }
    }
    assert!(tolerant > 100, "hardly any policy could lose a standby");
}

struct Seat {
    handle: StandbyHandle,
    name: String,
    ack: Ack,
    is_replaced: bool,
}

/// An expression, and the highest positions that it has covered.
struct Expected(Tree, [Lsn; 3]);

impl Expected {
    fn update(&mut self, voters: &[Voter<'_>]) -> [Lsn; 3] {
        self.1 = Mode::ALL.map(|mode| self.1[mode as usize].max(self.0.position(voters, mode)));
        self.1
    }
}

/// Runs a history in which one step in `calm` is of each kind other than an acknowledgement. Returns
/// the number of releases.
fn run(seed: u64, names: usize, steps: u64, calm: u32) -> u64 {
    let rng = &mut Rng::with_seed(seed);
    let mut own = Expected(Tree::random(rng, names, 2), Default::default());
    let quorum = Quorum::new(own.0.policy());
    let mut requirements: [Option<(QuorumRequirement, Expected)>; 2] = [None, None];
    let mut seats: Vec<Option<Seat>> = (0..names + 2).map(|_| None).collect();
    for step in 0..steps {
        let seat = rng.usize(..seats.len());
        match rng.u32(..calm) {
            0 => {
                own.0 = Tree::random(rng, names, 2);
                quorum.set_policy(own.0.policy());
            }
            1 => seats[seat] = None,
            2 => {
                let tree = (rng.u8(..4) > 0).then(|| Tree::random(rng, names, 2));
                requirements[seat % 2] = tree.map(|tree| {
                    (quorum.require(tree.policy()).unwrap(), Expected(tree, Default::default()))
                });
            }
            choice if choice < calm / 3 && seats.iter().any(Option::is_none) => {
                let name = name(rng, names);
                for older in seats.iter_mut().flatten() {
                    older.is_replaced |= older.name.eq_ignore_ascii_case(&name);
                }
                let handle = quorum.connect(&name).unwrap();
                let free = seats.iter_mut().find(|seat| seat.is_none()).unwrap();
                *free = Some(Seat { handle, name, ack: Ack::default(), is_replaced: false });
            }
            _ => {
                let Some(standby) = &mut seats[seat] else { continue };
                let [write, flush, apply] = Mode::ALL
                    .map(|_| if rng.u8(..12) == 0 { 0 } else { step + rng.u64(..30) }.into());
                standby.ack = Ack { write, flush, apply };
                assert!(standby.handle.ack(standby.ack).is_ok() || standby.is_replaced);
                seats[seat].take_if(|standby| standby.is_replaced && rng.bool());
            }
        }

        let votes = seats.iter().flatten().filter(|s| !s.is_replaced && s.ack.flush > Lsn::ZERO);
        let voters: Vec<_> = votes.map(|seat| (seat.name.as_str(), seat.ack)).collect();
        let released = Mode::ALL.map(|mode| quorum.released(mode));
        assert_eq!(released, own.update(&voters), "seed {seed}, step {step}: {quorum:#?}");
        for (requirement, expected) in requirements.iter_mut().flatten() {
            let released = Mode::ALL.map(|mode| requirement.released(mode));
            assert_eq!(released, expected.update(&voters), "seed {seed}, step {step}");
        }
        if step % 16 == 0 {
            check_status(&quorum, &own.0, &voters);
        }
    }
    quorum.counters().releases
}

fn check_status(quorum: &Quorum, tree: &Tree, voters: &[Voter<'_>]) {
    let status = quorum.status();
    for standby in status.standbys.iter().filter(|standby| !standby.replaced) {
        let (states, priorities): (Vec<_>, Vec<_>) =
            tree.parts(voters, &standby.name).into_iter().unzip();
        let strongest = [SyncState::Sync, SyncState::Quorum, SyncState::Potential]
            .into_iter()
            .find(|state| states.contains(state));
        assert_eq!(standby.state, strongest.unwrap_or(SyncState::Async), "{quorum:#?}");
        assert_eq!(standby.priority, priorities.into_iter().min().unwrap_or(0), "{quorum:#?}");
        assert!(standby.priority == 0 || standby.priority == status.policy.priority(&standby.name));
    }
    let released = status.released.flush.get();
    assert!(status.short_operands(released, Mode::Flush).is_empty());
    assert!(!status.short_operands(released + 1, Mode::Flush).is_empty(), "{quorum:#?}");
}

#[test]
fn changing_quorums_and_requirements_agree_with_the_definitions() {
    let releases: u64 = (0..200).map(|seed| run(seed, 5, 200, 25)).sum();
    assert!(releases > 5000, "the histories hardly released anything: {releases}");
}

/// Between changes, a large quorum skips the counts that cannot release anything.
#[test]
fn steady_quorums_and_requirements_agree_with_the_definitions() {
    let releases: u64 = (0..12).map(|seed| run(seed, 14, 1500, 200)).sum();
    assert!(releases > 3000, "the histories hardly released anything: {releases}");
}

#[test]
fn the_largest_expression_counts_the_most_standbys() {
    const MAX_DEPTH: usize = 32;
    const MAX_LISTS: usize = 1024;

    // Each level of parentheses holds three levels of operands, and the innermost holds the rest.
    let levels = MAX_DEPTH - 2;
    let open = "1 OF (ANY 2 (x) OR ANY 1 (0) AND ".repeat(levels);
    let rest = vec!["ANY 1 (0)"; MAX_LISTS - 2 * levels - 1].join(", ");
    let count = MAX_LISTS - 2 * levels;
    let text = format!("{open}{count} OF (ANY 1024 (*), {rest}){}", ")".repeat(levels));

    // Each change of members costs as much as the policy is long, so it comes last and goes first.
    let quorum = Quorum::new(Policy::none());
    let connect = |i: usize| quorum.connect(i.to_string()).unwrap();
    let mut standbys: Vec<_> = (0..Quorum::MAX_STANDBYS).map(connect).collect();
    standbys[1..].iter_mut().for_each(|standby| standby.ack(Ack::flushed(20)).unwrap());
    quorum.set_policy(text.parse().unwrap());
    assert_eq!(quorum.released(Mode::Flush), Lsn::ZERO);
    standbys[0].ack(Ack::flushed(30)).unwrap();
    assert_eq!(quorum.released(Mode::Flush).get(), 20);
    quorum.set_policy(Policy::none());
}
