//! Waits that end in a callback.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread;

use commitwait::{Lsn, Mode, Policy, Quorum, WaitErrorKind, watermark};

fn send<T>(sender: &Sender<T>) -> impl FnOnce(T) + use<T> {
    let sender = sender.clone();
    move |result| sender.send(result).unwrap()
}

#[test]
fn a_callback_runs_once_when_its_wait_ends() {
    let ((publisher, mark), (sender, results)) = (watermark(5), mpsc::channel());
    let [at_once, _, _] = [5, 10, 20].map(|lsn| mark.wait_callback(lsn, send(&sender)));
    drop((sender, mark));
    assert_eq!(results.try_recv().unwrap().unwrap().get(), 5);
    assert!(!at_once.cancel());

    publisher.advance(9);
    assert_eq!(results.try_recv().unwrap_err(), TryRecvError::Empty);
    publisher.advance(12);
    assert_eq!(results.try_recv().unwrap().unwrap().get(), 12);
    drop(publisher);
    assert_eq!(results.try_recv().unwrap().unwrap_err().kind(), WaitErrorKind::Dropped);
    assert_eq!(results.try_recv().unwrap_err(), TryRecvError::Disconnected);
}

#[test]
fn a_cancelled_callback_is_dropped_and_is_no_longer_a_waiter() {
    let ((_publisher, mark), (sender, results)) = (watermark(0), mpsc::channel());
    let callback = mark.wait_callback(10, send(&sender));
    drop(sender);
    assert_eq!(mark.lowest_awaited(), Some(Lsn::new(10)));
    assert!(callback.cancel());
    assert_eq!((mark.waiting(), results.try_recv().unwrap_err()), (0, TryRecvError::Disconnected));
}

#[test]
fn a_callback_may_call_back_in_and_may_panic() {
    let ((publisher, mark), (sender, results)) = (watermark(0), mpsc::channel());
    let (again, last) = ((publisher.clone(), mark.clone()), send(&sender));
    mark.wait_callback(1, |_| std::panic::resume_unwind(Box::new("a faulty callback")));
    mark.wait_callback(1, move |_| {
        again.1.wait_callback(2, last);
        again.0.advance(2);
    });
    let panic = catch_unwind(AssertUnwindSafe(|| publisher.advance(1))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"a faulty callback"));
    assert_eq!(results.try_recv().unwrap().unwrap().get(), 2);
}

#[test]
fn the_empty_policy_ends_a_quorums_callback_and_not_its_watermarks() {
    let quorum = Quorum::new("a".parse().unwrap());
    let ((sender, receipts), (other, positions)) = (mpsc::channel(), mpsc::channel());
    quorum.wait_callback(10, Mode::Flush, send(&sender));
    quorum.watermark(Mode::Flush).wait_callback(10, send(&other));
    quorum.set_policy(Policy::none());
    assert!(!receipts.try_recv().unwrap().unwrap().is_replicated());
    assert!(positions.try_recv().is_err());
    drop(quorum);
    assert!(positions.try_recv().unwrap().is_err());
}

#[test]
fn each_callback_is_either_called_or_cancelled_while_another_thread_advances() {
    const WAITS: u64 = 20_000;
    let ((publisher, mark), (sender, results)) = (watermark(0), mpsc::channel());
    let advancing = thread::spawn(move || {
        let mark = publisher.watermark();
        while mark.get().get() < WAITS {
            mark.lowest_awaited().map_or_else(thread::yield_now, |lsn| _ = publisher.advance(lsn));
        }
    });
    let mut cancelled = 0;
    for lsn in 1..=WAITS {
        let callback = mark.wait_callback(lsn, send(&sender));
        cancelled += usize::from(lsn % 2 == 1 && callback.cancel());
    }
    drop(sender);
    advancing.join().unwrap();
    assert_eq!(results.iter().map(Result::unwrap).count() + cancelled, WAITS as usize);
}
