//! A node's HTTP interface.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path, RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use commitwait::replication::StandbyState;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::Result;
use crate::machine::{Change, RequestId, Write};
use crate::node::TakeOverRequest;
use crate::store::{Failure, Role, Store};

pub(crate) const REQUEST_ID: &str = "request-id";
pub(crate) const POSITION: &str = "position";

pub(crate) const BODY_BYTES_MAX: usize = 64 << 10;
/// The limit for a key, and for a client's name.
pub(crate) const NAME_BYTES_MAX: usize = 256;

/// The answer to `GET /status`. The positions are byte offsets in the log.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Status {
    pub(crate) leads: bool,
    /// Whether the node is receiving a primary's log, which keeps that from being trimmed past it.
    pub(crate) streams: bool,
    pub(crate) term: u64,
    /// The latest term that the node has promised to a candidate, or has heard of.
    pub(crate) promised: u64,
    /// Whether the node would count in a take-over.
    pub(crate) counts: bool,
    pub(crate) start: u64,
    pub(crate) flushed: u64,
    pub(crate) applied: u64,
}

#[derive(Clone)]
struct Service {
    store: Arc<Store>,
    take_overs: mpsc::Sender<TakeOverRequest>,
}

type Answer = Result<Response, Failure>;

pub(crate) async fn serve(
    listener: TcpListener,
    store: Arc<Store>,
    take_overs: mpsc::Sender<TakeOverRequest>,
) -> Result {
    let routes = Router::new()
        .route("/keys/{key}", get(read).put(write).post(write))
        .route("/take-over", post(take_over))
        .route("/status", get(status))
        .route("/snapshot", get(snapshot))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .with_state(Service { store, take_overs });
    Ok(axum::serve(listener, routes).await?)
}

async fn write(
    State(service): State<Service>,
    method: Method,
    Path(key): Path<String>,
    headers: HeaderMap,
    text: String,
) -> Answer {
    let id = request_id(&headers).ok_or_else(|| invalid("give a Request-Id of CLIENT:NUMBER"))?;
    if key.len().max(id.client.len()) > NAME_BYTES_MAX {
        return Err(invalid(format!("a key or a client's name may take {NAME_BYTES_MAX} bytes")));
    }
    let change = if method == Method::PUT { Change::Set(text) } else { Change::Append(text) };
    let written = service.store.write(Write { id, key, change }).await?;
    Ok(([(POSITION, written.position.to_string())], written.length.to_string()).into_response())
}

fn request_id(headers: &HeaderMap) -> Option<RequestId> {
    let (client, number) = headers.get(REQUEST_ID)?.to_str().ok()?.rsplit_once(':')?;
    Some(RequestId { client: client.to_owned(), number: number.parse().ok()? })
}

async fn read(
    State(service): State<Service>,
    Path(key): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let parse = |query: String| {
        let text = query.strip_prefix("after=").ok_or_else(|| invalid("give after=POSITION"))?;
        text.parse().map_err(invalid)
    };
    let value = service.store.read(&key, query.map(parse).transpose()?).await?;
    Ok(value.ok_or(StatusCode::NOT_FOUND).into_response())
}

/// Succeeds once this node has committed as the primary.
async fn take_over(State(Service { store, take_overs }): State<Service>) -> Answer {
    let (request, answer) = oneshot::channel();
    take_overs.send(request).await.map_err(unavailable)?;
    let outcome = answer.await.map_err(|_| Failure::Unknown)?;
    if let Err(error) = outcome {
        return Ok((StatusCode::CONFLICT, format!("{error}\n")).into_response());
    }
    let confirmed = async { store.barrier(&store.primary()?).await };
    confirmed.await.map_err(|_| Failure::Unknown)?;
    Ok("this node is the primary\n".into_response())
}

async fn status(State(Service { store, .. }): State<Service>) -> Answer {
    let log = store.role().and_then(|role| match role {
        Role::Primary(primary) => Some(primary.status()),
        Role::Standby(standby) => standby.status(),
    });
    let log = log.ok_or_else(|| unavailable("this node has no open log"))?;
    let status = Status {
        leads: log.is_leading(),
        streams: log.state == Some(StandbyState::Streaming),
        term: log.term,
        promised: log.promised,
        counts: log.counts,
        start: log.start.get(),
        flushed: log.flushed.get(),
        applied: store.applied().get().get(),
    };
    Ok(serde_json::to_string(&status).map_err(unavailable)?.into_response())
}

async fn snapshot(State(service): State<Service>) -> Answer {
    Ok(service.store.snapshot().encode().map_err(unavailable)?.into_response())
}

fn invalid(why: impl ToString) -> Failure {
    Failure::Invalid(why.to_string())
}

fn unavailable(why: impl ToString) -> Failure {
    Failure::Unavailable(why.to_string())
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, why) = match &self {
            Failure::Invalid(why) => (StatusCode::BAD_REQUEST, why.as_str()),
            Failure::Unavailable(why) => (StatusCode::SERVICE_UNAVAILABLE, why.as_str()),
            Failure::Unknown => (StatusCode::GATEWAY_TIMEOUT, "outcome unknown"),
            Failure::Superseded => {
                (StatusCode::CONFLICT, "outcome unknown: this client has since made a later write")
            }
            Failure::Abandoned => (StatusCode::GONE, "that position is not part of this log"),
        };
        (status, format!("{why}\n")).into_response()
    }
}
