//! Events on stderr, and the text that several subcommands print.

pub mod escape;
pub mod events;
pub mod explain;
pub mod stderr;
