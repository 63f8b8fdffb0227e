//! Runs the rule against simulated clients, and compares it with flushing at once. Times are in
//! microseconds of a simulated clock.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{CommitDelay, Flush, Queue};

const FLUSHES: usize = 4000;

#[derive(Clone, Copy)]
enum Load {
    /// Each client comes back after a time in this range.
    Clients(usize, u64, u64),
    /// Commits arrive with gaps in this range, whatever becomes of the others.
    Rate(u64, u64),
}

#[derive(Default)]
struct Outcome {
    latencies: Vec<u64>,
    /// How long each flush waited.
    waits: Vec<u64>,
    paused_flushes: usize,
    spins: usize,
}

impl Outcome {
    fn median(&mut self) -> f64 {
        self.latencies.sort_unstable();
        self.latencies[self.latencies.len() / 2] as f64
    }

    fn batch(&self) -> f64 {
        self.latencies.len() as f64 / self.waits.len() as f64
    }
}

struct Simulation {
    delay: CommitDelay,
    may_wait: bool,
    flush_time: u64,
    start: Instant,
    now: u64,
    random: Rng,
}

impl Simulation {
    fn new(flush_time: u64, may_wait: bool) -> Self {
        let (delay, start) = (CommitDelay::new(), Instant::now());
        Self { delay, may_wait, flush_time, start, now: 0, random: Rng::with_seed(1) }
    }

    fn run(&mut self, load: Load, flushes: usize) -> Outcome {
        // Each commit that is not yet flushed has the time of its append, and a number.
        let mut commits: BTreeSet<(u64, usize)> = match load {
            Load::Clients(clients, ..) => (0..clients).map(|i| (self.now + i as u64, i)).collect(),
            Load::Rate(least, most) => {
                let mut time = self.now;
                let next = |i| {
                    time += self.random.u64(least..=most);
                    (time, i)
                };
                (0..flushes * (2 + 2 * self.flush_time / (least + most)) as usize * 2)
                    .map(next)
                    .collect()
            }
        };
        let mut outcome = Outcome::default();
        for _ in 0..flushes {
            self.now = self.now.max(commits.first().unwrap().0);
            let (wanted, wanted_at) = (self.observe(&commits), self.now);
            while self.may_wait
                && let Some(deadline) = self.delay.deadline(wanted.time, self.observe(&commits))
            {
                let deadline = (deadline - self.start).as_micros() as u64;
                let next = commits.range((self.now + 1, 0)..).next().map_or(u64::MAX, |it| it.0);
                self.now = next.min(deadline);
                if next > deadline {
                    break;
                }
            }
            let began = self.observe(&commits);
            outcome.waits.push(self.now - wanted_at);
            let batch: Vec<_> = (0..began.appends).filter_map(|_| commits.pop_first()).collect();
            self.now += self.random.u64(self.flush_time * 9 / 10..self.flush_time * 11 / 10);
            self.delay.record(Flush { wanted, began, ended: self.observe(&commits) });
            outcome.paused_flushes += usize::from(self.delay.is_paused());
            outcome.spins += usize::from(self.delay.spins());
            for (appended, client) in batch {
                outcome.latencies.push(self.now - appended);
                if let Load::Clients(_, least, most) = load {
                    commits.insert((self.now + self.random.u64(least..=most), client));
                }
            }
        }
        outcome
    }

    fn observe(&self, commits: &BTreeSet<(u64, usize)>) -> Queue {
        let appends = commits.range(..(self.now + 1, 0)).count() as u64;
        Queue { time: self.start + Duration::from_micros(self.now), appends }
    }
}

/// Returns the outcomes with no delay, and with it.
fn compare(flush_time: u64, load: Load) -> [Outcome; 2] {
    [false, true].map(|may_wait| Simulation::new(flush_time, may_wait).run(load, FLUSHES))
}

#[test]
fn committers_that_come_back_share_one_flush() {
    for (flush_time, clients) in [(200, 2), (200, 4), (200, 32), (5000, 4), (5000, 128)] {
        let [mut at_once, mut delayed] = compare(flush_time, Load::Clients(clients, 10, 40));
        assert!(at_once.batch() < 0.51 * clients as f64);
        assert!(delayed.batch() > 0.99 * clients as f64, "{clients}: {}", delayed.batch());
        assert!(delayed.median() < 0.65 * at_once.median());
    }
}

#[test]
fn committers_that_also_wait_for_a_standby_share_one_flush() {
    let [_, delayed] = compare(200, Load::Clients(8, 300, 330));
    assert!(delayed.batch() > 7.9, "{}", delayed.batch());
}

#[test]
fn where_nobody_comes_back_soon_the_median_is_within_three_percent() {
    for flush_time in [200, 5000] {
        let gaps = [flush_time / 20, flush_time / 3, flush_time, flush_time * 3];
        let even = gaps.map(|gap| Load::Rate(gap, gap));
        let random = gaps.map(|gap| Load::Rate(0, 2 * gap));
        let thinking = [2, 8, 64].map(|clients| Load::Clients(clients, 10, 8 * flush_time));
        for (case, load) in even.into_iter().chain(random).chain(thinking).enumerate() {
            let [mut at_once, mut delayed] = compare(flush_time, load);
            let ratio = delayed.median() / at_once.median();
            assert!(ratio <= 1.03, "flushes of {flush_time}, case {case}: {ratio}");
        }
    }
}

#[test]
fn the_flusher_spins_for_a_lone_client_and_seldom_at_an_even_rate() {
    let spins = |flush_time, load| compare(flush_time, load)[1].spins;
    assert!(spins(200, Load::Clients(1, 10, 90)) > FLUSHES * 99 / 100);
    // The next commit comes during some flushes, just after the spin, or long after it.
    for (flush_time, gap) in [(200, 215), (80, 200), (80, 1000)] {
        assert!(spins(flush_time, Load::Rate(gap, gap)) < FLUSHES / 8, "{flush_time}, {gap}");
    }
}

#[test]
fn a_lone_committer_never_waits() {
    let [_, delayed] = compare(200, Load::Clients(1, 10, 2000));
    assert_eq!((delayed.waits.iter().sum::<u64>(), delayed.paused_flushes), (0, 0));

    // Nor does one that appends a different number of records for each commit.
    let (mut delay, mut time) = (CommitDelay::new(), Instant::now());
    for appends in [9, 1, 5, 5, 2] {
        let wanted = Queue { time, appends };
        assert_eq!(delay.deadline(time, wanted), None);
        time += Duration::from_micros(200);
        delay.record(Flush { wanted, began: wanted, ended: Queue { time, appends: 0 } });
    }
}

#[test]
fn the_last_of_many_waits_once_and_not_at_all_after_a_quiet_time() {
    for (quiet, waits) in [(0, 1), (1000, 0)] {
        let mut simulation = Simulation::new(200, true);
        simulation.run(Load::Clients(8, 10, 40), 100);
        simulation.now += quiet;
        let alone = simulation.run(Load::Clients(1, 10, 40), 100);
        assert_eq!(alone.waits.iter().filter(|&&wait| wait > 0).count(), waits);
    }
}

#[test]
fn gathering_resumes_when_the_load_changes() {
    let mut simulation = Simulation::new(200, true);
    assert!(simulation.run(Load::Rate(50, 50), 100).paused_flushes > 0);
    simulation.run(Load::Clients(8, 10, 40), 400);
    assert!(simulation.run(Load::Clients(8, 10, 40), 100).batch() > 7.9);
}

#[test]
fn a_stalled_flush_does_not_lengthen_the_next_wait() {
    let mut simulation = Simulation::new(200, true);
    simulation.run(Load::Clients(8, 10, 40), 100);
    simulation.flush_time = 1_000_000;
    simulation.run(Load::Clients(8, 10, 40), 1);
    simulation.flush_time = 200;
    let waits = simulation.run(Load::Clients(1, 10, 40), 1).waits;
    assert!((1..1000).contains(&waits[0]), "{waits:?}");
}

#[test]
fn a_stall_among_the_first_flushes_does_not_lengthen_the_waits() {
    for stalled in 0..4 {
        let mut simulation = Simulation::new(200, true);
        for nth in 0..6 {
            simulation.flush_time = if nth == stalled { 1_000_000 } else { 200 };
            // Each time, fewer clients come back than there were.
            let waits = simulation.run(Load::Clients(8 - nth, 10, 40), 1).waits;
            assert!(waits[0] < 2000, "flush {nth} after a stall of flush {stalled}: {waits:?}");
        }
    }
}
