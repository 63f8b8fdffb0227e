//! One connection, from its handshake to its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::commands::{Answer, Session};
use crate::replication::error::{Error, ErrorKind, Result, log_closed};
use crate::replication::net::handshake::Handshake;
use crate::replication::net::link::Link;
use crate::replication::net::time::within;
use crate::replication::node::Core;
use crate::replication::proto::walsender::End;
use crate::replication::proto::wire::command::{Command, Internal};
use crate::replication::proto::wire::frontend::{
    MESSAGE_BYTES_MAX, NODE_MESSAGE_BYTES_MAX, QUERY, TERMINATE,
};
use crate::replication::proto::wire::{COPY_DATA, COPY_DONE, Frame, backend};
use crate::wal;

pub(super) async fn run(
    mut link: Link,
    is_own_user: io::Result<bool>,
    handshake: Arc<Handshake>,
    timeout: Duration,
    node: Arc<Core>,
) {
    if let Err(error) = serve(&mut link, is_own_user, &handshake, timeout, node).await {
        match error.kind() {
            ErrorKind::ClosedByPeer => tracing::debug!(%error, "a connection has ended"),
            // The log has already reported its damage, and a peer that retries would repeat the event.
            _ if matches!(error.log_error(), Some(wal::Error::Damaged(_))) => {}
            _ => tracing::warn!(%error, "a connection has failed"),
        }
        backend::put_error(&mut link.output, &error, true);
    }
    link.close().await;
}

async fn serve(
    link: &mut Link,
    is_own_user: io::Result<bool>,
    handshake: &Handshake,
    timeout: Duration,
    node: Arc<Core>,
) -> Result<()> {
    let client = within(Some(timeout), "the handshake", handshake.admit(link, is_own_user)).await?;
    let Some(log) = node.log() else { return turn_away(link, &node.why_no_log()) };
    let limit = if client.is_ours { NODE_MESSAGE_BYTES_MAX } else { MESSAGE_BYTES_MAX };
    let session = Session { peer: log.peers.add(client.name.clone()), node, log, client };
    let (log, idle) = (&session.log, session.node.context.settings.limits.peer_timeout);
    loop {
        backend::put_ready(&mut link.output);
        let query = within(idle, "waiting for a command", next_query(link, limit));
        let query = match query.await {
            Ok(Some(query)) => query,
            Ok(None) => return Ok(()),
            // A client that leaves with an answer unread resets its connection, as candidates often do.
            Err(error) if error.kind() == ErrorKind::Network => return turn_away(link, &error),
            Err(error) => return Err(error),
        };
        let command = Command::parse(&query, session.client.is_ours);
        // A node whose log has failed can still say why.
        let only_looks =
            matches!(command, Ok(Command::Show(_) | Command::Internal(Internal::Status)));
        if !(log.is_running() || only_looks && log.wal.failure().is_some()) {
            return turn_away(link, &log_closed());
        }
        let answer = match command {
            // A client that gives up waiting must not have its slot dropped later.
            Ok(command @ Command::DropSlot { waits: true, .. }) => tokio::select! {
                biased;
                answer = session.execute(command) => answer,
                error = link.closed(MESSAGE_BYTES_MAX) => return Err(error),
            },
            Ok(command) => session.execute(command).await,
            Err(error) => Err(error),
        };
        match answer {
            Err(error) => backend::put_error(&mut link.output, &error, false),
            Ok(Answer::Empty) => backend::put_empty_query(&mut link.output),
            Ok(Answer::Done(tag)) => backend::put_complete(&mut link.output, tag),
            Ok(Answer::Rows(columns, rows)) => {
                backend::put_table(&mut link.output, &columns, &rows);
                backend::put_complete(&mut link.output, "SHOW");
            }
            Ok(Answer::Stream(stream)) => match stream.run(link).await {
                Ok(End::CopyDone) => backend::put_stream_end(&mut link.output),
                Ok(End::Terminate) => return Ok(()),
                Ok(End::Finished) => {
                    backend::put_complete(&mut link.output, "COPY 0");
                    return Ok(());
                }
                // The log or its quorum has been closed, or a new epoch has begun.
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    return turn_away(link, &error);
                }
                Err(error) => return Err(error),
            },
        }
    }
}

/// Ends a connection with no warning, for a reason that is normal as nodes start or change their roles.
fn turn_away(link: &mut Link, error: &Error) -> Result<()> {
    tracing::debug!(%error, "a connection has ended");
    backend::put_error(&mut link.output, error, true);
    Ok(())
}

/// Reads the next command. Returns `None` if the client ends the connection instead.
async fn next_query(link: &mut Link, limit: usize) -> Result<Option<String>> {
    loop {
        let mut frame = link.next(|input| Frame::take(input, limit)).await?;
        match frame.tag {
            QUERY => return frame.body.text().map(Some),
            TERMINATE => return Ok(None),
            // The client sent these before it learnt that its stream had ended.
            COPY_DATA | COPY_DONE => {}
            _ => return Err(frame.unexpected()),
        }
    }
}
