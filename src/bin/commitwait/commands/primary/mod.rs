//! `commitwait primary`: each line of input is a record, and each line of output its end.

mod input;
mod output;
mod progress;

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use commitwait::Policy;
use commitwait::replication::{
    AlertKind, Durability, Primary, PrimaryBuilder, Resumed, Standby, TakeOver, Url,
};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use crate::failure::{Failure, print};
use crate::flags::{access, log, size};
use crate::output::escape::escape;
use crate::process::shutdown::{self, Kind, Signals};
use crate::time;
use input::Input;
use output::Output;
use progress::Progress;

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
    /// as its standby, and only store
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
    let progress = Arc::new(Progress::default());
    let shared = Arc::clone(&progress);
    let work = move |signals: Signals| {
        let runtime = Runtime::new()?;
        let ended = runtime.block_on(async {
            let follow = |url: &String| access::url(url, args.listen.password_file.as_deref());
            let then_follow = args.then_follow.as_ref().map(follow).transpose()?;
            let opened = signals.unless_stuck(open(&args, then_follow.clone())).await;
            match opened.ok_or_else(shutdown::not_opened)?? {
                Some(Resumed::Primary(primary)) => {
                    serve(primary, then_follow, &args, &signals, shared).await
                }
                Some(Resumed::Standby(standby)) => store(&standby, &args, &signals).await,
                None => Ok(()),
            }
        });
        // Dropping the runtime would wait for a disk that may be stuck.
        std::mem::forget(runtime);
        ended
    };
    shutdown::supervise(Kind::Node, work, |why| {
        progress.unreported(why).unwrap_or_else(|| shutdown::left_open(why))
    })
}

/// Returns `None` after a dry run.
async fn open(args: &Args, peers: Option<Url>) -> Result<Option<Resumed>, Failure> {
    let listen = args.listen.listen()?;
    let serves = listen.is_some();
    args.policy.iter().try_for_each(|policy| check_can_commit(policy, args, serves))?;
    let builder =
        Primary::builder(&args.log.dir).promote(args.promote).send_early(!args.no_send_early);
    let set = if args.force && args.take_over.is_none() {
        PrimaryBuilder::force_policy
    } else {
        PrimaryBuilder::policy
    };
    let builder = args.policy.iter().cloned().fold(builder, set);
    let builder = args.initial_policy.iter().cloned().fold(builder, PrimaryBuilder::initial_policy);
    let builder = log::configure!(builder, args.log, listen);
    let builder = args.name.iter().fold(builder, |builder, name| builder.name(name));
    let builder =
        args.max_unreleased_bytes.into_iter().fold(builder, PrimaryBuilder::max_unreleased_bytes);
    let builder = peers.into_iter().fold(builder, PrimaryBuilder::peers);
    let hosts = args.take_over.as_ref().map(|hosts| args.listen.admin_url(hosts)).transpose()?;
    let request = hosts.map(|hosts| TakeOver::new(hosts).force(args.force));
    let failure = |error| log::open_failure(error, &args.log.dir);
    if let Some(request) = request.as_ref().filter(|_| args.dry_run) {
        let plan = builder.plan_take_over(request).await.map_err(failure)?.to_string();
        return print(Vec::from_iter(plan.lines().map(escape)).join("\n")).map(|()| None);
    }
    let node = builder.resume(request.as_ref()).await.map_err(failure)?;
    if let Resumed::Primary(primary) = &node {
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

/// Commits the input, and closes the log when the command is to end.
async fn serve(
    primary: Primary,
    then_follow: Option<Url>,
    args: &Args,
    signals: &Signals,
    progress: Arc<Progress>,
) -> Result<(), Failure> {
    let (input, records) = Input::new();
    let Args { durability, timeout, .. } = *args;
    let output =
        Output { primary: primary.clone(), durability, timeout, all_committed: OnceLock::new() };
    let (input, output) = (Arc::new(input), Arc::new(output));

    // Neither thread is ever joined, as either may be blocked on its pipe when the command ends.
    thread::Builder::new().name("input".into()).spawn({
        let (input, progress) = (Arc::clone(&input), Arc::clone(&progress));
        let (primary, signals) = (primary.clone(), signals.clone());
        move || {
            input.read(&primary, &signals, &progress);
            // A primary that listens goes on serving after the end of its input.
            if primary.local_addr().is_none() {
                input.close();
            }
        }
    })?;
    let (done, mut printing) = oneshot::channel();
    thread::Builder::new().name("output".into()).spawn({
        let (output, progress) = (Arc::clone(&output), Arc::clone(&progress));
        let runtime = Handle::current();
        move || _ = done.send(output.print(records, &runtime, &progress))
    })?;

    let printed = tokio::select! {
        () = signals.stopping() => None,
        () = primary.wal().flushed().closed() => None,
        () = primary.deposed() => None,
        printed = &mut printing => Some(printed?),
        never = signals.on_reload(|| primary.reload_credentials()) => never,
    };
    if let Some(Err(unknown @ Failure::OutcomeUnknown(_))) = printed {
        // Closing would wait for a disk that may be stuck. The next opening recovers.
        std::mem::forget(primary);
        return Err(unknown);
    }

    let last_end = input.close().filter(|_| printed.is_none());
    let last_commit = async {
        let Some(end) = last_end else { return };
        let is_committed = primary.wait(end, durability).await.is_ok();
        output.all_committed.get_or_init(|| is_committed);
    };
    let then_follow =
        then_follow.filter(|_| !primary.status().is_leading() && !signals.is_stopping());
    let close = async {
        match then_follow {
            Some(hosts) => primary.step_down(hosts).await.map(Some),
            None => primary.shutdown().await.map(|()| None),
        }
    };
    // A shutdown gives time to the commits that are being waited for, so that wait starts first.
    let ((), closed) = tokio::join!(biased; last_commit, close);
    let printed = match printed {
        Some(printed) => printed,
        None => match signals.unless_stuck(printing).await {
            Some(printed) => printed?,
            None => progress.unreported("stdout is not being read").map_or(Ok(()), Err),
        },
    };
    let committed = printed.and(input.take_outcome());
    match closed {
        Ok(Some(standby)) => {
            if let Err(Failure::OutcomeUnknown(reason) | Failure::Failed(reason)) = &committed {
                tracing::warn!(reason, "not every line was reported before this node stepped down");
            }
            committed.and(store(&standby, args, signals).await)
        }
        Ok(None)
            if !primary.status().is_leading()
                && !primary.has_successor()
                && !signals.is_stopping() =>
        {
            let alerts = primary.status().alerts.into_iter();
            let mut causes = alerts.filter(|alert| alert.kind == AlertKind::Deposed);
            committed.and(causes.next().map_or(Ok(()), |cause| Err(Failure::Failed(cause.message))))
        }
        closed => committed.and(closed.map(drop).map_err(Failure::from)),
    }
}

/// Runs a node that was the primary, and now only stores, until the command is to end.
async fn store(standby: &Standby, args: &Args, signals: &Signals) -> Result<(), Failure> {
    input::release_stdin();
    tokio::select! {
        () = signals.stopping() => {}
        _ = standby.stopped() => {}
        never = signals.on_reload(|| standby.reload_credentials()) => never,
    }
    standby.shutdown().await.map_err(|error| log::node_failure(error, &args.log.dir))
}
