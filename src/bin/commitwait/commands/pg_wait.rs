//! `commitwait pg-wait`.

use std::ffi::OsString;
use std::fmt::Write;
use std::time::Duration;

use commitwait::postgres::{self, ErrorKind, Monitor, Token};
use commitwait::{Lsn, Mode, Policy};
use tokio::time::{Instant, timeout};

use crate::failure::{Failure, print};
use crate::time;

#[derive(clap::Args)]
pub struct Args {
    /// The primary, as a postgres:// URL or key=value pairs; PGPASSWORD and ~/.pgpass are read
    url: String,

    /// The rest of a connection string that lacks its quotes, which clap's own error would show
    #[arg(hide = true)]
    stray: Vec<OsString>,

    /// Who must have it, as in synchronous_standby_names
    #[arg(long, value_parser = policy)]
    policy: Policy,

    /// What they must have done with it: write, flush or apply
    #[arg(long, default_value_t = Mode::Flush)]
    mode: Mode,

    /// The position to wait for [default: all that the primary has flushed]
    #[arg(long)]
    lsn: Option<Lsn>,

    /// A commit's token to wait for, which unlike a position is safe across a failover
    #[arg(long, conflicts_with = "lsn", allow_hyphen_values = true)]
    token: Option<Token>,

    /// How long to wait in all, such as 500ms or 2m
    #[arg(long, default_value = "10s", value_name = "T", value_parser = time::limit)]
    timeout: Duration,

    /// Give a vote to each of the standbys that share a name
    #[arg(long)]
    count_duplicate_names: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    if !args.stray.is_empty() {
        let advice = "too many arguments; put quotes around the connection string and the policy";
        return Err(Failure::Usage(advice.to_owned()));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(wait(&args));
    // A name lookup that hangs must not outlast the timeout.
    runtime.shutdown_background();
    print(result?)
}

async fn wait(args: &Args) -> Result<Lsn, Failure> {
    let start = Instant::now();
    let builder = Monitor::builder().count_duplicate_names(args.count_duplicate_names);
    let monitor = timeout(args.timeout, builder.connect(&args.url))
        .await
        .map_err(|_| {
            Failure::Failed(format!(
                "no server answered in {:?}; check the address, or raise --timeout",
                args.timeout
            ))
        })?
        .map_err(setup_failure)?;
    let requirement = monitor.require(args.policy.clone()).map_err(setup_failure)?;

    let mut token = args.token;
    let waiting = async {
        let token = *token.insert(match (args.token, args.lsn) {
            (Some(token), _) => token,
            (None, Some(lsn)) => monitor.token_at(lsn).await?,
            (None, None) => monitor.current_token().await?,
        });
        requirement.wait(token, args.mode).await?;
        Ok(token.lsn())
    };
    let result = timeout(args.timeout.saturating_sub(start.elapsed()), waiting).await;
    result.unwrap_or_else(|_| Err(timed_out(args, token, &monitor)))
}

fn setup_failure(error: postgres::Error) -> Failure {
    match error.kind() {
        ErrorKind::Invalid => Failure::Usage(error.to_string()),
        _ => Failure::Failed(error.to_string()),
    }
}

/// Says what was missing, and where each standby stood.
fn timed_out(args: &Args, token: Option<Token>, monitor: &Monitor) -> Failure {
    let Args { policy, mode, timeout, .. } = args;
    let missing = match (token, args.lsn) {
        (Some(token), _) => format!("{policy} had not reached {} in {mode} mode", token.lsn()),
        (None, Some(lsn)) => format!("the primary itself had not flushed {lsn}"),
        (None, None) => "the primary had not told its position".to_owned(),
    };
    let mut message = format!("outcome unknown: after {timeout:?}, {missing}");

    let status = monitor.status();
    if let Some(error) = &status.error {
        let _ = write!(message, "\n  cannot poll the primary: {error}");
    } else if status.standbys.is_empty() {
        message += "\n  no standby is connected";
    }
    for standby in &status.standbys {
        let listed = if policy.priority(standby.name()) > 0 { "" } else { "; not in the policy" };
        let _ = write!(message, "\n  {standby}{listed}");
    }
    let is_connected =
        |name: &&str| status.standbys.iter().any(|s| s.name().eq_ignore_ascii_case(name));
    let absent: Vec<_> =
        policy.names().filter(|name| *name != "*" && !is_connected(name)).collect();
    if status.error.is_none() && !absent.is_empty() {
        let _ = write!(
            message,
            "\n  not connected to the primary: {absent:?}; a cascading standby does not count"
        );
    }
    Failure::OutcomeUnknown(message)
}

fn policy(text: &str) -> Result<Policy, String> {
    match text.parse::<Policy>() {
        Ok(policy) if policy.is_none() => {
            Err("the empty policy waits for no standby; give one such as 'ANY 1 (*)'".to_owned())
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
