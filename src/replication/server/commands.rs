//! What each command does.

use std::sync::Arc;

use super::stream::Stream;
use crate::replication::error::{
    Error, ErrorKind, INSUFFICIENT_PRIVILEGE, Result, UNDEFINED_OBJECT,
};
use crate::replication::net::handshake::{AuthenticatedPeer, SERVER_VERSION};
use crate::replication::node::{Node, Peer};
use crate::replication::proto::rows::{CreatedSlot, Table, row};
use crate::replication::proto::wire::backend::Row;
use crate::replication::proto::wire::command::Command;
use crate::replication::status::PolicyInForce;
use crate::{ConnectError, Policy};

pub(super) enum Answer {
    Empty,
    Done(&'static str),
    Rows(Vec<String>, Vec<Row>),
    Stream(Box<Stream>),
}

impl Answer {
    fn row(columns: &[&str], row: Row) -> Answer {
        Answer::Rows(columns.iter().map(ToString::to_string).collect(), vec![row])
    }

    fn table<T: Table>(rows: &[T]) -> Answer {
        let columns = T::COLUMNS.iter().map(ToString::to_string).collect();
        Answer::Rows(columns, rows.iter().map(T::to_row).collect())
    }
}

pub(super) async fn execute(
    command: Command,
    node: &Arc<Node>,
    client: &AuthenticatedPeer,
    peer: &Arc<Peer>,
) -> Result<Answer> {
    check_allowed(&command, node, client)?;
    let (peer, sends_early) = (Arc::clone(peer), node.sends_early(client.keeps_discards));
    match command {
        Command::Empty => Ok(Answer::Empty),
        // A new `pg_receivewal` starts at this position, and claims to have all that lies before.
        Command::IdentifySystem => Ok(Answer::row(
            &["systemid", "timeline", "xlogpos", "dbname"],
            row![node.wal.id().system_identifier(), 1, node.voting_start(), ?client.database],
        )),
        Command::IdentifyLog => {
            node.with_files(move |node, _| {
                // A new standby will ask for the log from here.
                peer.state().needs = Some(node.wal.start());
                Ok(Answer::table(&[node.lineage(sends_early)]))
            })
            .await
        }
        Command::IdentifyNode => Ok(Answer::table(&[node.identity()])),
        Command::Promise { candidate, .. } if candidate.len() > Policy::MAX_NAME_BYTES => {
            Err(ErrorKind::Invalid.error(ConnectError::NameTooLong))
        }
        Command::Promise { log, term, candidate, policy } => {
            let proposal =
                PolicyInForce { term, primary: Some(candidate), policy: parse(&policy)? };
            Ok(Answer::table(&[node.promise(log, proposal).await?]))
        }
        Command::AnnounceTerm { log, term } => {
            node.learn_term(log, term).await.map(|()| Answer::table(&[node.identity()]))
        }
        Command::Show(name) if name == "status" => {
            // An operator may have freed space or removed tail files since the last look.
            let (transport, node) = (&node.transport, Arc::clone(node));
            transport
                .run_blocking(move || {
                    // A disk that cannot be listed must not hide the status that says why.
                    let _ = node.refresh_alerts();
                    Ok(Answer::table(&[node.status()]))
                })
                .await
        }
        Command::Show(name) => show(&name, node),
        Command::ClearSearchPath => Ok(Answer::row(&["set_config"], row![""])),
        Command::SetPolicy(text, how) => {
            node.set_policy(parse(&text)?, how).await.map(|()| Answer::Done("SET"))
        }
        Command::CreateSlot { name, kind, is_temporary } => {
            let owner = is_temporary.then_some(peer.id);
            let restart = node.create_slot(name.clone(), kind, owner).await?;
            Ok(Answer::table(&[CreatedSlot { name, restart }]))
        }
        Command::ReadSlot(name) => {
            let slot = node.slots.status(&node.wal).into_iter().find(|slot| slot.name == name);
            // `pg_receivewal` reads a slot only when its directory is empty, so it must not be told to
            // start where the slot's last client ended.
            let row = slot.map_or_else(
                || vec![None; 3],
                |slot| row![slot.kind, slot.restart.min(node.voting_start()), 1],
            );
            Ok(Answer::row(&["slot_type", "restart_lsn", "restart_tli"], row))
        }
        Command::DropSlot { name, waits } => {
            match waits {
                true => node.drop_slot_when_free(name, peer.id).await?,
                false => node.drop_slot(name, Some(peer.id)).await?,
            }
            Ok(Answer::Done("DROP_REPLICATION_SLOT"))
        }
        Command::Start(start) => {
            let stream = node
                .with_files(move |node, _| Stream::prepare(node, peer, &start, sends_early))
                .await?;
            Ok(Answer::Stream(Box::new(stream)))
        }
    }
}

/// Fails if `command` is for the admin alone, or would read a log that is held back.
fn check_allowed(command: &Command, node: &Node, client: &AuthenticatedPeer) -> Result<()> {
    let privilege = match command {
        Command::SetPolicy(..) => Some("change the policy"),
        Command::IdentifyNode | Command::Promise { .. } | Command::AnnounceTerm { .. } => {
            Some("take over")
        }
        Command::Start(start) if start.standby.is_some_and(|it| it.fetches) => Some("take over"),
        Command::Empty | Command::Show(_) => None,
        _ if node.is_held_back() => return Err(not_yet()),
        _ => None,
    };
    match privilege {
        Some(what) if !client.is_admin => Err(Error::coded(
            INSUFFICIENT_PRIVILEGE,
            format_args!(
                "only the user admin may {what}, with the admin password that the {} was started with",
                node.role()
            ),
        )),
        _ => Ok(()),
    }
}

pub(super) fn not_yet() -> Error {
    ErrorKind::Unavailable.error("this standby has not reached its primary yet; try again later")
}

fn parse(policy: &str) -> Result<Policy> {
    policy.parse().map_err(|error| ErrorKind::Invalid.error(error))
}

fn show(name: &str, node: &Node) -> Result<Answer> {
    let value = match name {
        "streams" => return Ok(Answer::table(&node.status().streams)),
        "slots" => return Ok(Answer::table(&node.slots.status(&node.wal))),
        "counters" => return Ok(Answer::table(&Vec::from_iter(node.counters()))),
        "synchronous_standby_names" => node.policy().to_string(),
        "server_version" => SERVER_VERSION.to_owned(),
        "data_directory_mode" => "0700".to_owned(),
        "wal_segment_size" => match node.wal.segment_bytes() {
            bytes if bytes >= 1 << 20 => format!("{}MB", bytes >> 20),
            bytes => format!("{}kB", bytes >> 10),
        },
        _ => {
            let known = "SHOW knows status, streams, slots, counters and synchronous_standby_names";
            return Err(Error::coded(UNDEFINED_OBJECT, known));
        }
    };
    Ok(Answer::row(&[name], row![value]))
}
