//! Many logs on one: their commits, their cost in memory and at opening, and their reads.

pub mod commits;
mod raft_engine;
pub mod reads;
pub mod size;
