//! A value that many states share, so that a step copies and hashes only what it changes.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

/// It is copied on a write, and remembers its fingerprint until then.
#[derive(Clone, Debug, Default)]
pub(super) struct Shared<T>(Rc<(T, Cell<Option<u64>>)>);

impl<T> Shared<T> {
    pub(super) fn new(value: T) -> Shared<T> {
        Shared(Rc::new((value, Cell::new(None))))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        let (value, known) = Rc::make_mut(&mut self.0);
        known.set(None);
        value
    }
}

impl<T: Hash> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let (value, known) = &*self.0;
        let print = known.get().unwrap_or_else(|| fingerprint(value));
        known.set(Some(print));
        hasher.write_u64(print);
    }
}

pub(super) fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = Folding(1);
    value.hash(&mut hasher);
    hasher.finish()
}

/// The standard hasher would take most of a search's time in a debug build.
struct Folding(u64);

impl Hasher for Folding {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.write_u64(byte as u64);
        }
    }

    fn write_u64(&mut self, word: u64) {
        let product = (self.0 ^ word ^ 0x243f_6a88_85a3_08d3) as u128 * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }
}
