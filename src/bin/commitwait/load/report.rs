//! The figures of a run, for people and as JSON.

use std::fmt;

use commitwait::wal::ReadStats;
use commitwait::{Counters, Policy};
use serde_json::{Value, json};

use super::clients::Measured;
use super::{Args, Cluster};
use commitwait::replication::Durability;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

pub struct Report {
    pub clients: usize,
    pub standbys: usize,
    pub policy: Policy,
    pub durability: Durability,
    pub measured: Measured,
    /// Those of the quorum, if the run had one.
    pub counters: Option<Counters>,
    /// Those of the log, if the run had one.
    pub log: Option<LogFigures>,
}

pub struct LogFigures {
    pub flushes: u64,
    pub reads: ReadStats,
}

impl Report {
    pub fn new(args: &Args, cluster: &Cluster, measured: Measured) -> Report {
        Report {
            clients: args.clients,
            standbys: cluster.names.len(),
            policy: cluster.policy.clone(),
            durability: args.durability,
            measured,
            counters: None,
            log: None,
        }
    }

    pub fn to_json(&self) -> Value {
        let latency = PERCENTILES.map(|(name, quantile)| (name, self.latency_us(quantile)));
        let mut object = json!({
            "clients": self.clients,
            "standbys": self.standbys,
            "policy": self.policy.to_string(),
            "durability": self.durability.to_string(),
            "seconds": self.seconds(),
            "commits": self.commits(),
            "commits_per_second": self.rate(),
            "latency_us": Value::from_iter(latency),
        });
        if let Some(counters) = &self.counters {
            object["wakeups_per_commit"] = self.per_commit(counters.wakeups).into();
            object["releases_per_commit"] = self.per_commit(counters.releases).into();
            object["fast_path_share"] = self.per_commit(counters.fast_path_hits).into();
        }
        if let Some(log) = &self.log {
            object["flushes"] = log.flushes.into();
            object["buffer_hit_rate"] = log.reads.buffer_hit_rate().into();
        }
        object
    }

    fn commits(&self) -> u64 {
        self.measured.latency_ns.len()
    }

    fn seconds(&self) -> f64 {
        self.measured.elapsed.as_secs_f64()
    }

    fn rate(&self) -> f64 {
        self.commits() as f64 / self.seconds()
    }

    fn latency_us(&self, quantile: f64) -> f64 {
        self.measured.latency_ns.value_at_quantile(quantile) as f64 / 1000.0
    }

    fn per_commit(&self, count: u64) -> f64 {
        count as f64 / self.commits() as f64
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { clients, standbys, policy, durability, .. } = self;
        writeln!(f, "clients      {clients}, at durability {durability}")?;
        if policy.is_none() {
            writeln!(f, "standbys     {standbys}, under no policy: commits wait for none")?;
        } else {
            writeln!(f, "standbys     {standbys}, under {policy}")?;
        }
        writeln!(f, "commits      {} in {:.2} s, each checked", self.commits(), self.seconds())?;
        writeln!(f, "throughput   {:.0} commits a second", self.rate())?;
        write!(f, "latency (µs)")?;
        for (name, quantile) in PERCENTILES {
            write!(f, " {name} {:.1} ", self.latency_us(quantile))?;
        }
        if let Some(counters) = &self.counters {
            let (wakeups, releases) = (counters.wakeups, counters.releases);
            let (wakeups, releases) = (self.per_commit(wakeups), self.per_commit(releases));
            write!(f, "\nper commit   {wakeups:.3} wake-ups, {releases:.3} releases")?;
            let hits = 100.0 * self.per_commit(counters.fast_path_hits);
            write!(f, "\nfast path    {hits:.2}% of commits never slept")?;
        }
        if let Some(LogFigures { flushes, reads }) = &self.log {
            let group = 1.0 / self.per_commit(*flushes);
            write!(f, "\nflushes      {flushes}, of {group:.1} commits each")?;
            let hits = 100.0 * reads.buffer_hit_rate().unwrap_or_default();
            write!(f, "\nreading      {hits:.2}% of the bytes came from the buffers")?;
        }
        Ok(())
    }
}
