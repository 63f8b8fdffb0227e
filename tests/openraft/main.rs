//! The log store on a real disk, and the commit futures on a running cluster.

mod cluster;
mod commits;
mod memory;
mod store;
