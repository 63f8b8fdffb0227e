//! `commitwait slot`.

use commitwait::replication::StreamKind;
use serde_json::json;

use crate::commands::status::describe_slot;
use crate::failure::{Failure, change_outcome, print};
use crate::flags::access::ConnectArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a line for each slot
    List {
        #[command(flatten)]
        node: ConnectArgs,

        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Create a slot, which keeps the log from now on for a client that is away
    Create {
        #[command(flatten)]
        node: ConnectArgs,

        /// 1 to 63 lower-case letters, digits and underscores
        name: String,

        /// Make it a slot for a logical client, such as pg_recvlogical
        #[arg(long)]
        logical: bool,
    },
    /// Drop a slot that is not in use, so that the log which it kept can be trimmed
    Drop {
        #[command(flatten)]
        node: ConnectArgs,

        /// The slot's name
        name: String,
    },
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.action {
        Action::List { node, json } => {
            let slots = node.run(false, async |client| client.status().await)?.slots;
            match json {
                true => print(json!(slots)),
                false => slots.iter().map(describe_slot).try_for_each(print),
            }
        }
        Action::Create { node, name, logical } => {
            let kind = if logical { StreamKind::Logical } else { StreamKind::Physical };
            let created =
                node.run(false, async |client| Ok(client.create_slot(&name, kind).await))?;
            let restart = change_outcome(created, "list the slots")?;
            print(format_args!("slot {name} keeps the log from {restart}"))
        }
        Action::Drop { node, name } => {
            let dropped = node.run(false, async |client| Ok(client.drop_slot(&name).await))?;
            change_outcome(dropped, "list the slots")?;
            print(format_args!("slot {name} is dropped"))
        }
    }
}
