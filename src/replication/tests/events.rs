//! Records the events of each test's thread.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::sync::Once;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

thread_local! {
    static EVENTS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Starts to record the warnings and errors of this thread.
pub(super) fn record() {
    // A subscriber for one thread would miss a call site that another thread reached first.
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
    EVENTS.set(Some(Vec::new()));
}

/// The recorded events that contain `text`, each as `field=value` pairs.
pub(super) fn matching(text: &str) -> Vec<String> {
    EVENTS.with_borrow(|all| all.iter().flatten().filter(|e| e.contains(text)).cloned().collect())
}

/// The one recorded event that contains `text`.
#[track_caller]
pub(super) fn only(text: &str) -> String {
    let mut events = matching(text);
    assert_eq!(events.len(), 1, "{text:?} in {:#?}", matching(""));
    events.remove(0)
}

struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            write!(text, "{field}={value:?} ").unwrap();
        });
        _ = EVENTS.try_with(|all| all.borrow_mut().as_mut().map(|all| all.push(text)));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
