//! `commitwait take-over`.

use commitwait::Policy;
use commitwait::replication::TakeOver;

use crate::failure::{Failure, change_outcome, print};
use crate::flags::access::ConnectArgs;
use crate::output::escape::escape_lines;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: ConnectArgs,

    /// Do nothing, and exit with 0, if there is a primary that can commit
    #[arg(long)]
    if_no_primary: bool,

    /// Fail unless this is the latest term, as `commitwait status` shows it
    #[arg(long, value_name = "N")]
    if_term: Option<u64>,

    /// The new primary's policy [default: the one in force]
    #[arg(long)]
    policy: Option<Policy>,

    /// Take over even if too few nodes answer; commits may be lost
    #[arg(long)]
    force: bool,

    /// Print what the node would do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(
    Args { node, if_no_primary, if_term, policy, force, dry_run }: Args,
) -> Result<(), Failure> {
    if node.has_several_hosts()? && !if_no_primary {
        let error = "give the address of the one node that is to take over, and not a list";
        return Err(Failure::Usage(error.into()));
    }
    let request = TakeOver::default().force(force).if_no_primary(if_no_primary);
    let request = policy.into_iter().fold(request, TakeOver::policy);
    let request = if_term.into_iter().fold(request, TakeOver::if_term);
    let outcome = if dry_run {
        node.run(true, async |client| client.plan_take_over(&request).await)?
    } else {
        let outcome = node.run(true, async |client| Ok(client.take_over(&request).await))?;
        change_outcome(outcome, "see `commitwait status`")?
    };
    print(escape_lines(&outcome.to_string()))
}
