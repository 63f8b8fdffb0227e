//! What all the benchmarks share: their arguments, interleaving, statistics and output.
//!
//! Each takes `[--quick] [--save DIR] [FILTER...]`. A filter chooses the tables whose names start
//! with it, and the rows whose names contain it. `--quick` only shows that the benchmark runs.

#![allow(dead_code, unused_imports, reason = "each benchmark uses a part")]

pub(crate) mod batching;
pub(crate) mod clients;
#[cfg(feature = "wal")]
pub(crate) mod local;
pub(crate) mod logs;
mod machine;
mod options;
mod samples;
mod table;

pub(crate) use machine::postgres_name;
pub(crate) use options::{chosen, chosen_part, is_quick, sample_time};
pub(crate) use samples::{SPREAD_MAX, Samples, interleave, interleave_figures, trial};
pub(crate) use table::{Base, Row, Table, number};

/// Measures the table of the name that it is given.
type Measure = fn(&str);

/// Measures the tables that the command line chooses, each whole or not at all.
pub(crate) fn run_chosen(tables: &[(&str, Measure)]) {
    tables.iter().filter(|(name, _)| chosen(name)).for_each(|(name, measure)| measure(name));
}
