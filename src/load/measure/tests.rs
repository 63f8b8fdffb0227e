//! Tests of whole runs in paused time, where every figure is known beforehand.

use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::{Instant, sleep, sleep_until};

use super::*;
use crate::load::{Load, Report};

const STALL_TIMEOUT: Duration = Duration::from_secs(10);

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A fake server that takes `service` for each commit, but completes none during the `pause`.
struct Server {
    service: Duration,
    pause: std::ops::Range<Instant>,
}

impl Server {
    fn new(service: u64, [from, until]: [u64; 2]) -> Arc<Server> {
        let now = Instant::now();
        Arc::new(Server { service: ms(service), pause: now + ms(from)..now + ms(until) })
    }
}

impl Target for Server {
    type Error = String;

    async fn commit(&self, _: usize) -> Result<(), String> {
        sleep(self.service).await;
        if self.pause.contains(&Instant::now()) {
            sleep_until(self.pause.end).await;
        }
        Ok(())
    }
}

fn load(clients: usize, rate: Option<u64>) -> Load {
    let timer: Timer = |ticker| {
        tokio::spawn(async move {
            while let Some(pause) = ticker.tick() {
                sleep(pause).await;
            }
        });
        Ok(())
    };
    let mut load = Load::new().clients(clients).duration(ms(10_000)).stall_timeout(STALL_TIMEOUT);
    load.settings = Settings { rate, timer, ..load.settings };
    load
}

async fn run(
    target: &Arc<impl Target>,
    load: &Load,
    stop: impl Future<Output = EarlyEnd>,
) -> Result<Measured, EarlyEnd> {
    super::run(target, &load.settings, Phase::Measure, &drop, stop).await
}

async fn interrupt_at(time: u64) -> EarlyEnd {
    sleep(ms(time)).await;
    EarlyEnd::Interrupted
}

#[track_caller]
fn assert_ms(histogram: &hdrhistogram::Histogram<u64>, quantile: f64, expected: f64) {
    let found = histogram.value_at_quantile(quantile) as f64 / 1e6;
    assert!((found - expected).abs() <= 0.01 * expected, "{found} ms, not {expected} ms");
}

fn is_kept(measured: Measured, rate: u64) -> bool {
    Report::new(load(1, Some(rate)).settings, measured).is_rate_kept().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rate_within_reach_is_kept_exactly() {
    let measured = run(&Server::new(25, [0, 0]), &load(3, Some(100)), pending()).await.unwrap();
    assert_eq!((measured.commits, measured.unstarted, measured.queued), (1000, 0, 0));
    assert_ms(&measured.latency_ns, 1.0, 25.0);
    assert_ms(&measured.lag_ns, 1.0, 0.0);
    assert!(is_kept(measured, 100));
}

#[tokio::test(start_paused = true)]
async fn a_pause_counts_against_every_commit_that_was_due_in_it() {
    let server = Server::new(1, [4000, 6000]);
    let measured = run(&server, &load(1, Some(100)), pending()).await.unwrap();
    // The nth commit after 4 s is done at 6 s + n ms, so it takes 2000 - 9n ms, until n is 222.
    assert_eq!((measured.commits, measured.queued), (1000, 222));
    for (quantile, latency) in [(0.5, 1.0), (0.9, 1100.0), (0.99, 1910.0), (1.0, 2000.0)] {
        assert_ms(&measured.latency_ns, quantile, latency);
    }
    assert_ms(&measured.service_ns, 0.99, 1.0);

    let rates = measured.timeline.rates(measured.elapsed);
    let rates = [39, 40, 59, 61, 63].map(|slot| rates[slot].1.round());
    assert_eq!(rates, [100.0, 0.0, 0.0, 1000.0, 100.0]);
}

#[tokio::test(start_paused = true)]
async fn without_a_rate_the_same_pause_is_one_sample() {
    let measured = run(&Server::new(1, [4000, 6000]), &load(1, None), pending()).await.unwrap();
    assert_eq!((measured.commits, measured.elapsed), (8000, ms(10_000)));
    assert_ms(&measured.latency_ns, 0.999, 1.0);
    assert_ms(&measured.latency_ns, 1.0, 2001.0);
    let rates = measured.timeline.rates(measured.elapsed);
    let rates = [39, 40, 59, 60].map(|slot| rates[slot].1.round());
    assert_eq!(rates, [1000.0, 0.0, 0.0, 1000.0]);
}

#[tokio::test(start_paused = true)]
async fn commits_that_never_start_are_counted_with_their_age() {
    let measured = run(&Server::new(100, [0, 0]), &load(1, Some(100)), pending()).await.unwrap();
    assert_eq!((measured.commits, measured.unstarted), (110, 890));
    assert_eq!((measured.latency_ns.len(), measured.elapsed), (1000, ms(11_000)));
    // Latencies are 100 + 90n ms for those that completed, and 1010 to 9900 ms for the rest.
    assert_ms(&measured.latency_ns, 0.5, 5410.0);
    assert!(!is_kept(measured, 100));
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_not_kept_by_running_over() {
    let measured = run(&Server::new(21, [0, 0]), &load(2, Some(100)), pending()).await.unwrap();
    assert_eq!((measured.commits, measured.unstarted), (1000, 0));
    assert!(!is_kept(measured, 100));
}

#[tokio::test(start_paused = true)]
async fn a_low_rate_of_slow_commits_is_kept_only_with_enough_clients() {
    for (clients, expected) in [(1, false), (2, true)] {
        let load = load(clients, Some(2)).duration(ms(1000));
        let measured = run(&Server::new(900, [0, 0]), &load, pending()).await.unwrap();
        assert_eq!((measured.commits, is_kept(measured, 2)), (2, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_not_kept_if_the_backlog_of_a_pause_outlasts_the_run() {
    let measured = run(&Server::new(5, [4000, 7250]), &load(1, Some(100)), pending()).await;
    let measured = measured.unwrap();
    assert_eq!((measured.commits, measured.elapsed), (1000, ms(10_245)));
    assert!(!is_kept(measured, 100));
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_in_a_pause_accounts_for_every_commit_that_was_due() {
    let server = Server::new(1, [2000, 99_000]);
    let measured = run(&server, &load(5, Some(100)), interrupt_at(3000)).await.unwrap();
    assert_eq!((measured.commits, measured.unfinished, measured.unstarted), (200, 5, 95));
    assert_eq!((measured.elapsed, &measured.cut), (ms(3000), &Some(EarlyEnd::Interrupted)));
    assert_ms(&measured.latency_ns, 1.0, 2000.0);
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_sends_idle_clients_home_at_once() {
    let start = Instant::now();
    let measured = run(&Server::new(1, [0, 0]), &load(9, Some(1)), interrupt_at(2500)).await;
    let measured = measured.unwrap();
    assert_eq!((measured.commits, start.elapsed()), (3, ms(2500)));
    assert!(is_kept(measured, 1));
}

struct LosesOneWakeUp(AtomicU64);

impl Target for LosesOneWakeUp {
    type Error = String;

    async fn commit(&self, _: usize) -> Result<(), String> {
        if self.0.fetch_add(1, Relaxed) == 20 {
            pending::<()>().await;
        }
        sleep(ms(10)).await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn one_client_that_is_never_woken_is_a_stall() {
    for rate in [None, Some(100)] {
        let target = Arc::new(LosesOneWakeUp(AtomicU64::new(0)));
        let measured = run(&target, &load(4, rate), pending()).await.unwrap();
        assert_eq!(measured.cut, Some(EarlyEnd::Stalled { waiting: 1, timeout: STALL_TIMEOUT }));
        assert_eq!(measured.unfinished, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_between_two_commits_of_a_low_rate_is_no_stall() {
    let load = load(1, Some(1)).stall_timeout(ms(300));
    let measured = run(&Server::new(1, [0, 0]), &load, pending()).await.unwrap();
    assert_eq!((measured.commits, measured.cut), (10, None));
}

#[tokio::test(start_paused = true)]
async fn commits_that_are_yet_to_be_submitted_are_no_stall() {
    let load = load(1, None).stall_timeout(ms(50));
    let measured = run(&Server::new(7, [0, 0]), &load, pending()).await.unwrap();
    assert_eq!((measured.commits, measured.cut), (1429, None));
}

#[tokio::test(start_paused = true)]
async fn appended_runs_add_up_and_their_timelines_join() {
    let load = load(1, None).duration(ms(5050));
    let mut sum = run(&Server::new(1, [0, 0]), &load, pending()).await.unwrap();
    sum.append(&run(&Server::new(2, [0, 0]), &load, pending()).await.unwrap());
    assert_eq!((sum.commits, sum.latency_ns.len(), sum.elapsed), (7575, 7575, ms(10_100)));
    let rates = sum.timeline.rates(sum.elapsed);
    assert_eq!(rates.len(), 100);
    assert_eq!([49, 51, 99].map(|slot| rates[slot].1.round()), [1000.0, 500.0, 500.0]);
}
