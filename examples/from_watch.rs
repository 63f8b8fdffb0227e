//! Moving from `tokio::sync::watch` to a watermark.
//!
//! | with `watch` | with a watermark |
//! |---|---|
//! | `watch::channel(0)` | `commitwait::watermark(0)` |
//! | `sender.send_if_modified(..)`, keeping the maximum | `publisher.advance(n)` |
//! | `receiver.clone().wait_for(\|&at\| at >= n)` | `mark.wait(n)` |
//! | `*receiver.borrow()` | `mark.get()` |
//! | `WatchStream::new(receiver)` | `mark.positions()` |
//! | dropping the sender | dropping the publisher, or `publisher.close(cause)` |
//!
//! The difference is who wakes: everyone for each value, or only those whom it covers.

use std::future::poll_fn;
use std::pin::pin;

use tokio::sync::watch;
use tokio::task::{JoinSet, yield_now};

const WAITERS: u64 = 200;

/// Starts a task for each position, publishes them one by one, and counts the tasks' polls.
async fn polls<F>(wait: impl Fn(u64) -> F, publish: impl Fn(u64)) -> u64
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut tasks: JoinSet<_> = (1..=WAITERS).map(wait).map(count_polls).collect();
    let mut total = 0;
    for position in 1..=WAITERS {
        yield_now().await;
        publish(position);
        total += tasks.join_next().await.unwrap().unwrap();
    }
    total
}

async fn count_polls(future: impl Future<Output = ()>) -> u64 {
    let (mut future, mut polls) = (pin!(future), 0);
    poll_fn(|cx| {
        polls += 1;
        future.as_mut().poll(cx)
    })
    .await;
    polls
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (sender, receiver) = watch::channel(0);
    let wait = |position| {
        let mut receiver = receiver.clone();
        async move { _ = receiver.wait_for(|&at| at >= position).await.unwrap() }
    };
    let before = polls(wait, |position| _ = sender.send_replace(position)).await;

    let (publisher, mark) = commitwait::watermark(0);
    let wait = |position| {
        let wait = mark.wait_owned(position);
        async move { _ = wait.await.unwrap() }
    };
    let after = polls(wait, |position| _ = publisher.advance(position)).await;

    println!("{WAITERS} waits took {before} polls with watch, and {after} with a watermark");
    assert!(after <= 2 * WAITERS && after < before);
}

#[test]
fn only_the_covered_task_is_polled() {
    main();
}
