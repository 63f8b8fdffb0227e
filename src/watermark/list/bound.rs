//! A lower bound on the armed keys in a page or subtree.
//!
//! | word       | meaning | a waiter | a sweep |
//! |------------|---------|----------|---------|
//! | `u64::MAX` | nothing is armed | lowers it | passes by |
//! | even       | no key is lower | lowers it if need be | enters if it is due |
//! | other odd  | a token: a sweep is inside | replaces it with 0 | always enters |
//!
//! Only a sweep raises a bound, and only by replacing its own token. A waiter that passed before
//! the token went in is armed, so the sweep sees it. One that passes later meets the token and
//! replaces it, and the sweep's result is thrown away. A token is always due, so a sweep that
//! stalls hides nothing from other sweeps.

use crate::sync::AtomicU64;
use crate::sync::Ordering::SeqCst;

const EMPTY: u64 = u64::MAX;

pub(super) struct Bound(AtomicU64);

impl Bound {
    pub(super) fn new() -> Bound {
        Bound(AtomicU64::new(EMPTY))
    }

    /// Lowers the bound, so that any later sweep above `key` looks beneath it.
    #[inline]
    pub(super) fn lower(&self, key: u64) {
        // ORDERING: this is the waiter's step 2 (see `list/mod.rs`), even if it writes nothing.
        let mut word = self.0.load(SeqCst);
        loop {
            let lowered = match word {
                word if is_token(word) => 0,
                word if word > key => key & !1,
                _ => return,
            };
            match self.0.compare_exchange(word, lowered, SeqCst, SeqCst) {
                Ok(_) => return,
                Err(now) => word = now,
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        // ORDERING: this is the sweeper's step 3 (see `list/mod.rs`), for callers that wake nobody.
        self.0.load(SeqCst) == EMPTY
    }

    /// Runs `enter` if a key below `limit` may be beneath this bound. `enter` returns the least key
    /// that it left, or `u64::MAX`. Returns a bound on what is beneath now.
    #[inline]
    pub(super) fn sweep(&self, limit: u64, enter: impl FnOnce() -> u64) -> u64 {
        // ORDERING: this is the sweeper's step 3; see `list/mod.rs`.
        let word = self.0.load(SeqCst);
        if word >= limit && !is_token(word) {
            return word;
        }

        // No two live variables share an address, and a token never outlives its call, so this one
        // is unique without a shared counter.
        let anchor = 0_u32;
        let token = (&raw const anchor).addr() as u64 | 1;
        // ORDERING: the swap comes before the reads in `enter`, so that a waiter which they miss
        // meets the token.
        self.0.swap(token, SeqCst);
        let least = match enter() {
            EMPTY => EMPTY,
            key => key & !1,
        };
        // ORDERING: sweeps and waiters read this value in their own `SeqCst` steps.
        match self.0.compare_exchange(token, least, SeqCst, SeqCst) {
            Ok(_) => least,
            Err(_) => 0,
        }
    }
}

#[inline]
fn is_token(word: u64) -> bool {
    word & 1 == 1 && word != EMPTY
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    fn is_due(bound: &Bound, limit: u64) -> bool {
        let (mut entered, word) = (false, bound.0.load(SeqCst));
        bound.sweep(limit, || {
            entered = true;
            word
        });
        entered
    }

    #[test]
    fn a_sweep_enters_only_above_the_least_key() {
        let bound = Bound::new();
        assert!(bound.is_empty() && !is_due(&bound, u64::MAX));
        [20, 11, 30].into_iter().for_each(|key| bound.lower(key));
        assert!(!bound.is_empty() && !is_due(&bound, 10) && is_due(&bound, 12));
        assert_eq!(bound.sweep(12, || 21), 20);
        assert!(!is_due(&bound, 20) && is_due(&bound, 22));
    }

    #[test]
    fn whoever_comes_during_a_sweep_spoils_its_result() {
        let waiter = |bound: &Bound| bound.lower(u64::MAX - 1);
        let sweep = |bound: &Bound| assert_eq!(bound.sweep(1, || 0), 0);
        for intruder in [waiter, sweep] {
            let bound = Bound::new();
            bound.lower(4);
            let enter = || {
                intruder(&bound);
                EMPTY
            };
            assert_eq!(bound.sweep(5, enter), 0);
            assert!(is_due(&bound, 1));
        }
    }
}
