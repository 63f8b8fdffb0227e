//! A node's HTTP interface.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path, RawQuery, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::Result;
use crate::machine::{Change, RequestId, Write};
use crate::store::{Failure, Store};

pub(crate) const REQUEST_ID: &str = "request-id";
pub(crate) const POSITION: &str = "position";
pub(crate) const LEADER: &str = "leader";

pub(crate) const BODY_BYTES_MAX: usize = 64 << 10;
/// The limit for a key, and for a client's name.
pub(crate) const NAME_BYTES_MAX: usize = 256;

type Answer = Result<Response, Failure>;

pub(crate) async fn serve(listener: TcpListener, store: Arc<Store>) -> Result {
    let routes = Router::new()
        .route("/keys/{key}", get(read).put(write).post(write))
        .route("/metrics", get(metrics))
        .route("/status", get(status))
        .route("/snapshot", get(snapshot))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .with_state(store);
    Ok(axum::serve(listener, routes).await?)
}

async fn write(
    State(store): State<Arc<Store>>,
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
    let written = store.write(Write { id, key, change }).await?;
    Ok(([(POSITION, written.position.to_string())], written.length.to_string()).into_response())
}

fn request_id(headers: &HeaderMap) -> Option<RequestId> {
    let (client, number) = headers.get(REQUEST_ID)?.to_str().ok()?.rsplit_once(':')?;
    Some(RequestId { client: client.to_owned(), number: number.parse().ok()? })
}

async fn read(
    State(store): State<Arc<Store>>,
    Path(key): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let parse = |query: String| {
        let text = query.strip_prefix("after=").ok_or_else(|| invalid("give after=POSITION"))?;
        text.parse().map_err(invalid)
    };
    let value = store.read(&key, query.map(parse).transpose()?).await?;
    Ok(value.ok_or(StatusCode::NOT_FOUND).into_response())
}

async fn metrics(State(store): State<Arc<Store>>) -> Answer {
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], store.node()?.metrics()).into_response())
}

async fn status(State(store): State<Arc<Store>>) -> Answer {
    let status =
        store.node()?.status().ok_or_else(|| Failure::unavailable("there is no log yet"))?;
    Ok(serde_json::to_string(&status).map_err(Failure::unavailable)?.into_response())
}

async fn snapshot(State(store): State<Arc<Store>>) -> Answer {
    Ok(store.snapshot().encode().map_err(Failure::unavailable)?.into_response())
}

fn invalid(why: impl ToString) -> Failure {
    Failure::Invalid(why.to_string())
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, why) = match &self {
            Failure::Invalid(why) => (StatusCode::BAD_REQUEST, why.as_str()),
            Failure::Unavailable { why, .. } => (StatusCode::SERVICE_UNAVAILABLE, why.as_str()),
            Failure::Unknown => (StatusCode::GATEWAY_TIMEOUT, "outcome unknown"),
            Failure::Superseded => {
                (StatusCode::CONFLICT, "outcome unknown: this client has since made a later write")
            }
            Failure::Abandoned => (StatusCode::GONE, "that position is not part of this log"),
        };
        let leader = match &self {
            Failure::Unavailable { leader: Some(address), .. } => Some([(LEADER, address)]),
            _ => None,
        };
        (status, leader, format!("{why}\n")).into_response()
    }
}
