//! Limits how often one event is shown, and counts the repeats that are left out.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// The target of the event that counts repeats.
pub const TARGET: &str = module_path!();
/// The time to which the two limits below apply.
const PERIOD: Duration = Duration::from_secs(10);
/// How often a message is shown with the same details.
const REPEATS_MAX: u32 = 10;
/// With how many different details a message is shown. A quorum can have this many standbys.
const VARIANTS_MAX: usize = commitwait::Quorum::MAX_STANDBYS;

static MESSAGES: Mutex<BTreeMap<String, Tally>> = Mutex::new(BTreeMap::new());

fn messages() -> MutexGuard<'static, BTreeMap<String, Tally>> {
    MESSAGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The layer that leaves repeats out.
pub struct Limit;

impl<S: Subscriber> Layer<S> for Limit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let (level, target) = (*event.metadata().level(), event.metadata().target());
        // Whoever asks for debug events wants each of them.
        if level > Level::INFO || [TARGET, crate::output::stderr::TARGET].contains(&target) {
            return true;
        }
        let (message, details) = identify(event);
        let mut messages = messages();
        let tally = messages.entry(message).or_default();
        let is_shown = tally.admit(details, Instant::now());
        let is_first_left_out = !is_shown && tally.left_out == 1;
        drop(messages);
        if is_first_left_out {
            // If no thread can be started, the count is still reported at exit.
            let _ = thread::Builder::new().name("repeats".into()).spawn(|| {
                thread::sleep(PERIOD);
                report();
            });
        }
        is_shown
    }
}

/// Says how many repeats of each message were left out since the last report.
pub fn report() {
    let take =
        |(message, tally): (&String, &mut Tally)| (message.clone(), mem::take(&mut tally.left_out));
    let counts: Vec<_> = messages().iter_mut().map(take).collect();
    for (event, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
        tracing::warn!(event, count, "repeats of an event were left out");
    }
}

/// Returns an event's message, and a hash of the details that tell it from a repeat: whom it is
/// about and why it happened, but not a peer's port, a position or a size.
fn identify(event: &Event<'_>) -> (String, u64) {
    let (mut message, mut details) = (String::new(), DefaultHasher::new());
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
        "message" => message = format!("{value:?}"),
        "peer" | "lsn" | "bytes" | "waiting" => {}
        "error" | "reason" => format!("{value:?}").replace(char::is_numeric, "").hash(&mut details),
        _ => format!("{value:?}").hash(&mut details),
    });
    (message, details.finish())
}

/// What has become of the events with one message.
#[derive(Default)]
struct Tally {
    period_end: Option<Instant>,
    /// How often each variant was shown in this period.
    shown: BTreeMap<u64, u32>,
    left_out: u64,
}

impl Tally {
    /// Counts an event, and says whether to show it.
    fn admit(&mut self, details: u64, now: Instant) -> bool {
        if self.period_end.is_none_or(|end| now >= end) {
            self.period_end = Some(now + PERIOD);
            self.shown.clear();
        }
        let is_shown = match self.shown.get(&details) {
            Some(&times) => times < REPEATS_MAX,
            None => self.shown.len() < VARIANTS_MAX,
        };
        if is_shown {
            *self.shown.entry(details).or_default() += 1;
        } else {
            self.left_out += 1;
        }
        is_shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_variants_are_limited_in_each_period() {
        let (mut tally, start) = (Tally::default(), Instant::now());
        assert_eq!((0..100).filter(|_| tally.admit(0, start)).count(), 10);
        assert_eq!((1..2000).filter(|&details| tally.admit(details, start)).count(), 1023);
        assert_eq!(tally.left_out, 90 + 976);
        assert!(!tally.admit(0, start + PERIOD / 2));
        assert!(tally.admit(0, start + PERIOD) && tally.admit(5000, start + PERIOD));
    }
}
