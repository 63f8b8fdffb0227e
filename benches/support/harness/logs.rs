//! Compares ways to commit, each driven in its best way, with each other and with the disk's limit.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::clients::{RECORD, Timings, threads};
use super::{Base, Samples, Table, chosen_part, interleave_figures, sample_time, trial};

/// Runs some clients for some time.
pub(crate) type Sampler<'a> = Box<dyn Fn(usize, Duration) -> Timings + 'a>;

pub(crate) struct Contender<'a> {
    name: String,
    /// The ways to drive it, by name. A trial picks the fastest for each number of clients.
    ways: Vec<(String, Sampler<'a>)>,
}

impl<'a> Contender<'a> {
    pub(crate) fn new(name: &str, sampler: Sampler<'a>) -> Self {
        Self::best_of(name, [("", sampler)])
    }

    pub(crate) fn best_of(
        name: &str,
        ways: impl IntoIterator<Item = (impl ToString, Sampler<'a>)>,
    ) -> Self {
        let ways = ways.into_iter().map(|(way, sampler)| (way.to_string(), sampler)).collect();
        Self { name: name.to_owned(), ways }
    }

    fn best_way(&self, clients: usize) -> &Sampler<'a> {
        if let [(_, only)] = &self.ways[..] {
            return only;
        }
        let rates = trial(&self.ways, |(_, way)| sample(way, clients, 50).rate);
        let ways: Vec<_> = self.ways.iter().zip(rates.iter().map(Samples::median)).collect();
        let listed: Vec<_> =
            ways.iter().map(|((way, _), rate)| format!("{way} {rate:.0}")).collect();
        eprintln!("{}, {clients} at once: {}", self.name, listed.join("; "));
        &ways.iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0.1
    }
}

/// Measures the rate, CPU time and p99 of each contender, and the lead of the first of `ours` over
/// each of `rivals`. Each log stays open from its first sample to its last.
pub(crate) fn compare(name: &str, clients: &[usize], ours: &[Contender], rivals: &[Contender]) {
    let bare = [Contender::new("a bare loop", bare_loop())];
    let contenders: Vec<_> = bare.iter().chain(ours).chain(rivals).collect();
    let heading = |clients| format!("{clients} client{}", if clients == 1 { "" } else { "s" });
    let chosen = clients.iter().copied().filter(|&clients| chosen_part(name, &heading(clients)));
    let measure = |clients| {
        let ways: Vec<_> = contenders.iter().map(|it| it.best_way(clients)).collect();
        (heading(clients), interleave_figures(9, &ways, |way| sample(way, clients, 150).figures()))
    };
    let (headings, columns): (Vec<_>, Vec<_>) = chosen.map(measure).unzip();
    if columns.is_empty() {
        return;
    }

    for (figure, (suffix, title)) in Timings::TABLES.into_iter().enumerate() {
        // Only the rates have the bare loop, and are given as shares of its rate.
        let (base, first) = if figure == 0 { (Base::FirstRow, 0) } else { (Base::None, 1) };
        let mut table = Table::new(&format!("{name}{suffix}"), title, base, &headings);
        for (row, contender) in contenders.iter().enumerate().skip(first) {
            table.push(&contender.name, columns.iter().map(|column| column[row][figure].clone()));
        }
        table.finish();
    }
    let mut table = Table::new(&format!("{name}-lead"), "our rate over", Base::None, &headings);
    for (row, rival) in (1 + ours.len()..).zip(rivals) {
        table.push(&rival.name, columns.iter().map(|column| column[1][0].over(&column[row][0])));
    }
    table.finish();
}

fn sample(way: &Sampler, clients: usize, millis: u64) -> Timings {
    // A log that grows its files would otherwise have to sync what other contenders left unsynced.
    assert!(Command::new("sync").status().unwrap().success());
    way(clients, sample_time(millis))
}

/// Uses no log and no clients. One thread writes a record for each client with one call, over a file
/// that has been written before, and syncs it.
pub(crate) fn bare_loop() -> Sampler<'static> {
    const FILE_BYTES: usize = 16 << 20;
    let dir = tempfile::tempdir().unwrap();
    let mut file = File::create(dir.path().join("bare")).unwrap();
    (0..FILE_BYTES / 4096).for_each(|_| file.write_all(&[0; 4096]).unwrap());
    file.sync_all().unwrap();
    let end = AtomicUsize::new(0);
    Box::new(move |clients, time| {
        let (_dir, batch) = (&dir, RECORD.repeat(clients));
        let timings = threads(1, time, |_| {
            let offset = end.fetch_add(batch.len(), Relaxed) % (FILE_BYTES - batch.len());
            file.write_all_at(&batch, offset as u64).unwrap();
            file.sync_data().unwrap();
        });
        Timings { rate: timings.rate * clients as f64, ..timings }
    })
}
