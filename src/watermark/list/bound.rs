//! A lower bound on the armed keys in a page or subtree.
//!
//! | word          | meaning | a waiter | a sweep |
//! |---------------|---------|----------|---------|
//! | `u64::MAX`    | nothing is armed | lowers it | passes by |
//! | top bit set   | no key is below twice the rest | lowers it if need be | enters if it is due |
//! | top bit clear | a token: a sweep is inside | replaces it with key 0 | always enters |
//!
//! Only a sweep raises a bound, and only by replacing its own token. A waiter that passed before
//! the token went in is armed, so the sweep sees it. One that passes later meets the token and
//! replaces it, and the sweep's result is thrown away. A token is always due, so a sweep that
//! stalls hides nothing from other sweeps.

use crate::sync::AtomicU64;
use crate::sync::Ordering::SeqCst;

/// The value of a bound. Words compare as their keys do, and tokens are below them all, so one
/// comparison tells whether a bound is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Word(u64);

impl Word {
    pub(super) const EMPTY: Word = Word(u64::MAX);
    pub(super) const KEY_ZERO: Word = Word(1 << 63);

    /// Returns the word for a key, or for `u64::MAX`, which means none.
    #[inline]
    pub(super) fn of(key: u64) -> Word {
        match key {
            u64::MAX => Word::EMPTY,
            _ => Word(Word::KEY_ZERO.0 | key >> 1).min(Word(Word::EMPTY.0 - 1)),
        }
    }

    /// Returns the least word that is not due in a sweep of the keys below `limit`.
    #[inline]
    pub(super) fn least_not_due(limit: u64) -> Word {
        Word(Word::KEY_ZERO.0.saturating_add(limit.div_ceil(2)))
    }

    #[inline]
    fn is_token(self) -> bool {
        self < Word::KEY_ZERO
    }
}

pub(super) struct Bound(AtomicU64);

impl Bound {
    pub(super) fn new() -> Bound {
        Bound(AtomicU64::new(Word::EMPTY.0))
    }

    #[inline]
    pub(super) fn get(&self) -> Word {
        // ORDERING: this is the sweeper's step 3, and the waiter's step 2 even if that writes
        // nothing; see `list/mod.rs`.
        Word(self.0.load(SeqCst))
    }

    /// Lowers the bound, so that any later sweep above `key` looks beneath it.
    #[inline]
    pub(super) fn lower(&self, key: Word) {
        let mut word = self.get();
        while !(Word::KEY_ZERO..=key).contains(&word) {
            let lowered = if word.is_token() { Word::KEY_ZERO } else { key };
            // ORDERING: this is the waiter's step 2; see `list/mod.rs`.
            match self.0.compare_exchange(word.0, lowered.0, SeqCst, SeqCst) {
                Ok(_) => return,
                Err(now) => word = Word(now),
            }
        }
    }

    /// Raises the bound to the least word that `look` finds beneath it, unless a waiter or another
    /// sweep comes meanwhile. Returns a bound on what is beneath now.
    #[inline]
    pub(super) fn raise(&self, look: impl FnOnce() -> Word) -> Word {
        // No two live variables share an address, and a token never outlives its call, so this one
        // is unique without a shared counter.
        let anchor = 0_u32;
        let token = (&raw const anchor).addr() as u64 >> 1;
        // ORDERING: the swap comes before the reads in `look`, so that a waiter which they miss
        // meets the token.
        self.0.swap(token, SeqCst);
        let least = look();
        debug_assert!(!least.is_token());
        // ORDERING: sweeps and waiters read this value in their own `SeqCst` steps.
        match self.0.compare_exchange(token, least.0, SeqCst, SeqCst) {
            Ok(_) => least,
            Err(_) => Word::KEY_ZERO,
        }
    }
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    fn is_due(bound: &Bound, limit: u64) -> bool {
        bound.get() < Word::least_not_due(limit)
    }

    #[test]
    fn a_sweep_enters_only_above_the_least_key() {
        let bound = Bound::new();
        assert!(bound.get() == Word::EMPTY && !is_due(&bound, u64::MAX));
        [20, 11, 30].into_iter().for_each(|key| bound.lower(Word::of(key)));
        assert!(!is_due(&bound, 10) && is_due(&bound, 12));
        assert_eq!(bound.raise(|| Word::of(21)), Word::of(20));
        assert!(!is_due(&bound, 20) && is_due(&bound, 22));
    }

    #[test]
    fn every_key_is_due_below_the_next() {
        let half = 1 << 63;
        for key in [0, 1, 2, half - 1, half, half + 1, u64::MAX - 3, u64::MAX - 2, u64::MAX - 1] {
            assert!(!Word::of(key).is_token() && Word::of(key) < Word::least_not_due(key + 1));
        }
    }

    #[test]
    fn whoever_comes_during_a_sweep_spoils_its_result() {
        let waiter = |bound: &Bound| bound.lower(Word::of(u64::MAX - 1));
        let sweep = |bound: &Bound| assert_eq!(bound.raise(|| Word::of(0)), Word::KEY_ZERO);
        for intruder in [waiter, sweep] {
            let bound = Bound::new();
            bound.lower(Word::of(4));
            let look = || {
                assert!(is_due(&bound, 0));
                intruder(&bound);
                Word::EMPTY
            };
            assert_eq!(bound.raise(look), Word::KEY_ZERO);
            assert!(is_due(&bound, 1));
        }
    }
}
