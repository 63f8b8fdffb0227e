//! The command line.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Options {
    quick: bool,
    pub(super) save: Option<PathBuf>,
    filters: Vec<String>,
}

pub(super) static OPTIONS: LazyLock<Options> = LazyLock::new(|| {
    let (mut options, mut args) = (Options::default(), std::env::args().skip(1));
    while let Some(arg) = args.next() {
        match &*arg {
            "--bench" => {} // From cargo.
            "--quick" => options.quick = true,
            "--save" => options.save = Some(args.next().unwrap_or_else(|| usage()).into()),
            _ if arg.starts_with('-') => usage(),
            _ => options.filters.push(arg),
        }
    }
    options
});

fn usage() -> ! {
    eprintln!("a benchmark takes [--quick] [--save DIR] [FILTER...]");
    std::process::exit(2)
}

/// Returns whether the whole of this table is to be measured.
pub(crate) fn chosen(table: &str) -> bool {
    OPTIONS.filters.is_empty() || OPTIONS.filters.iter().any(|filter| table.starts_with(filter))
}

/// Returns whether this row or column of a table is to be measured.
pub(crate) fn chosen_part(table: &str, part: &str) -> bool {
    chosen(table) || OPTIONS.filters.iter().any(|filter| part.contains(filter))
}

pub(crate) fn is_quick() -> bool {
    OPTIONS.quick
}

/// Returns how long to measure for: `millis`, or a tenth of that in a quick run.
pub(crate) fn sample_time(millis: u64) -> Duration {
    Duration::from_millis(millis) / if is_quick() { 10 } else { 1 }
}
