//! `commitwait load`.
//!
//! The flags become a [`Plan`]. For each number of clients, a `step` starts a `system`, has
//! `commitwait::load` drive it while its `faults` happen, and gives a report, which `output` shows.
//! With `--postgres`, the system is the user's own.

mod args;
mod checker;
mod cluster;
mod describe;
mod faults;
mod output;
mod plan;
mod postgres;
mod step;
mod system;
mod take_over;
mod values;

// These two are the library's own files, which keeps them out of its public API.
#[path = "../../../load/memory.rs"]
mod memory;
#[path = "../../../load/units.rs"]
#[allow(dead_code, reason = "only the library draws charts")]
mod units;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use commitwait::load::Series;
use tempfile::TempDir;

use crate::failure::Failure;
use crate::output::stderr;
use crate::process::shutdown::{self, Kind, Signals};
use crate::time;
use output::Output;
use plan::Plan;

pub use args::Args;

/// How long it may take to remove the logs of a run that is abandoned.
const REMOVAL_TIME: Duration = Duration::from_secs(2);

pub fn run(args: Args) -> Result<(), Failure> {
    let logs = Arc::new(OnceLock::new());
    let made = Arc::clone(&logs);
    shutdown::supervise(
        Kind::Interactive,
        move |signals| match &args.postgres {
            Some(url) => postgres::run(&args, url, &signals),
            None => run_plan(Plan::new(args)?, &signals, &made),
        },
        |why| {
            logs.get().inspect(|dir| remove_open_logs(dir));
            Failure::Failed(why.to_string())
        },
    )
}

/// Puts the directory of the logs in `made`, so that an abandoned run does not leave it behind.
fn run_plan(plan: Plan, signals: &Signals, made: &OnceLock<PathBuf>) -> Result<(), Failure> {
    let logs = (!plan.args.in_memory).then(|| make_dir(&plan)).transpose()?;
    let dir = logs.as_ref().map(TempDir::path);
    dir.inspect(|&dir| _ = made.set(dir.to_owned()));

    let mut output = Output::new(&plan.args)?;
    let outcome = sweep(&plan, dir, signals, &mut output);
    output.finish(outcome, Series::to_json)
}

/// Runs the steps, until one of them is cut short.
fn sweep(
    plan: &Plan,
    dir: Option<&Path>,
    signals: &Signals,
    output: &mut Output<'_>,
) -> Result<(), Failure> {
    for &clients in &plan.args.clients {
        let report = step::run(plan, clients, dir, signals)?;
        let failure = report.early_end().map(output::failure_of);
        output.add(report)?;
        failure.map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Many systems keep `/tmp` in memory, where a sync costs nothing and the figures would be no disk's.
fn default_dir() -> PathBuf {
    let usual = std::env::temp_dir();
    #[cfg(target_os = "linux")]
    if std::env::var_os("TMPDIR").is_none() {
        let other = PathBuf::from("/var/tmp");
        if !is_writable_disk(&usual) && is_writable_disk(&other) {
            return other;
        }
    }
    usual
}

#[cfg(target_os = "linux")]
fn is_writable_disk(dir: &Path) -> bool {
    use rustix::fs::{Access, FsWord, access, statfs};

    const TMPFS_MAGIC: FsWord = 0x0102_1994;
    statfs(dir).is_ok_and(|it| it.f_type != TMPFS_MAGIC) && access(dir, Access::WRITE_OK).is_ok()
}

fn make_dir(plan: &Plan) -> Result<TempDir, Failure> {
    let parent = plan.args.dir.clone().unwrap_or_else(default_dir);
    tempfile::Builder::new().prefix("commitwait-load-").tempdir_in(&parent).map_err(|error| {
        Failure::Failed(format!(
            "cannot make the logs in {}: {}; give --dir a directory that exists and that you can \
             write to",
            parent.display(),
            error.kind(),
        ))
    })
}

fn remove_open_logs(dir: &Path) {
    let path = dir.to_owned();
    // The logs are still open, and may add a file in the meantime.
    let remove = move || (0..3).any(|_| fs::remove_dir_all(&path).is_ok() || !path.exists());
    if time::within(REMOVAL_TIME, remove) != Some(true) {
        stderr::say(format_args!("the logs are left in {}; remove them", dir.display()));
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn memory_is_not_taken_for_a_disk() {
        assert!(!is_writable_disk(Path::new("/dev/shm")));
        assert!(is_writable_disk(Path::new("/var/tmp")));
    }
}
