//! The watermarks of a node, and each way in which a proposal ends.
//!
//! The logs are in memory and the clock is paused, so time moves only while every task waits, and
//! no lease runs out on a slow machine.

use std::time::Duration;

use commitwait::openraft_0_10::{Commits, Proposal, ProposalError};
use openraft::Config;

use crate::cluster::{Cluster, Counter, Types};
use crate::memory;

const ELECTION_TIMEOUT_MAX: Duration = Duration::from_millis(300);

struct Fixture {
    cluster: Cluster,
    commits: Vec<Commits<Types, Counter>>,
}

impl Fixture {
    async fn start(size: usize) -> Self {
        let stores = (0..size).map(|_| memory::Store::default()).collect();
        let election_timeout_max = ELECTION_TIMEOUT_MAX.as_millis() as u64;
        let config = Config { election_timeout_max, ..Config::default() };
        let cluster = Cluster::start(stores, config).await;
        let commits = cluster.nodes.iter().map(Commits::new).collect();
        Self { cluster, commits }
    }

    async fn propose(&self, node: usize, data: &str) -> Proposal<Types> {
        self.commits[node].propose(data.to_owned()).await.unwrap()
    }

    /// Cuts node 0 off, and has it append an entry that no other node gets. Returns its index too.
    async fn strand(&self) -> (Proposal<Types>, u64) {
        let index = self.propose(0, "").await.committed().await.unwrap().index;
        for node in &self.cluster.nodes {
            node.wait(None).log_index_at_least(Some(index), "the last entry").await.unwrap();
        }
        self.cluster.connected.write().unwrap().remove(&0);
        let proposal = self.propose(0, "stranded").await;
        let leader = self.cluster.nodes[0].wait(None);
        leader.log_index_at_least(Some(index + 1), "the stranded entry").await.unwrap();
        (proposal, index + 1)
    }

    fn reconnect(&self) {
        self.cluster.connected.write().unwrap().insert(0, self.cluster.nodes[0].clone());
    }
}

#[track_caller]
fn reason<T: std::fmt::Debug>(result: Result<T, ProposalError<Types>>) -> String {
    match result {
        Err(ProposalError::Unknown { reason, .. }) => reason,
        other => panic!("expected an unknown outcome, not {other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn proposals_commit_in_order_and_every_node_publishes_their_indexes() {
    let fixture = Fixture::start(3).await;
    let (mut first, second) = (fixture.propose(0, "ab").await, fixture.propose(0, "cde").await);
    let second = second.applied().await.unwrap();
    let log_id = first.committed().await.unwrap();
    assert_eq!((log_id.index + 1, second.data), (second.log_id.index, 5));
    assert_eq!(first.committed().await.unwrap(), log_id);
    assert_eq!(first.applied().await.unwrap().data, 2);

    for commits in &fixture.commits {
        let index = second.log_id.index;
        assert_eq!(commits.applied().wait(index).await.unwrap().get(), index);
        assert_eq!(commits.committed().get().get(), index);
    }
    fixture.cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_refuses_a_proposal_and_names_the_leader() {
    let fixture = Fixture::start(3).await;
    fixture.commits[1].applied().wait(1).await.unwrap();
    match fixture.commits[1].propose(String::new()).await {
        Err(ProposalError::NotLeader(to)) => assert_eq!(to.leader_id, Some(0)),
        other => panic!("{other:?}"),
    }
    fixture.cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_proposal_ends_with_its_term_and_what_was_committed_still_succeeds() {
    let fixture = Fixture::start(3).await;
    // These are more than one poll of a task has budget for.
    let mut earlier = Vec::new();
    for _ in 0..300 {
        earlier.push(fixture.propose(0, "x").await);
    }
    let (mut stranded, _) = fixture.strand().await;
    let also_stranded = fixture.propose(0, "x").await;

    // The entry stays in the log, so openraft itself does not answer for it.
    let vote = openraft::Vote::new_committed(9, 1);
    let heartbeat = openraft::raft::AppendEntriesRequest {
        vote,
        prev_log_id: None,
        entries: Vec::new(),
        leader_commit: None,
    };
    fixture.cluster.nodes[0].append_entries(heartbeat).await.unwrap().unwrap();
    assert_eq!(reason(stranded.committed().await), "this node's leadership of term 1 has ended");
    assert_eq!(reason(also_stranded.applied().await), "this node's leadership of term 1 has ended");
    for proposal in &mut earlier[..200] {
        proposal.committed().await.unwrap();
    }
    for proposal in earlier {
        proposal.applied().await.unwrap();
    }
    fixture.cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn another_entry_that_commits_at_its_index_does_not_commit_a_proposal() {
    let fixture = Fixture::start(3).await;
    let (stranded, index) = fixture.strand().await;
    let rival = &fixture.cluster.nodes[1];
    tokio::time::advance(2 * ELECTION_TIMEOUT_MAX).await;
    rival.trigger().elect(false).await.unwrap();
    fixture.commits[1].committed().wait(index).await.unwrap();

    fixture.reconnect();
    fixture.commits[0].committed().wait(index).await.unwrap();
    reason(stranded.applied().await);
    fixture.cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_ends_its_proposals_and_refuses_more_until_it_is_back() {
    let fixture = Fixture::start(3).await;
    let began = tokio::time::Instant::now();
    let (mut stranded, index) = fixture.strand().await;
    let ended = stranded.committed().await;
    assert_eq!(reason(ended), "the leader of term 1 has lost its quorum");
    assert!((2 * ELECTION_TIMEOUT_MAX..3 * ELECTION_TIMEOUT_MAX).contains(&began.elapsed()));
    let refused = fixture.propose(0, "refused").await.committed().await;
    assert!(matches!(refused, Err(ProposalError::NotLeader(_))), "{refused:?}");

    // The outcome was indeed unknown: nobody else was elected, so the entry commits after all.
    fixture.reconnect();
    fixture.commits[0].applied().wait(index).await.unwrap();
    let response = loop {
        match fixture.propose(0, "").await.applied().await {
            Err(ProposalError::NotLeader(_)) => {
                tokio::time::advance(Duration::from_millis(1)).await
            }
            result => break result.unwrap(),
        }
    };
    assert_eq!(response.data, "stranded".len() as u64);
    fixture.cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_second_loss_of_the_quorum_is_noticed_though_no_report_between_the_two_was_seen() {
    let mut fixture = Fixture::start(3).await;
    // The task that follows the metrics runs only when this test runs its runtime.
    let starved = tokio::runtime::Builder::new_current_thread().build().unwrap();
    fixture.commits[0] = {
        let _entered = starved.enter();
        Commits::new(&fixture.cluster.nodes[0])
    };
    let run_starved = || starved.block_on(tokio::task::yield_now());

    for _ in 0..2 {
        let (mut stranded, index) = fixture.strand().await;
        tokio::time::sleep(3 * ELECTION_TIMEOUT_MAX).await;
        std::thread::scope(|scope| scope.spawn(run_starved).join().unwrap());
        let ended = tokio::time::timeout(ELECTION_TIMEOUT_MAX, stranded.committed()).await;
        assert_eq!(reason(ended.unwrap()), "the leader of term 1 has lost its quorum");

        fixture.reconnect();
        fixture.commits[1].applied().wait(index).await.unwrap();
        tokio::time::sleep(ELECTION_TIMEOUT_MAX).await;
    }
    fixture.cluster.stop().await;
    starved.shutdown_background();
}

#[tokio::test(start_paused = true)]
async fn the_only_voter_is_never_cut_off() {
    let fixture = Fixture::start(1).await;
    for total in 1..4 {
        let proposal = fixture.propose(0, "x").await;
        tokio::time::advance(10 * ELECTION_TIMEOUT_MAX).await;
        assert_eq!(proposal.applied().await.unwrap().data, total);
    }
    fixture.cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn stopping_a_node_ends_every_wait() {
    let fixture = Fixture::start(3).await;
    let (stranded, index) = fixture.strand().await;
    fixture.cluster.stop().await;

    assert!(reason(stranded.applied().await).starts_with("the Raft node has stopped"));
    let commits = &fixture.commits[0];
    for watermark in [commits.committed(), commits.applied()] {
        watermark.wait(index).await.unwrap_err();
    }
    assert!(matches!(commits.propose(String::new()).await, Err(ProposalError::NotLeader(_))));
}
