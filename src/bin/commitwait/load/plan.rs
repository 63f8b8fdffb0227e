//! The flags, checked against each other.

use std::time::Duration;

use commitwait::replication::Durability;

use super::Args;
use super::cluster::Cluster;
use super::faults::Faults;
use crate::failure::Failure;

/// How long commits may stand still, beyond what the faults explain.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Plan {
    pub args: Args,
    pub cluster: Cluster,
    pub faults: Faults,
}

impl Plan {
    pub fn new(args: Args) -> Result<Plan, Failure> {
        if args.in_memory && args.durability.mode().is_none() {
            return Err(Failure::Usage(format!(
                "--durability {} waits for no standby, and --in-memory has no disk, so there is \
                 nothing to measure; use remote_write, on or remote_apply",
                args.durability
            )));
        }
        let cluster = Cluster::plan(args.standbys, args.policy.clone())?;
        let faults = Faults::plan(&args, &cluster).map_err(Failure::Usage)?;
        Ok(Plan { args, cluster, faults })
    }

    pub fn is_sweep(&self) -> bool {
        self.args.clients.len() > 1
    }

    /// Returns whether the durability level promises anything that can be checked.
    pub fn checks_commits(&self) -> bool {
        let waits_for_nothing = self.args.in_memory && self.cluster.policy.is_none();
        self.args.durability != Durability::Off && !waits_for_nothing
    }

    /// Returns how long a lack of progress lasts before it is a stall.
    pub fn stall_timeout(&self) -> Duration {
        STALL_TIMEOUT + self.faults.longest_pause()
    }

    pub fn record(&self) -> Vec<u8> {
        std::iter::repeat_with(|| fastrand::u8(..)).take(self.args.record_bytes).collect()
    }
}

#[cfg(test)]
impl Plan {
    pub fn of(flags: &[&str]) -> Plan {
        use clap::{Args as _, FromArgMatches};

        let command = Args::augment_args(clap::Command::new("load").no_binary_name(true));
        let matches = command.try_get_matches_from(flags).unwrap();
        Plan::new(Args::from_arg_matches(&matches).unwrap()).unwrap()
    }
}
