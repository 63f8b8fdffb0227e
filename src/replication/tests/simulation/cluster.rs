//! The machines of one run, and the course that the run takes.

use std::time::Duration;

use tokio::time::sleep;

use super::ledger::Shared;
use super::line::{Line, PrimaryLine, url};
use super::machine::{Machine, Site, new_disk};
use super::mistakes::Mistakes;
use super::network::{Name, Network};
use super::policies::Policies;
use super::storm::Trouble;
use super::world::{note, number, one_in};
use crate::replication::Status;
use crate::sync::lock;

/// Policies name these, and any of them may be the primary.
pub(super) const MEMBERS: [Name; 4] = ["a", "b", "c", "d"];
/// This one follows a member, which is mostly a standby.
pub(super) const CASCADING: Name = "z";
/// Some runs list this address too. What runs there is not meant to be part of the cluster.
pub(super) const SPARE: Name = "x";

pub(super) struct Cluster {
    /// The members, the cascading standby, and then any clone at the spare address.
    pub(super) machines: Vec<Machine>,
    pub(super) policies: Policies,
    pub(super) mistakes: Mistakes,
    pub(super) site: Site,
    /// Whether there has been a calm, so that every node knows of the others.
    pub(super) has_formed: bool,
}

pub(super) async fn run() {
    let troubles = Trouble::choose();
    note("-", "troubles", format_args!("{troubles:?}"));
    let mut cluster = Cluster::new(&troubles);
    cluster.machines[0].start();
    while cluster.leader().is_none() {
        cluster.read_exits();
        sleep(Duration::from_millis(5)).await;
    }
    if troubles.iter().any(|trouble| trouble.is_mistake()) || one_in(4) {
        cluster.calm().await;
    }
    for _ in 0..number(1..=3) {
        cluster.storm(&troubles).await;
        cluster.calm().await;
    }
    cluster.compare_logs();
    let goes_on = match number(0..=5) {
        0 | 1 => cluster.survives_damage().await,
        2 => {
            cluster.make_mistake_at_leisure().await;
            true
        }
        _ => false,
    };
    if goes_on {
        cluster.storm(&troubles).await;
        cluster.calm().await;
        cluster.compare_logs();
    }
}

impl Cluster {
    fn new(troubles: &[Trouble]) -> Cluster {
        let has_spare = troubles.contains(&Trouble::Stranger);
        let fewest = if has_spare { 3 } else { 2 };
        let members = &MEMBERS[..number(2..=4).max(number(fewest..=4)) as usize];
        let policies = Policies { members, are_majorities: has_spare || one_in(3) };
        let addresses = [members, &[CASCADING], &[SPARE][..usize::from(has_spare)]].concat();
        let site = Site {
            network: Network::new(),
            ledger: Shared::default(),
            hosts: url(&addresses),
            // Most runs have no keepalives, so that nothing can hide a wait that would never end.
            peer_timeout: one_in(4).then_some(Duration::from_secs(1)),
            is_cramped: one_in(4),
        };

        let may_be_nameless = !policies.are_majorities && !troubles.contains(&Trouble::Directory);
        let is_nameless = may_be_nameless && one_in(2);
        let policy = policies.invent(members[0], !is_nameless);
        lock(&site.ledger).ask_for(&policy);
        let first = PrimaryLine {
            is_nameless,
            policy: Some(policy),
            is_initial: one_in(2),
            then_follows: !is_nameless && !one_in(3),
            ..PrimaryLine::default()
        };
        let line = |name| match name {
            _ if name == members[0] => Line::Primary(first.clone()),
            CASCADING => Line::standby_of(members[1]),
            _ if one_in(3) => Line::standby_of(members[0]),
            _ => Line::standby(),
        };
        let machine = |&name| Machine::new(name, name, new_disk(), line(name), &site);
        let machines = members.iter().chain([&CASCADING]).map(machine).collect();
        Cluster { machines, policies, mistakes: Mistakes::default(), site, has_formed: false }
    }

    /// Returns the index of any member.
    pub(super) fn any_member(&self) -> usize {
        number(0..=self.policies.members.len() as u64 - 1) as usize
    }

    /// Returns the machine that says it is the primary of the latest term, and its status.
    pub(super) fn leader(&self) -> Option<(usize, Status)> {
        let status = |(index, it): (usize, &Machine)| Some((index, it.primary()?.status()));
        let primaries = self.machines.iter().enumerate().filter_map(status);
        primaries.filter(|(_, status)| status.is_leading()).max_by_key(|(_, status)| status.term)
    }

    /// After a calm, all nodes have one history, with the records that were appended in it.
    fn compare_logs(&self) {
        let mut ledger = lock(&self.site.ledger);
        for machine in &self.machines {
            assert!(ledger.has_every_commit(machine.directory), "{} lacks commits", machine.name);
            let log = machine.process.as_ref().unwrap().log().unwrap();
            let mut reader = log.read_records(crate::Lsn::ZERO).unwrap();
            while let Some(record) = reader.read_blocking().unwrap() {
                ledger.shown(machine.directory, record);
            }
        }
        note("-", "done", "");
    }
}
