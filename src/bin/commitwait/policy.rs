//! `commitwait policy`.

use commitwait::Policy;
use commitwait::replication::AlertKind;
use commitwait::wal::Role;

use crate::access::ConnectArgs;
use crate::failure::{Failure, change_outcome, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: ConnectArgs,

    /// The new policy, as in synchronous_standby_names; '' makes commits wait for no standby
    policy: Option<Policy>,
}

pub fn run(Args { node, policy }: Args) -> Result<(), Failure> {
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
