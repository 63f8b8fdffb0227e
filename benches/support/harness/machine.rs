//! Describes the machine that the figures were measured on.

use std::env::{consts, temp_dir};
use std::time::Duration;
use std::{fs, thread};

/// Describes the machine. What Linux's `/proc` does not tell is left out.
pub(super) fn describe() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (cpus, mounts) = (read("/proc/cpuinfo"), read("/proc/mounts"));
    let field = |name| cpus.lines().find_map(|line| line.strip_prefix(name)?.split_once(": "));

    let mut text = format!("{} cores", thread::available_parallelism().unwrap());
    if let Some((_, model)) = field("model name") {
        text += &format!(" ({model})");
    }
    if field("flags").is_some_and(|(_, flags)| flags.contains("hypervisor")) {
        text += ", in a virtual machine";
    }
    text += &format!("; {} on {}", consts::OS, consts::ARCH);

    let mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let mounts = mounts.filter(|mount| temp_dir().starts_with(mount[1]));
    if let Some(mount) = mounts.max_by_key(|mount| mount[1].len()) {
        text += &format!("; logs on {}", mount[2]);
    }
    text
}

/// Returns how long the cores have been idle, added up, in steps of 10 ms. It needs Linux.
pub(super) fn idle_time() -> Duration {
    let stat = fs::read_to_string("/proc/stat").expect("the benchmarks of logs need Linux");
    // The fourth and fifth numbers are the times with nothing to do, and waiting for a disk.
    let idle = stat.split_whitespace().skip(4).take(2);
    Duration::from_millis(idle.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum())
}

/// Returns a name such as "PostgreSQL 18.1", from what `postgres --version` prints.
pub(crate) fn postgres_name(version: &str) -> String {
    format!("PostgreSQL {}", version.split(' ').nth(2).unwrap())
}
