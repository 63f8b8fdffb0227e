//! The model for the leases of shards.

use std::sync::Arc;

use loom::thread::spawn;

use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;
use crate::sync::model::check;
use crate::sync::shard::Leases;

/// Each thread adds to its shard as the counters do, with a load and then a store.
#[test]
fn no_addition_is_lost_when_a_shard_changes_hands() {
    check(|| {
        let shared = Arc::new((Leases::default(), <[AtomicU64; 2]>::default()));
        let add_one = |(leases, counts): &(Leases, [AtomicU64; 2])| {
            let shard = leases.take().unwrap();
            counts[shard].store(counts[shard].load(Relaxed) + 1, Relaxed);
            leases.give_back(shard);
        };
        let other = Arc::clone(&shared);
        let other = spawn(move || add_one(&other));
        add_one(&shared);
        other.join().unwrap();
        assert_eq!(shared.1.iter().map(|count| count.load(Relaxed)).sum::<u64>(), 2);
    });
}
