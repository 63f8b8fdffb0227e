//! The flags that several subcommands share.

pub mod access;
pub mod log;
pub mod size;
