//! Stops a thread at a chosen atomic access, to show what can and cannot go on without it, and
//! counts those accesses, as a measure of work that needs no clock.

#![cfg_attr(commitwait_loom, allow(dead_code))]

use std::cell::Cell;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

struct Trap {
    accesses_left: usize,
    frozen: Sender<()>,
    thaw: Receiver<()>,
}

thread_local! {
    static TRAP: Cell<Option<Trap>> = const { Cell::new(None) };
    static ACCESSES: Cell<usize> = const { Cell::new(0) };
}

/// Counts an atomic access, and first freezes the thread if this is the chosen one.
pub(super) fn point() {
    ACCESSES.set(ACCESSES.get() + 1);
    let Some(mut trap) = TRAP.try_with(Cell::take).ok().flatten() else {
        return;
    };
    if trap.accesses_left == 0 {
        trap.frozen.send(()).unwrap();
        // The `recv` returns when the sender is dropped, which a failing test does too.
        let _ = trap.thaw.recv();
    } else {
        trap.accesses_left -= 1;
        TRAP.set(Some(trap));
    }
}

/// Runs `victim` on another thread, and `meanwhile` while that is frozen before its atomic access
/// number `access`. Returns false, without running `meanwhile`, if the victim made fewer accesses.
pub(crate) fn at(access: usize, victim: impl FnOnce() + Send, meanwhile: impl FnOnce()) -> bool {
    thread::scope(|scope| {
        let (frozen, is_frozen) = mpsc::channel();
        let (_thaw_on_drop, thaw) = mpsc::channel();
        scope.spawn(move || {
            TRAP.set(Some(Trap { accesses_left: access, frozen, thaw }));
            victim();
            TRAP.take();
        });
        is_frozen.recv().map(|()| meanwhile()).is_ok()
    })
}

/// Returns how many atomic accesses `work` makes on this thread.
pub(crate) fn count_accesses(work: impl FnOnce()) -> usize {
    let before = ACCESSES.get();
    work();
    ACCESSES.get() - before
}
