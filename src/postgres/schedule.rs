//! How soon one poll follows another, while someone is still waiting.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// After an idle time, polls have no pause until both this count and [`EAGER_TIME`] are used up.
const EAGER_POLLS: u32 = 4;
/// A pause lasts at least one tick of the timer, and usually two. A nearby standby flushes sooner.
const EAGER_TIME: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct PollSchedule {
    interval: Duration,
    /// The number of polls since the monitor was last idle.
    polls: u32,
    /// When the monitor was last idle.
    woken: Instant,
    /// The number of consecutive failures.
    failures: u32,
    last_progress: Instant,
}

/// A pause, which a new wait cuts short to `least`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pause {
    pub(super) least: Duration,
    pub(super) most: Duration,
}

impl PollSchedule {
    pub(super) fn new(interval: Duration, now: Instant) -> PollSchedule {
        PollSchedule { interval, polls: 0, woken: now, failures: 0, last_progress: now }
    }

    pub(super) fn woke(&mut self, now: Instant) {
        (self.polls, self.woken, self.last_progress) = (0, now, now);
    }

    pub(super) fn polled(&mut self, moved: bool, now: Instant) {
        (self.polls, self.failures) = (self.polls.saturating_add(1), 0);
        if moved {
            self.last_progress = now;
        }
    }

    /// Returns how long to hold off before trying again.
    pub(super) fn failed(&mut self) -> Duration {
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        delay.min(LONGEST_RETRY)
    }

    /// Returns the pause before the next poll. Stuck standbys are polled ever less often.
    pub(super) fn pause(&self, now: Instant) -> Option<Pause> {
        let slack = slack(now.duration_since(self.last_progress));
        let pause = Pause { least: self.interval, most: slack.max(self.interval) };
        let is_eager = self.polls < EAGER_POLLS || now.duration_since(self.woken) < EAGER_TIME;
        (!is_eager).then_some(pause)
    }
}

/// Holds back a wait that began at `began`, before it asks again. `asks` counts its calls.
pub(super) async fn pause_to_retry(began: Instant, asks: &mut u32) {
    *asks = asks.saturating_add(1);
    if *asks >= EAGER_POLLS {
        sleep(slack(began.elapsed()).max(Duration::from_millis(1))).await;
    }
}

/// Returns a pause that lengthens a wait which has lasted `waited` by at most a sixteenth.
fn slack(waited: Duration) -> Duration {
    (waited / 16).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn polls_slow_down_while_nothing_moves() {
        let start = Instant::now();
        let mut schedule = PollSchedule::new(MS, start);
        for _ in 0..EAGER_POLLS {
            assert_eq!(schedule.pause(start), None);
            schedule.polled(false, start);
        }
        assert_eq!(schedule.pause(start + EAGER_TIME / 2), None);
        for (after, most) in [(2, 1), (160, 10), (60_000, 100)] {
            assert_eq!(
                schedule.pause(start + MS * after),
                Some(Pause { least: MS, most: MS * most })
            );
        }

        let later = start + MS * 60_000;
        schedule.polled(true, later);
        assert_eq!(schedule.pause(later), Some(Pause { least: MS, most: MS }));
        schedule.woke(later);
        assert_eq!(schedule.pause(later), None);
    }

    #[test]
    fn retries_back_off_to_a_second() {
        let mut schedule = PollSchedule::new(MS, Instant::now());
        let delays: Vec<_> = (0..100).map(|_| schedule.failed().as_millis()).collect();
        assert_eq!((&delays[..3], delays[99]), (&[25, 50, 100][..], 1000));
        schedule.polled(false, Instant::now());
        assert_eq!(schedule.failed(), FIRST_RETRY);
    }
}
