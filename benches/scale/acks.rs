//! Acknowledgements with no log, no network and no waiters.

use std::time::Instant;

use commitwait::{Ack, Mode, Policy, Quorum};

use crate::support::harness::sample_time;

/// Returns the nanoseconds for each acknowledgement. Every standby acknowledges every position, in
/// one of some random orders.
pub(crate) fn sample(policy: Policy) -> f64 {
    let quorum = Quorum::new(policy.clone());
    let mut standbys: Vec<_> = policy.names().map(|name| quorum.connect(name).unwrap()).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let orders: [_; 64] = std::array::from_fn(|_| {
        let mut order: Vec<_> = (0..standbys.len()).collect();
        rng.shuffle(&mut order);
        order
    });

    let (start, mut position) = (Instant::now(), 0);
    while start.elapsed() < sample_time(30) {
        for order in &orders {
            position += 1;
            order.iter().for_each(|&index| standbys[index].ack(Ack::applied(position)).unwrap());
        }
    }
    let elapsed = start.elapsed();
    assert_eq!(quorum.released(Mode::Apply).get(), position);
    elapsed.as_nanos() as f64 / (position * standbys.len() as u64) as f64
}
