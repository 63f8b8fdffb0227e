//! Checks the rules of take-over with stateright, in every order of events within a small budget.
//!
//! The larger scenarios take a few minutes in a release build, and run with `--ignored`.

mod cluster;

use stateright::{Checker, HasDiscoveries, Model};

use self::cluster::Action::{self, Append, Decide, Promise, Restart, TakeOver};
use self::cluster::{Budget, Rule, Scenario};
use crate::replication::PolicyInForce;
use crate::replication::proto::standing::{Membership, Policies, Standing};
use crate::replication::proto::takeover::{Answer, CHECKS, Reached, Refusal, decide};

/// `b` takes over with the help of `c`, and `a` hears nothing of it.
const B_TAKES_OVER: [Action; 3] = [
    TakeOver { candidate: 1, term: 2, keeps_policy: true },
    Promise { candidate: 1, node: 2 },
    Decide(1),
];

const MAJORITY: &str = "ANY 2 (a, b, c)";

fn scenario(nodes: usize, policy: &str, appends: u8, takeovers: u8) -> Scenario {
    let (policy, budget) =
        (policy.parse().unwrap(), Budget { appends, takeovers, ..Budget::default() });
    Scenario {
        nodes,
        policy,
        proposed: None,
        changes: Vec::new(),
        is_new: false,
        opening: Vec::new(),
        budget,
        without: None,
    }
}

impl Scenario {
    fn restarts(self, restarts: u8) -> Scenario {
        Scenario { budget: Budget { restarts, ..self.budget }, ..self }
    }

    fn one_rebuild(self) -> Scenario {
        Scenario { budget: Budget { rebuilds: 1, ..self.budget }, ..self }
    }

    fn just_created(self) -> Scenario {
        Scenario { is_new: true, ..self }
    }

    fn proposing(self, policy: &str) -> Scenario {
        Scenario { proposed: Some(policy.parse().unwrap()), ..self }
    }

    fn changing(self, policies: &[&str]) -> Scenario {
        Scenario {
            changes: policies.iter().map(|policy| policy.parse().unwrap()).collect(),
            ..self
        }
    }

    fn after(self, opening: &[Action]) -> Scenario {
        Scenario { opening: opening.to_vec(), ..self }
    }

    fn run(self) -> impl Checker<Scenario> {
        self.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join()
    }

    /// Checks that the scenario is safe, and that a take-over can succeed in it.
    fn check(&self) {
        let checker = self.clone().run();
        println!("{} states of {self:?}", checker.unique_state_count());
        checker.assert_properties();
    }

    /// Also checks that the scenario is not safe without any one of `rules`.
    fn needs(self, rules: &[Rule]) {
        self.check();
        for &rule in rules {
            let checker = Scenario { without: Some(rule), ..self.clone() }.run();
            let failure = checker.discovery("safe").map(|path| path.into_actions());
            assert!(failure.is_some(), "nothing goes wrong without {rule:?}");
            println!("without {rule:?}: {failure:?}");
        }
    }
}

#[test]
fn a_deposed_primary_gains_nothing_by_restarting() {
    let opening = [&B_TAKES_OVER[..], &[Restart(0), Restart(0)]].concat();
    scenario(3, MAJORITY, 1, 2).restarts(2).after(&opening).needs(&[Rule::TermComesFirst]);
}

#[test]
fn the_old_primary_commits_nothing_between_a_question_and_the_decision() {
    scenario(3, MAJORITY, 1, 1).needs(&[Rule::PromiseIsDurable, Rule::DecideOnLastAnswers]);
}

#[test]
fn a_majority_is_not_enough_if_the_rest_can_commit() {
    scenario(3, "ANY 1 (a, b, c)", 1, 1).needs(&[Rule::RestCannotCommit]);
}

#[test]
fn two_candidates_do_not_both_win() {
    scenario(3, "ANY 3 (a, b, c)", 1, 2).needs(&[Rule::TakeoversShareANode]);
}

#[test]
fn a_rival_learns_of_a_candidates_own_policy() {
    let opening = [TakeOver { candidate: 1, term: 2, keeps_policy: false }];
    scenario(3, MAJORITY, 1, 2).proposing("").after(&opening).needs(&[Rule::PromiseStoresPolicy]);
}

#[test]
fn inherited_records_are_not_released_while_a_rival_could_remove_them() {
    let opening = [&[Append(0), Append(0)], &B_TAKES_OVER[..]].concat();
    scenario(3, MAJORITY, 2, 3).after(&opening).needs(&[Rule::ReleaseFromTermStart]);
}

#[test]
fn a_rebuilt_node_neither_counts_nor_votes_until_its_primary_is_confirmed() {
    let rules = [Rule::RebuiltDoesNotCount, Rule::RebuiltDoesNotVote];
    scenario(3, MAJORITY, 1, 1).one_rebuild().needs(&rules);
}

#[test]
fn a_promise_that_a_rebuild_has_erased_is_not_relied_on() {
    let four = scenario(4, "ANY 2 (a, b, c, d)", 1, 1);
    four.one_rebuild().after(&B_TAKES_OVER[..2]).needs(&[Rule::AskAgain]);
    scenario(3, "ANY 1 (b)", 1, 1).one_rebuild().needs(&[Rule::CandidateIsListed]);
}

#[test]
fn a_policy_that_is_lowered_and_raised_loses_nothing() {
    scenario(3, MAJORITY, 1, 1).changing(&["ANY 1 (a)", MAJORITY]).needs(&[Rule::ChangeSettles]);
}

#[test]
fn the_standbys_of_a_new_log_come_to_count_one_by_one() {
    scenario(3, MAJORITY, 1, 1).just_created().one_rebuild().check();
}

#[test]
#[ignore = "it takes a few minutes in a release build"]
fn the_rules_hold_when_faults_are_combined() {
    scenario(2, "ANY 2 (a, b)", 2, 3).one_rebuild().proposing("").check();
    scenario(3, MAJORITY, 1, 2).restarts(2).check();
    scenario(3, MAJORITY, 2, 3).check();
    scenario(3, MAJORITY, 1, 2).just_created().one_rebuild().check();
    scenario(3, MAJORITY, 1, 2).one_rebuild().changing(&["ANY 1 (b)"]).check();
    scenario(3, MAJORITY, 1, 2).one_rebuild().proposing("ANY 1 (c)").check();
    scenario(3, MAJORITY, 1, 1).one_rebuild().changing(&["ANY 1 (b)", "ANY 1 (c)"]).check();
    scenario(3, "ANY 1 (b)", 1, 2).one_rebuild().proposing("").check();
    scenario(3, "ANY 1 (b)", 1, 2).changing(&["ANY 1 (c)"]).proposing("ANY 1 (a)").check();
    scenario(4, "ANY 2 (a, b, c, d)", 1, 1).one_rebuild().check();
    scenario(4, "ANY 1 (a, b) AND ANY 1 (c, d)", 1, 2).check();
}

#[test]
fn who_is_enough_to_take_over_from_a() {
    for (policy, promisers, is_enough) in [
        (MAJORITY, "b c", true),
        (MAJORITY, "B A", true),
        (MAJORITY, "b", false),
        ("ANY 2 (a, b)", "b", true),
        ("ANY 2 (a, b)", "a", false),
        ("ANY 1 (b, c)", "b a", false),
        ("ANY 3 (a, b, c, d)", "b c", true),
        ("ANY 3 (a, b, c, d)", "b a", false),
        ("ANY 1 (*)", "b c d", false),
        ("ANY 1 (*)", "b a", true),
        ("", "b c d", false),
        ("", "b a", true),
    ] {
        let old =
            PolicyInForce { term: 1, primary: Some("a".into()), policy: policy.parse().unwrap() };
        let answer = |name: &str| {
            let (led, membership) = (name.eq_ignore_ascii_case("a").into(), Membership::Counts);
            let mut standing =
                Standing { name: Some(name.into()), led, membership, ..Standing::default() };
            standing.follow(&Policies::opening(Vec::new(), old.clone()));
            Answer { standing, reached: Reached::default() }
        };
        let answers: Vec<_> = promisers.split(' ').map(answer).collect();
        let proposal =
            PolicyInForce { term: 2, primary: answers[0].standing.name.clone(), ..old.clone() };
        let expected = (!is_enough).then(|| Refusal::TooFew(old.clone()));
        assert_eq!(decide(&proposal, &answers, &CHECKS).err(), expected, "{policy}: {promisers}");
    }
}

#[test]
fn a_node_that_has_won_a_term_answers_for_the_policies_that_it_inherited() {
    let in_force = |term, policy: &str| PolicyInForce {
        term,
        primary: Some("b".into()),
        policy: policy.parse().unwrap(),
    };
    let mut standing = Standing::default();
    standing.lead(&Policies::opening(vec![in_force(1, "ANY 1 (*)")], in_force(2, "")));
    let answers = [Answer { standing, reached: Reached::default() }];
    assert!(decide(&in_force(3, ""), &answers, &CHECKS).is_ok());
}
