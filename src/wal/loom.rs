//! Loom models of the log's races. Each runs the code that ships.

use loom::sync::Arc;
use loom::thread;

use super::ring::Ring;
use super::write::filled::Filled;
use super::write::space::Space;
use crate::sync::model::check;

/// Runs `a` on another thread, and `b` on this one.
fn race<S: Send + Sync + 'static, A: Send + 'static, B>(
    shared: &Arc<S>,
    a: impl FnOnce(&S) -> A + Send + 'static,
    b: impl FnOnce(&S) -> B,
) -> (A, B) {
    let other = shared.clone();
    let thread = thread::spawn(move || a(&other));
    let b = b(shared);
    (thread.join().unwrap(), b)
}

#[test]
fn a_read_that_meets_reuse_is_a_miss_and_never_a_mixture() {
    check(|| {
        let ring = Arc::new(Ring::new(0, 16).unwrap());
        ring.put(ring.reserve(16).unwrap(), &[1; 16]);
        let reuse = |ring: &Ring| ring.put(ring.reserve(16).unwrap(), &[2; 16]);
        let read = |ring: &Ring| {
            let mut buf = [0; 16];
            ring.read(0, &mut buf).map(|()| buf)
        };
        match race(&ring, reuse, read).1 {
            Ok(bytes) => assert_eq!(bytes, [1; 16]),
            Err(miss) => assert_eq!(miss.oldest, 16),
        }
    });
}

#[test]
fn a_reservation_is_inside_the_sealed_end_or_refused() {
    check(|| {
        let (start, end) =
            race(&Arc::new(Ring::new(0, 16).unwrap()), |ring| ring.reserve(8), Ring::seal);
        assert_eq!(end, start.map_or(0, |start| start + 8));
    });
}

#[test]
fn writers_that_finish_together_leave_no_unit_behind() {
    // The units meet inside a cell, and then at the boundary between two.
    for middle in [256, 512] {
        check(move || {
            let filled = Arc::new(Filled::new(0, 1024).unwrap());
            let ends = race(&filled, move |f| f.finish(0..middle), |f| f.finish(middle..768));
            assert_eq!(ends.0.max(ends.1), Some(768));
            assert!([None, Some(middle), Some(768)].contains(&ends.0.min(ends.1)));
        });
    }
}

#[test]
fn whoever_publishes_a_unit_sees_all_its_bytes() {
    check(|| {
        let shared = Arc::new((Ring::new(0, 8).unwrap(), Filled::new(0, 1024).unwrap()));
        let later = |(ring, filled): &(Ring, Filled)| {
            ring.put(0, &[7; 8]);
            filled.finish(256..768);
        };
        let earlier = |(ring, filled): &(Ring, Filled)| {
            let mut word = [0; 8];
            let end = filled.finish(0..256);
            ring.copy(0, &mut word);
            assert!(end != Some(768) || word == [7; 8]);
        };
        race(&shared, later, earlier);
    });
}

#[test]
fn a_writer_that_is_lapped_in_mid_scan_publishes_nothing_unfilled() {
    check(|| {
        let filled = Arc::new(Filled::new(0, 512).unwrap());
        let lap = |filled: &Filled| {
            // The ring's space is used again only once it has been published.
            let first_lap = filled.finish(256..512);
            first_lap.filter(|&end| end == 512).and_then(|_| filled.finish(512..640)).or(first_lap)
        };
        let (slow, fast) = race(&filled, |filled| filled.finish(0..256), lap);
        assert!(matches!(slow.max(fast), Some(512 | 640)));
        assert!(slow != Some(640) || fast == Some(512));
    });
}

#[test]
fn a_claim_that_is_cancelled_during_a_release_gives_its_room_back() {
    check(|| {
        let space = Arc::new(Space::new(16));
        space.claim(16).keep();
        race(&space, |space| space.release(16), |space| drop(space.claim(8)));
        let (whole_ring, more) = (space.claim(16), space.claim(8));
        assert!(whole_ring.is_admitted() && !more.is_admitted());
    });
}
