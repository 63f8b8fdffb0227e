//! Changes the directory of a node that is not running.

mod rewind;
mod trim;

#[cfg(test)]
pub(super) use rewind::rewind_in;
pub use rewind::{Rewound, force_rewind, rewind};
pub use trim::{Trim, Trimmed};
