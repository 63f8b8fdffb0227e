//! A model of a cluster, which drives the product's own rules in `proto` through orders of events.
//!
//! The model supplies only what the rules leave to their callers: disks, connections, and the order
//! in which a node calls them. [`step::Step`] lists what can happen, and [`ledger::Flaw`] what must
//! not. Nothing is forced. No link is ever cut and no machine is ever down, since a search also tries
//! the orders in which a link or a machine does nothing.
//!
//! # What is promised
//!
//! While no directory is lost, no commit is lost, no two commits conflict, and no deposed primary passes
//! a read barrier, under any policy.
//!
//! A directory is *lost* when it is emptied or restored, or when another machine takes its name. A
//! commit is then still safe if it has a *survivor*: a directory that holds it, has reached the term
//! that released it, and belongs to that term's primary or to a node that the policy named. Neither of
//! two machines with one name is a survivor. This has three conditions, and [`limits`] shows what
//! happens without each:
//!
//! - Every configuration, that in a copy included, names every node. No node waits for one that it
//!   has never heard of.
//! - Any number of directories may be lost together. But once a new one has begun to follow, no other
//!   is lost until that has been admitted.
//! - Two machines run under one name only if every node has been admitted, and each commit and each
//!   take-over needs a majority of at least three nodes.
//!
//! # What is left out
//!
//! Forced steps, promotions, cascades, PostgreSQL's physical clients, standbys with no address, the
//! modes other than flush, and a crash between two files of one step. The simulation runs the real node.
//!
//! The tests in [`long`] take some minutes in a release build, and run with `--ignored`.

// The cluster.
mod directory;
mod ledger;
mod machine;
mod scenario;
mod shared;
mod step;
mod world;

// What each step does.
mod barrier;
mod candidate;
mod copy;
mod faults;
mod primary;
mod retention;
mod standby;

mod script;
mod search;

// The tests.
mod examples;
mod limits;
mod long;
mod regressions;
mod rules;
mod safety;

const MAJORITY: &str = "ANY 2 (a, b, c)";
