//! Signals, and the orderly end of the process.

pub mod shutdown;
pub mod signal;
