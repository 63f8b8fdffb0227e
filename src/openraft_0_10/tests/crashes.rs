//! Every fault, at every storage operation of a history with truncations and purges.

use fastrand::Rng;

use super::*;
use crate::wal::storage::memory::Fault;

/// What the store has been asked, and what it has confirmed.
struct History {
    /// The contents after each change, from the last that was confirmed on. A crash must leave one
    /// of them. No two entries are equal, so that also rules out the return of a truncated one.
    possible: Vec<Contents>,
    /// The appends that await their callbacks, each with the contents that it led to.
    unconfirmed: Vec<(Flushed, Contents)>,
    term: u64,
    truncated: usize,
    rng: Rng,
}

impl History {
    fn new(seed: u64) -> Self {
        let (possible, rng) = (vec![Contents::default()], Rng::with_seed(seed));
        Self { possible, unconfirmed: Vec::new(), term: 1, truncated: 0, rng }
    }

    fn latest(&self) -> &Contents {
        self.possible.last().unwrap()
    }

    fn change(&mut self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.latest().clone();
        change(&mut contents);
        self.possible.push(contents);
    }

    fn confirm_all(&mut self) {
        self.possible.drain(..self.possible.len() - 1);
    }

    fn take_callbacks(&mut self) {
        for (mut flushed, contents) in std::mem::take(&mut self.unconfirmed) {
            match (flushed.try_recv(), self.possible.iter().position(|it| *it == contents)) {
                (Ok(Ok(())), Some(position)) => _ = self.possible.drain(..position),
                (Err(_), _) => self.unconfirmed.push((flushed, contents)),
                (Ok(_), _) => {}
            }
        }
    }

    /// Takes `steps` steps, or stops at the first error.
    fn run(&mut self, driver: &mut Driver, steps: usize) -> io::Result<()> {
        (0..steps).try_for_each(|_| {
            let result = self.step(driver);
            self.take_callbacks();
            result
        })
    }

    fn step(&mut self, driver: &mut Driver) -> io::Result<()> {
        match self.rng.u8(..16) {
            0 => {
                self.term += 1;
                let term = self.term;
                self.change(|contents| contents.vote = Some(Vote::new(term, 1)));
                driver.save_vote(term).map(|()| self.confirm_all())
            }
            1 | 2 => {
                let committed = self.choose_log_id();
                self.change(|contents| contents.committed = committed);
                driver.save_committed(committed)
            }
            3 | 4 => self.truncate(driver),
            5 | 6 => self.purge(driver),
            7 => driver.wal.wait_blocking(driver.wal.end()).map(drop).map_err(io::Error::other),
            8 => {
                while driver.wal.steps().prepare_step() {}
                Ok(())
            }
            _ => self.append(driver),
        }
    }

    /// Returns the log id of any entry, or that of the last purge.
    fn choose_log_id(&mut self) -> Option<LogIdOf<Types>> {
        let count = self.latest().entries.len();
        let (position, contents) = (self.rng.usize(..=count), self.latest());
        contents.entries.get(position).map(|entry| entry.log_id).or(contents.purged)
    }

    fn next_index(&self) -> u64 {
        self.latest().last().map_or(0, |last| last.index + 1)
    }

    fn append(&mut self, driver: &mut Driver) -> io::Result<()> {
        let mut batch = Vec::new();
        for _ in 0..self.rng.usize(1..6) {
            // Some entries are stored in parts.
            let len_max = if self.rng.u8(..12) == 0 { 6000 } else { 900 };
            let entry = entry(self.term, self.next_index(), self.rng.usize(..len_max));
            self.change(|contents| contents.entries.push(entry.clone()));
            batch.push(entry);
        }
        self.unconfirmed.push((driver.append(batch)?, self.latest().clone()));
        Ok(())
    }

    fn truncate(&mut self, driver: &mut Driver) -> io::Result<()> {
        let (kept, before) = (self.choose_log_id(), self.latest().entries.len());
        self.term += 1;
        self.change(|contents| contents.entries.retain(|entry| Some(entry.log_id) <= kept));
        self.truncated += before - self.latest().entries.len();
        driver.call(async |store| store.truncate_after(kept).await).map(|()| self.confirm_all())
    }

    fn purge(&mut self, driver: &mut Driver) -> io::Result<()> {
        // A node that has installed a snapshot purges beyond its last entry.
        let beyond = (self.rng.u8(..5) == 0).then(|| log_id(self.term, self.next_index() + 3));
        let Some(purged) = beyond.or(self.choose_log_id()) else { return Ok(()) };
        self.change(|contents| {
            contents.entries.retain(|entry| entry.log_id > purged);
            contents.purged = Some(purged);
        });
        driver.purge(purged)
    }

    /// Opens the store, and checks what it holds. All of that is confirmed from then on.
    fn recover(&mut self, disk: &Memory) -> Driver {
        let mut driver = Driver::open(disk);
        let found = driver.contents().unwrap();
        assert!(self.possible.contains(&found), "{found:?} is not among {:?}", self.possible);
        (self.possible, self.unconfirmed) = (vec![found], Vec::new());
        self.term += 1;
        driver
    }
}

/// Runs the history of `seed` until it ends or fails. The store is returned so that it stays open.
fn work(disk: &Memory, seed: u64) -> (History, Option<Driver>) {
    let (mut history, mut driver) = (History::new(seed), Driver::open_with(disk, &tiny()).ok());
    if let Some(driver) = &mut driver {
        _ = history.run(driver, 48);
    }
    (history, driver)
}

/// Injects `fault` at each operation in turn, and then ends the process with `crash`.
fn at_every_operation(seed: u64, fault: Fault, crash: fn(&Memory)) {
    let whole = Memory::new(seed);
    let (history, driver) = work(&whole, seed);
    let (ops, mut driver) = (whole.ops(), driver.unwrap());
    assert_eq!(driver.contents().unwrap(), *history.latest());
    let was_trimmed = driver.wal.start().get() > crate::wal::format::FIRST_LSN + 2 * TINY;
    assert!(history.truncated > 0 && was_trimmed, "seed {seed} gives too tame a history");

    for op in 0..=ops {
        println!("seed {seed}, {fault:?} at operation {op} of {ops}");
        let disk = Memory::new(seed << 32 | op);
        disk.inject(op, fault);
        let (mut history, _dies_unclosed) = work(&disk, seed);
        crash(&disk);

        let mut driver = history.recover(&disk);
        history.run(&mut driver, 6).unwrap();
        disk.cut_power();
        history.recover(&disk);
    }
}

#[test]
fn a_power_cut_at_any_operation_loses_nothing_confirmed_and_revives_nothing_truncated() {
    (0..3).for_each(|seed| at_every_operation(seed, Fault::Halt, Memory::cut_power));
}

#[test]
fn nor_does_a_kill_that_a_power_cut_follows() {
    at_every_operation(3, Fault::Halt, Memory::kill);
}

#[test]
fn nor_does_a_failed_operation_or_a_full_disk() {
    at_every_operation(4, Fault::Error, Memory::kill);
    at_every_operation(5, Fault::DiskFull, Memory::cut_power);
}

#[test]
fn a_long_history_survives_a_power_cut_every_few_steps() {
    let (disk, mut history) = (Memory::new(6), History::new(6));
    for _ in 0..300 {
        let (mut driver, steps) = (history.recover(&disk), history.rng.usize(..20));
        history.run(&mut driver, steps).unwrap();
        assert_eq!(driver.contents().unwrap(), *history.latest());
        disk.cut_power();
    }
}
