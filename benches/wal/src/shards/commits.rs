//! The rate and latency of 1,000 shards with a committer each.

use std::time::Duration;

use commitwait::Watermark;
use commitwait::wal::{Options, Shard, Shards, Unit};
use tokio::runtime::Runtime;

use super::raft_engine::{Groups, Writer};
use crate::harness::clients::{Log, RECORD, Timings, runtime, tasks_on};
use crate::harness::local::Local;
use crate::harness::{Base, Table, interleave_figures, logs, sample_time};

pub const SHARDS: u64 = 1000;

/// How a shard's committer waits, and what else it does.
#[derive(Clone, Copy)]
enum Way {
    Commit,
    /// It waits on the shard's watermark, which it keeps.
    Watermark,
    /// Each shard trims all but ten records after every 50. As many again hold ten, and never trim.
    Trimming,
}

#[derive(Clone)]
struct Committer(Shards, Shard, Way, Option<Watermark>);

impl Log for Committer {
    async fn commit_record(&self) {
        let Committer(shards, shard, way, watermark) = self;
        if let Some(watermark) = watermark {
            let index = shard.append(&*RECORD).await.unwrap();
            watermark.wait(index).await.unwrap();
            return;
        }
        let index = shard.commit(&*RECORD).await.unwrap();
        if matches!(way, Way::Trimming) && (index + shard.id()).is_multiple_of(50) {
            let through = index.saturating_sub(10);
            shards.append_unit(Unit::new().trim_through(shard.id(), through)).await.unwrap();
        }
    }
}

type Sampler<'a> = Box<dyn Fn(Duration) -> Timings + 'a>;

fn shards(runtime: &Runtime, way: Way) -> Sampler<'_> {
    let dir = tempfile::tempdir().unwrap();
    let shards = Shards::open(&dir).unwrap();
    if let Way::Trimming = way {
        for slow in (SHARDS..2 * SHARDS).map(|id| shards.shard(id)) {
            (0..10).for_each(|_| _ = slow.append_blocking(&*RECORD).unwrap());
        }
    }
    Box::new(move |time| {
        let (_dir, all) = (&dir, (0..SHARDS).map(|id| shards.shard(id)));
        let committers = all.clone().map(|shard| {
            let watermark = matches!(way, Way::Watermark).then(|| shard.flushed());
            Committer(shards.clone(), shard, way, watermark)
        });
        let timings = runtime.block_on(tasks_on(committers, time));
        if !matches!(way, Way::Trimming) {
            let mut unit = Unit::new();
            all.for_each(|shard| _ = unit.trim_through(shard.id(), shard.last_index()));
            shards.commit_unit_blocking(&unit).unwrap();
        }
        shards.compact_blocking().unwrap();
        timings
    })
}

fn one_log(runtime: &Runtime) -> Sampler<'_> {
    let log = Local::open(Options::new());
    Box::new(move |time| runtime.block_on(log.sample(SHARDS as usize, time)))
}

fn raft_engine(runtime: &Runtime, writer: Writer) -> Sampler<'_> {
    let groups = Groups::open();
    Box::new(move |time| runtime.block_on(groups.sample(writer, time)))
}

fn bare_loop() -> Sampler<'static> {
    let sample = logs::bare_loop();
    Box::new(move |time| sample(SHARDS as usize, time))
}

pub fn compare(name: &str) {
    let runtime = runtime();
    let rows = [
        ("Shards", shards(&runtime, Way::Commit)),
        ("Shards, waiting on each watermark", shards(&runtime, Way::Watermark)),
        ("Shards, trimming, beside 1,000 that never do", shards(&runtime, Way::Trimming)),
        ("one Wal", one_log(&runtime)),
        ("raft-engine, one writing task", raft_engine(&runtime, Writer::Task)),
        ("raft-engine, one writing thread", raft_engine(&runtime, Writer::Thread)),
        ("a bare loop", bare_loop()),
    ];
    // The first samples give each log files to use again.
    (0..2).for_each(|_| rows.iter().for_each(|(_, sample)| _ = sample(sample_time(250))));
    let samples = interleave_figures(7, &rows, |(_, sample)| sample(sample_time(250)).figures());
    let columns = Timings::TABLES.map(|(_, title)| title);
    let mut table = Table::new(name, "1,000 committers", Base::FirstRow, columns);
    rows.iter().zip(samples).for_each(|((row, _), cells)| table.push(row, cells));
    table.finish();
}
