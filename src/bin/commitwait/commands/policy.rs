//! `commitwait policy`.

use std::time::Duration;

use commitwait::Policy;
use commitwait::replication::{AlertKind, Client};
use commitwait::wal::Role;

use crate::failure::{Failure, change_outcome, print};
use crate::flags::access::ConnectArgs;
use crate::output::escape::escape;
use crate::output::explain::Explanation;
use crate::time;

#[derive(clap::Args)]
#[command(
    override_usage = "commitwait policy [OPTIONS] <URL> [POLICY]\n       commitwait policy --explain <POLICY>"
)]
pub struct Args {
    #[command(flatten)]
    node: Option<ConnectArgs>,

    /// The new policy, such as 'ANY 2 (a, b, c)' or 'ANY 1 (a, b) AND ANY 1 (c, d)'; '' makes
    /// commits wait for no standby
    policy: Option<Policy>,

    /// Wait until the change is in force, and the new policy's standbys hold all that was released
    #[arg(long, requires = "policy")]
    wait: bool,

    /// Put it in force at once, even if a take-over could miss it and lose commits
    #[arg(long, requires = "policy", conflicts_with = "wait")]
    force: bool,

    /// Stop waiting after this long, such as 30s, and leave the change pending
    #[arg(long, value_name = "T", value_parser = time::limit, requires = "wait")]
    timeout: Option<Duration>,

    /// Say what this policy needs and how many standbys it can lose, with no server
    #[arg(long, value_name = "POLICY", exclusive = true)]
    explain: Option<Policy>,
}

pub fn run(Args { node, policy, wait, force, timeout, explain }: Args) -> Result<(), Failure> {
    if let Some(policy) = explain {
        return print(Explanation(&policy));
    }
    let node = node.ok_or_else(|| Failure::Usage("give a node's URL, or --explain".into()))?;
    let Some(policy) = policy else {
        let status = node.run(false, async |client| client.status().await)?;
        return match status.role {
            Role::Primary => print_policy(&status.policy),
            _ => Err(Failure::Failed("this is a standby; ask its primary".into())),
        };
    };
    if wait {
        return change_and_wait(&node, &policy, timeout).and_then(|()| print_policy(&policy));
    }
    let (set, status) = node.run(true, async |client| {
        let set = if force {
            client.force_policy(&policy).await
        } else {
            client.set_policy(&policy).await
        };
        let status = if set.is_ok() { client.status().await.ok() } else { None };
        Ok((set, status))
    })?;
    change_outcome(set, "look at the policy")?;
    let mut alerts = status.iter().flat_map(|status| &status.alerts);
    if let Some(alert) = alerts.find(|alert| alert.kind == AlertKind::TooFewVoters) {
        tracing::warn!(policy = policy.to_string(), reason = alert.message, "no commit can pass");
    }
    print_policy(&policy)
}

fn print_policy(policy: &Policy) -> Result<(), Failure> {
    print(escape(&policy.to_string()))
}

fn change_and_wait(
    node: &ConnectArgs,
    policy: &Policy,
    timeout: Option<Duration>,
) -> Result<(), Failure> {
    let limit = timeout.unwrap_or(Duration::MAX);
    let change = async |client: &mut Client| {
        Ok(tokio::time::timeout(limit, client.change_policy(policy)).await)
    };
    let pending = |_| {
        Failure::OutcomeUnknown(format!(
            "outcome unknown: the change has not settled within {}; once the primary has it, it \
             stays pending, and commits wait for both policies; to undo it, set the old policy again{}",
            humantime::format_duration(limit),
            why_pending(node).map_or(String::new(), |reason| format!("; {reason}"))
        ))
    };
    change_outcome(node.run(true, change)?.map_err(pending)?, "see `commitwait status`")
}

/// Asks the primary whom a change is waiting for.
fn why_pending(node: &ConnectArgs) -> Option<String> {
    let alerts = node.run(true, async |client| client.status().await).ok()?.alerts;
    alerts.into_iter().find(|it| it.kind == AlertKind::ChangePending).map(|it| it.message)
}
