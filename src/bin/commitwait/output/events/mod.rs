//! Shows the library's events on stderr.

mod repeats;

use std::io::{self, Write};

use tracing::{Level, Metadata};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::output::stderr;

/// Shows the events from `level` up, or those that `RUST_LOG` asks for.
pub fn show(level: Level) {
    let filter = asked().unwrap_or_else(|| Targets::new().with_target("commitwait", level));
    // Whichever events are shown, so are the counts of those that went missing.
    let filter = filter.with_targets([stderr::TARGET, repeats::TARGET].map(|t| (t, Level::WARN)));
    // The command ends with this error, and adds what to do about it.
    let filter = filter.with_target("commitwait::replication::roles::stopped", LevelFilter::OFF);
    let output = tracing_subscriber::fmt::layer().with_writer(ToQueue).log_internal_errors(false);
    tracing_subscriber::registry().with(output).with(repeats::Limit).with(filter).init();
}

/// Reports the repeats that were left out and are not reported yet.
pub fn finish() {
    repeats::report();
}

/// A filter that makes no sense here is no failure, since it may be meant for another program.
fn asked() -> Option<Targets> {
    let filter = std::env::var_os("RUST_LOG").filter(|filter| !filter.is_empty())?;
    let warn = |error: &_| {
        let advice = "write it as LEVEL or TARGET=LEVEL, such as commitwait=debug";
        stderr::say(format_args!("warning: RUST_LOG is ignored: {error}; {advice}"));
    };
    filter.to_string_lossy().parse().inspect_err(warn).ok()
}

struct ToQueue;

impl MakeWriter<'_> for ToQueue {
    type Writer = EventWriter;

    fn make_writer(&self) -> EventWriter {
        EventWriter(Level::INFO)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> EventWriter {
        EventWriter(*event.level())
    }
}

/// The formatting layer passes each event to one call of `write`.
struct EventWriter(Level);

impl Write for EventWriter {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        stderr::offer_event(self.0, text);
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
