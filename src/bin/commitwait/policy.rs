//! `commitwait policy`.

use commitwait::Policy;
use commitwait::replication::ErrorKind::{ClosedByPeer, Network, TimedOut};
use commitwait::wal::Role;

use crate::access::ConnectArgs;
use crate::failure::{Failure, print};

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
    match node.run(true, async |client| Ok(client.set_policy(&policy).await))? {
        Err(error) if matches!(error.kind(), Network | TimedOut | ClosedByPeer) => {
            Err(Failure::OutcomeUnknown(format!("outcome unknown: {error}; look at the policy")))
        }
        Err(error) => Err(error.into()),
        Ok(()) => print(policy),
    }
}
