//! Works on a node's directory from outside the node.

mod backup;
mod rewind;
mod trim;

pub use backup::{Salvaged, backup, salvage};
#[cfg(test)]
pub(super) use rewind::rewind_in;
pub use rewind::{Rewound, force_rewind, rewind};
pub use trim::{Trim, Trimmed};
