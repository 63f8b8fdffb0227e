//! `commitwait pg-wait` and `commitwait pg-token`.

use std::ffi::OsString;
use std::fmt::Write;
use std::time::Duration;

use commitwait::postgres::{self, ErrorKind, Monitor, MonitorBuilder, Token};
use commitwait::{Lsn, Mode, Policy};
use tokio::time::{Instant, timeout};

use crate::failure::{Failure, print};
use crate::time;

/// The longest that one host may take to answer, before the next is tried.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: Cluster,

    /// Who must have it, as in synchronous_standby_names
    #[arg(long, value_parser = policy)]
    policy: Policy,

    /// What they must have done with it: write, flush or apply
    #[arg(long, default_value_t = Mode::Flush)]
    mode: Mode,

    /// The token of the commit to wait for [default: all that the primary has committed]
    #[arg(long, allow_hyphen_values = true)]
    token: Option<Token>,

    /// Give a vote to each of the standbys that share a name
    #[arg(long)]
    count_duplicate_names: bool,

    /// Count a named pg_receivewal, trusting that it did not begin after the commit
    #[arg(long, requires = "token")]
    count_archives: bool,
}

#[derive(clap::Args)]
pub struct TokenArgs {
    #[command(flatten)]
    cluster: Option<Cluster>,

    /// Connect to nothing, and print the query that gives a token on the connection that committed
    #[arg(long, exclusive = true)]
    sql: bool,
}

#[derive(clap::Args)]
struct Cluster {
    /// The primary, as a postgres:// URL or key=value pairs; PGPASSWORD and ~/.pgpass are read
    url: String,

    /// The rest of a connection string that lacks its quotes, which clap's own error would show
    #[arg(hide = true)]
    stray: Vec<OsString>,

    /// How long to wait in all, such as 500ms or 2m
    #[arg(long, default_value = "10s", value_name = "T", value_parser = time::limit)]
    timeout: Duration,
}

pub fn run(args: Args) -> Result<(), Failure> {
    print(block_on(wait(&args))?)
}

pub fn print_token(args: TokenArgs) -> Result<(), Failure> {
    match args.cluster.filter(|_| !args.sql) {
        Some(cluster) => print(block_on(current_token(&cluster))?),
        None => print(Token::SQL),
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not outlast the timeout.
    runtime.shutdown_background();
    result
}

async fn wait(args: &Args) -> Result<Lsn, Failure> {
    let builder = Monitor::builder()
        .count_duplicate_names(args.count_duplicate_names)
        .count_archives(args.count_archives);
    let (monitor, time_left) = args.cluster.connect(builder).await?;
    let requirement = monitor.require(args.policy.clone()).map_err(setup_failure)?;
    let waiting = async {
        match args.token {
            Some(token) => requirement.wait(token, args.mode).await.map(|_| token),
            None => requirement.wait_all(args.mode).await,
        }
    };
    let token = timeout(time_left, waiting).await.map_err(|_| timed_out(args, &monitor))??;
    Ok(token.lsn())
}

async fn current_token(cluster: &Cluster) -> Result<Token, Failure> {
    let (monitor, time_left) = cluster.connect(Monitor::builder()).await?;
    Ok(timeout(time_left, monitor.current_token()).await.map_err(|_| cluster.silence())??)
}

impl Cluster {
    /// Returns a monitor, and how much of the timeout is left.
    async fn connect(&self, builder: MonitorBuilder) -> Result<(Monitor, Duration), Failure> {
        if !self.stray.is_empty() {
            let advice =
                "too many arguments; put quotes around the connection string and the policy";
            return Err(Failure::Usage(advice.to_owned()));
        }
        // Connecting spends a share of this on standbys that are stuck, which must leave time to
        // say so.
        let builder =
            builder.response_timeout(RESPONSE_TIMEOUT.min(self.timeout.saturating_mul(2)));
        let start = Instant::now();
        let connected = timeout(self.timeout, builder.connect(&self.url)).await;
        let monitor = connected.map_err(|_| self.silence())?.map_err(setup_failure)?;
        Ok((monitor, self.timeout.saturating_sub(start.elapsed())))
    }

    fn silence(&self) -> Failure {
        Failure::Failed(format!(
            "no server answered in {:?}; check the address, or raise --timeout",
            self.timeout
        ))
    }
}

fn setup_failure(error: postgres::Error) -> Failure {
    match error.kind() {
        ErrorKind::Invalid => Failure::Usage(error.to_string()),
        _ => Failure::Failed(error.to_string()),
    }
}

/// Says what was missing, and where each standby stood.
fn timed_out(args: &Args, monitor: &Monitor) -> Failure {
    let Args { policy, mode, cluster: Cluster { timeout, .. }, .. } = args;
    let target = args.token.map_or("the primary's position".to_owned(), |t| t.lsn().to_string());
    let mut message = format!(
        "outcome unknown: after {timeout:?}, {policy} had not reached {target} in {mode} mode"
    );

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
