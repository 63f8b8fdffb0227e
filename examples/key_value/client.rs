//! A client, which goes where a refusal points, or else tries the nodes in turn.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Method, Request, Response, StatusCode};
use commitwait::replication::{Position, Status};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::http::{LEADER, POSITION, REQUEST_ID};
use crate::machine::{Change, RequestId, Write};
use crate::settings::Member;
use crate::snapshot::Snapshot;
use crate::store::Written;

/// How long a node has to answer, at first and at the longest. It doubles after each silence.
const ANSWER_TIMEOUT: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(4)];
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Sends single requests to single nodes, with no timeout.
#[derive(Clone)]
pub(crate) struct Http(legacy::Client<HttpConnector, Body>);

impl Http {
    pub(crate) fn new() -> Http {
        Http(legacy::Client::builder(TokioExecutor::new()).build_http())
    }

    pub(crate) async fn send(&self, to: &Member, call: &Call) -> Result<Response<Bytes>> {
        let mut request =
            Request::builder().method(&call.method).uri(format!("http://{}{}", to.http, call.path));
        if let Some(RequestId { client, number }) = &call.id {
            request = request.header(REQUEST_ID, format!("{client}:{number}"));
        }
        let request = request.body(Body::from(call.body.clone()))?;
        let (head, body) = self.0.request(request).await?.into_parts();
        Ok(Response::from_parts(head, to_bytes(Body::new(body), usize::MAX).await?))
    }

    pub(crate) async fn status(&self, of: &Member) -> Result<Status> {
        Ok(serde_json::from_str(text(&self.send(of, &Call::new(Method::GET, "/status")).await?)?)?)
    }

    pub(crate) async fn snapshot(&self, of: &Member) -> Result<Snapshot> {
        let response = self.send(of, &Call::new(Method::GET, "/snapshot")).await?;
        Snapshot::decode(text(&response)?.as_bytes())
    }
}

/// A request that can be sent to any node.
pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) id: Option<RequestId>,
    pub(crate) body: String,
}

impl Call {
    pub(crate) fn new(method: Method, path: impl Into<String>) -> Call {
        Call { method, path: path.into(), id: None, body: String::new() }
    }

    pub(crate) fn read(key: &str, after: Option<Position>) -> Call {
        let query = after.map_or(String::new(), |position| format!("?after={position}"));
        Call::new(Method::GET, format!("/keys/{key}{query}"))
    }

    pub(crate) fn write(Write { id, key, change }: Write) -> Call {
        let (method, body) = match change {
            Change::Set(text) => (Method::PUT, text),
            Change::Append(text) => (Method::POST, text),
        };
        Call { method, path: format!("/keys/{key}"), id: Some(id), body }
    }
}

/// Returns the body of a success.
fn text(response: &Response<Bytes>) -> Result<&str> {
    let text = str::from_utf8(response.body())?;
    match response.status() {
        StatusCode::OK => Ok(text),
        status => Err(format!("{status}: {}", text.trim_end()).into()),
    }
}

/// Its calls never give up, so put a timeout around them. Keys must be safe in a URL's path.
pub(crate) struct Client {
    http: Http,
    members: Vec<Member>,
    /// The node to try first, which is the one that served the last request.
    next: usize,
    last_id: RequestId,
}

impl Client {
    /// No other client may have had this `name`.
    pub(crate) fn new(name: &str, members: Vec<Member>) -> Client {
        let last_id = RequestId { client: name.to_owned(), number: 0 };
        Client { http: Http::new(), members, next: 0, last_id }
    }

    /// Sends the next request to this node first.
    pub(crate) fn prefer(&mut self, node: usize) {
        self.next = node;
    }

    /// Numbers a write. It can be sent any number of times, until the next is sent.
    pub(crate) fn prepare(&mut self, key: &str, change: Change) -> Write {
        self.last_id.number += 1;
        Write { id: self.last_id.clone(), key: key.to_owned(), change }
    }

    pub(crate) async fn write(&mut self, write: &Write) -> Result<Written> {
        let response = self.call(&Call::write(write.clone())).await?;
        let length = text(&response)?.parse()?;
        let position = response.headers().get(POSITION).ok_or("the answer has no position")?;
        Ok(Written { length, position: position.to_str()?.parse()? })
    }

    /// Reads the latest value, or with `after` one that is no older than that write.
    pub(crate) async fn read(
        &mut self,
        key: &str,
        after: Option<Position>,
    ) -> Result<Option<String>> {
        let response = self.call(&Call::read(key, after)).await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => Ok(Some(text(&response)?.to_owned())),
        }
    }

    /// Sends `call` until a node gives an answer that another try would not change.
    async fn call(&mut self, call: &Call) -> Result<Response<Bytes>> {
        let mut limit = ANSWER_TIMEOUT[0];
        loop {
            let member = self.members.get(self.next).ok_or("there is no such node")?;
            let mut leader = None;
            match timeout(limit, self.http.send(member, call)).await {
                Ok(Ok(response)) if !response.status().is_server_error() => return Ok(response),
                Ok(Err(error)) if error.is::<axum::http::Error>() => return Err(error),
                Ok(refusal) => {
                    leader = refusal.ok().and_then(|refusal| self.leader_in(&refusal));
                    sleep(RETRY_PAUSE).await;
                }
                Err(_) => limit = ANSWER_TIMEOUT[1].min(2 * limit),
            }
            self.next = leader.unwrap_or((self.next + 1) % self.members.len());
        }
    }

    /// Returns the member that a refusal names.
    fn leader_in(&self, refusal: &Response<Bytes>) -> Option<usize> {
        let address = refusal.headers().get(LEADER)?.to_str().ok()?.parse().ok()?;
        self.members.iter().position(|member| member.http == address)
    }
}
