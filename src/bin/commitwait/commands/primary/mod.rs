//! `commitwait primary`: each line of input is a record, and each line of output its end.

mod input;
mod output;
mod progress;
mod serve;

use std::sync::Arc;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use commitwait::Policy;
use commitwait::replication::{Durability, Node, NodeBuilder, Primary, PrimaryBuilder, TakeOver};
use tokio::runtime::Runtime;

use crate::failure::{Failure, print};
use crate::flags::{access, log, size};
use crate::output::escape::escape_lines;
use crate::process::shutdown::{self, Kind, Signals};
use crate::time;
pub use progress::Progress;
pub use serve::Serving;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("forcible").args(["take_over", "policy"]).multiple(true))]
pub struct Args {
    #[command(flatten)]
    log: log::Args,

    #[command(flatten)]
    listen: access::ListenArgs,

    /// The name under which it votes for itself, where the policy lists it [default: the stored one]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,

    /// Who must acknowledge, such as 'ANY 2 (a, b, c)' [default: the stored policy]
    #[arg(long)]
    policy: Option<Policy>,

    /// Like --policy, but only for a log that has none stored, so that a restart undoes no change
    #[arg(long, value_name = "POLICY", conflicts_with = "policy")]
    initial_policy: Option<Policy>,

    /// What a commit waits for: off, local, remote_write, on or remote_apply
    #[arg(long, default_value_t)]
    durability: Durability,

    /// Give up, with the outcome unknown, on a commit that takes longer, such as 5s
    #[arg(long, value_name = "T", value_parser = time::limit)]
    timeout: Option<Duration>,

    /// Make appends wait while this much of the log is not released, such as 64MB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_unreleased_bytes: Option<u64>,

    /// Make a standby's log the primary's, if the nodes at postgres://HOST:PORT,HOST:PORT show that
    /// nothing is lost; a restart with the same line does not take over again
    #[arg(long, value_name = "URL", conflicts_with_all = ["promote", "initial_policy"])]
    take_over: Option<String>,

    /// Take over even if too few nodes answer, or else put --policy in force at once; commits may be lost
    #[arg(long, requires = "forcible")]
    force: bool,

    /// Print what the take-over would do, and change nothing
    #[arg(long, requires = "take_over")]
    dry_run: bool,

    /// The nodes of the cluster. Ask them before the first commit; once another has taken over, go on
    /// as its standby, and only store. `commitwait take-over` then works on this node
    #[arg(long, value_name = "URL", requires_all = ["name", "listen"])]
    then_follow: Option<String>,

    /// Make this directory the primary of a cluster of its own; needs --policy or --initial-policy
    #[arg(long)]
    promote: bool,

    /// Send records to standbys only after the local flush
    #[arg(long)]
    no_send_early: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    run_node(async move |signals, progress| {
        let opened = signals.unless_stuck(open(&args)).await;
        let Some(node) = opened.ok_or_else(shutdown::not_opened)?? else { return Ok(()) };
        let Args { durability, timeout, .. } = args;
        let (node, dir, then_follows) = (&node, &args.log.dir, args.then_follow.is_some());
        let prints_ends = true;
        Serving { node, dir, signals, progress, durability, timeout, prints_ends, then_follows }
            .run()
            .await
    })
}

/// Runs a command that has a node, and that counts in `Progress` the lines which it commits.
pub fn run_node(
    work: impl AsyncFnOnce(&Signals, Arc<Progress>) -> Result<(), Failure> + Send + 'static,
) -> Result<(), Failure> {
    let progress = Arc::new(Progress::default());
    let shared = Arc::clone(&progress);
    let work = move |signals: Signals| {
        let runtime = Runtime::new()?;
        let ended = runtime.block_on(work(&signals, shared));
        // Dropping the runtime would wait for a name lookup or a disk that may be stuck.
        std::mem::forget(runtime);
        ended
    };
    shutdown::supervise(Kind::Node, work, |why| {
        progress.unreported(why).unwrap_or_else(|| shutdown::left_open(why))
    })
}

/// Returns `None` after a dry run.
async fn open(args: &Args) -> Result<Option<Node>, Failure> {
    let follow = |url: &String| access::url(url, args.listen.password_file.as_deref());
    let (peers, listen) =
        (args.then_follow.as_ref().map(follow).transpose()?, args.listen.listen()?);
    let serves = listen.is_some();
    args.policy.iter().try_for_each(|policy| check_can_commit(policy, args, serves))?;
    let hosts = args.take_over.as_ref().map(|hosts| args.listen.admin_url(hosts)).transpose()?;
    let request = hosts.map(|hosts| TakeOver::new(hosts).force(args.force));
    let failure = |error| log::open_failure(error, &args.log.dir);
    if let Some(request) = request.as_ref().filter(|_| args.dry_run) {
        let builder = log::configure!(Primary::builder(&args.log.dir), args.log, listen);
        let builder = args.name.iter().fold(builder, PrimaryBuilder::name);
        let builder = args.policy.iter().cloned().fold(builder, PrimaryBuilder::policy);
        let plan = builder.plan_take_over(request).await.map_err(failure)?;
        return print(escape_lines(&plan.to_string())).map(|()| None);
    }

    let builder = Node::builder(&args.log.dir).founder(true).promote(args.promote);
    let builder = log::configure!(builder.send_early(!args.no_send_early), args.log, listen);
    let set = if args.force && args.take_over.is_none() {
        NodeBuilder::force_policy
    } else {
        NodeBuilder::policy
    };
    let builder = args.policy.iter().cloned().fold(builder, set);
    let builder = args.initial_policy.iter().cloned().fold(builder, NodeBuilder::initial_policy);
    let builder = args.name.iter().fold(builder, NodeBuilder::name);
    let builder =
        args.max_unreleased_bytes.into_iter().fold(builder, NodeBuilder::max_unreleased_bytes);
    let builder = peers.into_iter().fold(builder, NodeBuilder::peers);
    let builder = request.into_iter().fold(builder, NodeBuilder::start_by_take_over);
    let node = builder.open().await.map_err(failure)?;
    if let Some(primary) = node.primary() {
        check_can_commit(&primary.policy(), args, serves)?;
    }
    Ok(Some(node))
}

fn check_can_commit(policy: &Policy, args: &Args, serves: bool) -> Result<(), Failure> {
    let is_own =
        |listed: &&str| args.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(listed));
    let needs_nobody = policy.is_satisfied_by(policy.names().filter(is_own));
    if serves || needs_nobody || args.durability.mode().is_none() || args.timeout.is_some() {
        return Ok(());
    }
    Err(Failure::Usage(format!(
        "nothing could ever commit: the policy {policy} needs standbys, and none can connect; pass \
         --listen, or --durability local, or --policy '' --force"
    )))
}
