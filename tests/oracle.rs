//! Random histories, checked step by step against a quorum that only counts.

use commitwait::{Ack, AckError, Mode, Policy, Quorum, StandbyHandle};
use fastrand::Rng;

const MODES: [Mode; 3] = [Mode::Write, Mode::Flush, Mode::Apply];

struct Seat {
    handle: StandbyHandle,
    name: String,
    ack: Ack,
    replaced: bool,
}

#[derive(Default)]
struct Naive {
    any: bool,
    count: usize,
    list: Vec<String>,
    seats: Vec<Option<Seat>>,
    released: [u64; 3],
}

impl Naive {
    fn place(&self, name: &str) -> Option<usize> {
        self.list.iter().position(|entry| entry == "*" || entry.eq_ignore_ascii_case(name))
    }

    /// A position is released if enough of the standbys that count have reached it.
    fn release(&mut self) {
        let mut counted: Vec<_> = self.seats.iter().flatten().collect();
        counted.retain(|s| self.place(&s.name).is_some() && !s.replaced && s.ack.flush.get() > 0);
        if !self.any {
            counted.sort_by_key(|seat| self.place(&seat.name));
            counted.truncate(self.count);
        }
        for (released, mode) in self.released.iter_mut().zip(MODES) {
            for lsn in counted.iter().map(|seat| seat.ack.get(mode)) {
                if counted.iter().filter(|seat| seat.ack.get(mode) >= lsn).count() >= self.count {
                    *released = lsn.get().max(*released);
                }
            }
        }
    }
}

fn name(rng: &mut Rng, names: usize) -> String {
    format!("{}{}", if rng.bool() { "s" } else { "S" }, rng.usize(..names))
}

/// One step in `calm` sets a policy, and one disconnects.
fn run(seed: u64, names: usize, steps: u64, calm: u32) -> Quorum {
    let rng = &mut Rng::with_seed(seed);
    let duplicates = rng.bool();
    let quorum = Quorum::builder(Policy::none()).count_duplicate_names(duplicates).build();
    let mut naive = Naive { seats: (0..names + 2).map(|_| None).collect(), ..Naive::default() };
    for step in 0..steps {
        let seat = rng.usize(..naive.seats.len());
        match rng.u32(..calm) {
            0 => {
                (naive.any, naive.count) = (rng.bool(), rng.usize(1..=names / 2 + 1));
                naive.list = (0..rng.usize(1..=names)).map(|_| name(rng, names)).collect();
                naive.list.extend(rng.bool().then(|| "*".to_owned()));
                let make = if naive.any { Policy::any } else { Policy::first };
                quorum.set_policy(make(naive.count, &naive.list).unwrap());
            }
            1 => naive.seats[seat] = None,
            choice if choice < calm / 4 && naive.seats.iter().any(Option::is_none) => {
                let name = name(rng, names);
                for older in naive.seats.iter_mut().flatten() {
                    older.replaced |= !duplicates && older.name.eq_ignore_ascii_case(&name);
                }
                let handle = quorum.connect(&name).unwrap();
                let free = naive.seats.iter_mut().find(|seat| seat.is_none()).unwrap();
                *free = Some(Seat { handle, name, ack: Ack::default(), replaced: false });
            }
            _ => {
                let Some(mut standby) = naive.seats[seat].take() else { continue };
                let [write, flush, apply] =
                    MODES.map(|_| if rng.u8(..8) == 0 { 0 } else { step + rng.u64(..30) }.into());
                standby.ack = Ack { write, flush, apply };
                let refused = standby.replaced && naive.place(&standby.name).is_some();
                let expected = if refused { Err(AckError::Replaced) } else { Ok(()) };
                assert_eq!(standby.handle.ack(standby.ack), expected, "seed {seed}, step {step}");
                naive.seats[seat] = Some(standby);
            }
        }
        naive.release();
        let released = MODES.map(|mode| quorum.released(mode).get());
        assert_eq!(released, naive.released, "seed {seed}, step {step}: {quorum:#?}");
    }
    quorum
}

#[test]
fn small_quorums_agree_with_counting() {
    let releases: u64 = (0..500).map(|seed| run(seed, 4, 200, 20).counters().releases).sum();
    assert!(releases > 5000, "the histories hardly released anything");
}

#[test]
fn large_quorums_agree_with_counting() {
    let releases: u64 = (0..4).map(|seed| run(seed, 60, 2000, 20).counters().releases).sum();
    assert!(releases > 100, "the histories hardly released anything");
}

/// Between changes of membership, a large quorum skips the counts that cannot release anything.
#[test]
fn steady_quorums_agree_with_counting() {
    let releases: u64 = (0..20).map(|seed| run(seed, 16, 2000, 200).counters().releases).sum();
    assert!(releases > 2000, "the histories hardly released anything");
}
