//! One module for each subcommand, apart from `load`.

pub mod backup;
pub mod cat;
pub mod inspect;
pub mod pg_wait;
pub mod policy;
pub mod primary;
pub mod rewind;
pub mod slot;
pub mod standby;
pub mod status;
pub mod take_over;
pub mod trim;
