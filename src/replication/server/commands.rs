//! What each command does.

use std::sync::Arc;

use serde::Serialize;

use super::stream::Stream;
use crate::replication::error::{
    Error, ErrorKind, Result, UNDEFINED_OBJECT, no_log_yet, not_admin,
};
use crate::replication::log::{Log, Peer};
use crate::replication::net::handshake::{AuthenticatedPeer, SERVER_VERSION};
use crate::replication::node::Core;
use crate::replication::proto::identity::Identity;
use crate::replication::proto::rows;
use crate::replication::proto::wire::backend::Row;
use crate::replication::proto::wire::command::{Command, Internal};
use crate::replication::status::Status;

pub(super) enum Answer {
    Empty,
    Done(&'static str),
    Rows(Vec<String>, Vec<Row>),
    Stream(Box<Stream>),
}

impl Answer {
    fn rows(columns: &[&str], rows: Vec<Row>) -> Answer {
        Answer::Rows(columns.iter().map(ToString::to_string).collect(), rows)
    }

    fn row<const N: usize>(columns: [&str; N], row: [Option<String>; N]) -> Answer {
        Answer::rows(&columns, vec![row.into()])
    }

    fn table<T: Serialize>(columns: &[&str], values: &[T]) -> Answer {
        Answer::rows(columns, values.iter().map(|value| rows::fields(value, columns)).collect())
    }

    fn json(value: &impl Serialize) -> Answer {
        Answer::rows(&["json"], rows::json(value))
    }
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// A client that has logged in, and the opening of the log that it is served.
pub(super) struct Session {
    pub(super) node: Arc<Core>,
    pub(super) log: Arc<Log>,
    pub(super) client: AuthenticatedPeer,
    pub(super) peer: Arc<Peer>,
}

impl Session {
    pub(super) async fn execute(&self, command: Command) -> Result<Answer> {
        self.check_allowed(&command)?;
        let Session { node, log, client, peer } = self;
        match command {
            Command::Empty => Ok(Answer::Empty),
            // A new `pg_receivewal` starts at this position, and claims to have all that lies before.
            Command::IdentifySystem => Ok(Answer::row(
                ["systemid", "timeline", "xlogpos", "dbname"],
                [
                    text(log.wal.id().system_identifier()),
                    text(1),
                    text(log.voting_start()),
                    client.database.clone(),
                ],
            )),
            Command::Internal(Internal::Status) => Ok(Answer::json(&self.status().await?)),
            Command::Internal(Internal::IdentifyNode) => {
                Ok(Answer::json(&Identity { denies_asker: !client.is_admin, ..log.identity() }))
            }
            Command::Internal(Internal::IdentifyLog(standby)) => {
                Ok(Answer::json(&self.welcome(standby).await?))
            }
            Command::Internal(Internal::Promise(cluster, set)) => {
                Ok(Answer::json(&node.promise(cluster, set).await?))
            }
            Command::Internal(Internal::AnnounceTerm(cluster, term)) => {
                Ok(Answer::json(&node.learn_term(cluster, term).await?))
            }
            Command::Internal(Internal::Probe) => Ok(Answer::json(&node.probe().await?)),
            Command::Internal(Internal::TakeOver(options)) => {
                Ok(Answer::json(&node.order_take_over(None, options).await?))
            }
            Command::Show(name) => self.show(&name).await,
            Command::ClearSearchPath => Ok(Answer::row(["set_config"], [text("")])),
            Command::SetPolicy(policy, change) => {
                let policy = policy.parse().map_err(|error| ErrorKind::Invalid.error(error))?;
                node.set_policy(log, policy, change).await.map(|()| Answer::Done("SET"))
            }
            Command::CreateSlot { name, kind, is_temporary } => {
                let restart =
                    log.create_slot(name.clone(), kind, is_temporary.then_some(peer.id)).await?;
                let columns = ["slot_name", "consistent_point", "snapshot_name", "output_plugin"];
                Ok(Answer::row(columns, [Some(name), text(restart), None, None]))
            }
            Command::ReadSlot(name) => {
                // `pg_receivewal` reads a slot only when its directory is empty, so it must not be told
                // to start where the slot's last client ended.
                let slot = log.slot_status().into_iter().find(|slot| slot.name == name);
                let row = slot.map(|slot| {
                    [text(slot.kind), text(slot.restart.min(log.voting_start())), text(1)]
                });
                Ok(Answer::row(
                    ["slot_type", "restart_lsn", "restart_tli"],
                    row.unwrap_or_default(),
                ))
            }
            Command::DropSlot { name, waits } => {
                if waits {
                    log.drop_slot_when_free(name, peer.id).await?;
                } else {
                    log.drop_slot(name, Some(peer.id)).await?;
                }
                Ok(Answer::Done("DROP_REPLICATION_SLOT"))
            }
            Command::Start(start) => {
                self.check_may_stream(&start).await?;
                let peer = Arc::clone(peer);
                let stream =
                    log.with_files(move |log, _| Stream::prepare(log, peer, &start)).await?;
                Ok(Answer::Stream(Box::new(stream)))
            }
        }
    }

    /// Fails if `command` is for the admin alone, or would read a log that is held back.
    fn check_allowed(&self, command: &Command) -> Result<()> {
        let privilege = match command {
            Command::SetPolicy(..) => Some("change the policy"),
            Command::Internal(
                Internal::Probe
                | Internal::Promise(..)
                | Internal::AnnounceTerm(..)
                | Internal::TakeOver(_),
            ) => Some("take over"),
            Command::Start(start) if start.standby.is_some_and(|it| it.fetches) => {
                Some("take over")
            }
            Command::Empty
            | Command::Show(_)
            | Command::Internal(Internal::Status | Internal::IdentifyNode) => None,
            _ if self.log.is_held_back() => return Err(no_log_yet()),
            _ => None,
        };
        match privilege {
            Some(what) if !self.client.is_admin => {
                Err(not_admin(what, format_args!("the {}", self.log.role())))
            }
            _ => Ok(()),
        }
    }

    async fn status(&self) -> Result<Status> {
        let (node, log) = (Arc::clone(&self.node), Arc::clone(&self.log));
        let look = move || {
            // An operator may have freed space or removed tail files since the last look. A disk
            // that cannot be listed must not hide the status that says why.
            let _ = log.refresh_alerts();
            Ok(node.status(&log))
        };
        self.node.context.transport.run_blocking(look).await
    }

    async fn show(&self, name: &str) -> Result<Answer> {
        let log = &self.log;
        let value = match name {
            "status" => return Ok(Answer::table(rows::STATUS, &[self.status().await?])),
            "streams" => return Ok(Answer::table(rows::STREAMS, &log.status().streams)),
            "slots" => return Ok(Answer::table(rows::SLOTS, &log.slot_status())),
            "counters" => {
                let rows =
                    log.counters().into_iter().map(|(name, count)| vec![Some(name), text(count)]);
                return Ok(Answer::rows(&["name", "value"], rows.collect()));
            }
            "synchronous_standby_names" => {
                log.quorum().map_or(String::new(), |it| it.policy().to_string())
            }
            "server_version" => SERVER_VERSION.to_owned(),
            "data_directory_mode" => "0700".to_owned(),
            "wal_segment_size" => match log.wal.segment_bytes() {
                bytes if bytes >= 1 << 20 => format!("{}MB", bytes >> 20),
                bytes => format!("{}kB", bytes >> 10),
            },
            _ => {
                let known =
                    "SHOW knows status, streams, slots, counters and synchronous_standby_names";
                return Err(Error::coded(UNDEFINED_OBJECT, known));
            }
        };
        Ok(Answer::row([name], [Some(value)]))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.log.drop_temporary_slots(self.peer.id);
    }
}
