//! Acknowledgements on one thread, with no log and no network.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Instant;

use commitwait::{Ack, Mode, Policy, Quorum};

use super::harness::sample_time;

/// Returns the nanoseconds for each acknowledgement. Every standby acknowledges every position, in
/// one of some random orders. With `has_waiter`, one commit waits for each position.
pub(crate) fn sample(policy: Policy, has_waiter: bool) -> f64 {
    let quorum = Quorum::new(policy.clone());
    let mut standbys: Vec<_> = policy.names().map(|name| quorum.connect(name).unwrap()).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let orders: [_; 64] = std::array::from_fn(|_| {
        let mut order: Vec<_> = (0..standbys.len()).collect();
        rng.shuffle(&mut order);
        order
    });

    let context = &mut Context::from_waker(Waker::noop());
    let (start, mut position) = (Instant::now(), 0);
    while start.elapsed() < sample_time(30) {
        for order in &orders {
            position += 1;
            let mut wait = has_waiter.then(|| quorum.wait(position, Mode::Flush));
            wait.iter_mut().for_each(|wait| assert!(Pin::new(wait).poll(context).is_pending()));
            order.iter().for_each(|&index| standbys[index].ack(Ack::applied(position)).unwrap());
            wait.iter_mut().for_each(|wait| assert!(Pin::new(wait).poll(context).is_ready()));
        }
    }
    let elapsed = start.elapsed();
    assert_eq!(quorum.released(Mode::Apply).get(), position);
    elapsed.as_nanos() as f64 / (position * standbys.len() as u64) as f64
}
