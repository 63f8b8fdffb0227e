//! `commitwait policy`.

use commitwait::Policy;
use commitwait::replication::AlertKind;
use commitwait::wal::Role;

use crate::access::ConnectArgs;
use crate::explain::Explanation;
use crate::failure::{Failure, change_outcome, print};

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

    /// Say what this policy needs and how many standbys it can lose, with no server
    #[arg(long, value_name = "POLICY", exclusive = true)]
    explain: Option<Policy>,
}

pub fn run(Args { node, policy, explain }: Args) -> Result<(), Failure> {
    if let Some(policy) = explain {
        return print(Explanation(&policy));
    }
    let node = node.ok_or_else(|| Failure::Usage("give a node's URL, or --explain".into()))?;
    let Some(policy) = policy else {
        let status = node.run(false, async |client| client.status().await)?;
        return match status.role {
            Role::Primary => print(status.policy),
            _ => Err(Failure::Failed("this is a standby; ask its primary".into())),
        };
    };
    let (set, status) = node.run(true, async |client| {
        let set = client.set_policy(&policy).await;
        let status = if set.is_ok() { client.status().await.ok() } else { None };
        Ok((set, status))
    })?;
    change_outcome(set, "look at the policy")?;
    let mut alerts = status.iter().flat_map(|status| &status.alerts);
    if let Some(alert) = alerts.find(|alert| alert.kind == AlertKind::TooFewVoters) {
        tracing::warn!(policy = policy.to_string(), reason = alert.message, "no commit can pass");
    }
    print(policy)
}
