//! What the tests share.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use commitwait::postgres::{Error, ErrorKind, Monitor, Reader, Token};
use commitwait::{Mode, Receipt, WaitError};
use tokio::task::JoinHandle;
use tokio_postgres::{Client, NoTls};

use crate::support::{Link, PATIENCE, Programs, Server};

/// Runs `test` against each version. Its own thread may block; spawned tasks go on meanwhile.
pub(crate) fn each_version(test: impl AsyncFn(&Programs)) {
    each_version_within(PATIENCE, test);
}

/// Like `each_version`, for a test that needs more time before it is taken to hang.
pub(crate) fn each_version_within(limit: Duration, test: impl AsyncFn(&Programs)) {
    for programs in Programs::all() {
        println!("{}", programs.version());
        let runtime = tokio::runtime::Runtime::new().unwrap();
        // The test outlives the timeout, so that its servers print their logs during the panic.
        let mut test = pin!(test(&programs));
        let limited =
            async { tokio::time::timeout(limit, &mut test).await.expect("the test hung") };
        runtime.block_on(limited);
    }
}

/// A primary with an empty table `t`. Nothing here cuts the power, so it need not sync.
pub(crate) fn primary(programs: &Programs) -> Server {
    let settings = "fsync = off\nsynchronous_commit = local\nwal_level = logical";
    let server = Server::primary(programs, settings);
    server.sql("CREATE TABLE t (id int PRIMARY KEY)");
    server
}

/// A primary, the standbys `a` and `b` behind their links, and a monitor that knows all three.
pub(crate) struct Cluster {
    pub(crate) monitor: Monitor,
    pub(crate) a: Server,
    pub(crate) b: Server,
    pub(crate) primary: Server,
    pub(crate) links: [Link; 2],
}

impl Cluster {
    pub(crate) async fn start(programs: &Programs) -> Cluster {
        let primary = primary(programs);
        let links = [(); 2].map(|()| Link::to(primary.port()));
        let (a, b) = (primary.standby("a", links[0].port()), primary.standby("b", links[1].port()));
        let monitor = Monitor::connect(&url_of(&[&primary, &a, &b])).await.unwrap();
        prove(&monitor, "ANY 2 (a, b)").await;
        Cluster { monitor, a, b, primary, links }
    }
}

/// Waits until the monitor counts the standbys that `policy` asks for.
pub(crate) async fn prove(monitor: &Monitor, policy: &str) {
    monitor.require(policy.parse().unwrap()).unwrap().wait_all(Mode::Apply).await.unwrap();
}

/// Waits until the monitor has found the standby `name` among its hosts, which takes a challenge.
pub(crate) async fn identify(monitor: &Monitor, name: &str) {
    // The monitor polls and surveys only while someone waits.
    let demand = wait(monitor, "nobody", monitor.current_token().await.unwrap(), Mode::Flush);
    until(|| monitor.status().standbys.iter().any(|s| s.name() == name && s.is_identified())).await;
    demand.abort();
}

pub(crate) fn url_of(servers: &[&Server]) -> String {
    let hosts: Vec<_> = servers.iter().map(|s| format!("127.0.0.1:{}", s.port())).collect();
    format!("postgres://postgres@{}/postgres", hosts.join(","))
}

pub(crate) async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Commits a row.
pub(crate) async fn commit(server: &Server, id: i32) -> Token {
    let client = connect(&server.url()).await;
    client.execute("INSERT INTO t VALUES ($1)", &[&id]).await.unwrap();
    Token::after_commit(&client).await.unwrap()
}

pub(crate) async fn commit_on(client: &mut Client, id: i32) -> Token {
    let transaction = client.transaction().await.unwrap();
    transaction.batch_execute(&format!("INSERT INTO t VALUES ({id})")).await.unwrap();
    Token::commit(transaction).await.unwrap()
}

pub(crate) fn has_row(server: &Server, id: i32) -> bool {
    server.sql(&format!("SELECT count(*) FROM t WHERE id = {id}")) == "1"
}

pub(crate) fn pause_replay(standby: &Server) {
    standby.sql("SELECT pg_wal_replay_pause()");
    standby.wait_for("pg_get_wal_replay_pause_state() = 'paused'");
}

pub(crate) fn has_flushed(standby: &Server, token: Token) -> bool {
    standby.sql(&format!("SELECT pg_last_wal_receive_lsn() >= '{}'", token.lsn())) == "t"
}

/// Writes and flushes about this many kilobytes of WAL.
pub(crate) fn write_wal(server: &Server, kilobytes: usize) {
    server
        .sql(&format!("SELECT pg_logical_emit_message(true, '', repeat('x', {kilobytes} << 10))"));
}

pub(crate) fn wait(
    monitor: &Monitor,
    policy: &str,
    token: Token,
    mode: Mode,
) -> JoinHandle<Result<Receipt, WaitError>> {
    let requirement = monitor.require(policy.parse().unwrap()).unwrap();
    tokio::spawn(async move { requirement.wait(token, mode).await })
}

pub(crate) fn read(reader: &Reader, token: Token) -> JoinHandle<Result<usize, WaitError>> {
    let reader = reader.clone();
    tokio::spawn(async move { reader.wait(token).await })
}

pub(crate) async fn succeeds<T>(wait: JoinHandle<Result<T, WaitError>>) -> T {
    wait.await.unwrap().unwrap()
}

/// Why a wait ended with its outcome unknown.
pub(crate) async fn fails<T: Debug>(wait: JoinHandle<Result<T, WaitError>>) -> ErrorKind {
    let error = wait.await.unwrap().unwrap_err();
    assert!(error.to_string().starts_with("outcome unknown"), "{error}");
    error.source().unwrap().downcast_ref::<Error>().unwrap().kind()
}

/// Asserts that `wait` outlasts several more polls.
pub(crate) async fn stays_pending<T>(monitor: &Monitor, wait: &JoinHandle<T>) {
    let enough = monitor.status().polls + 6;
    until(|| wait.is_finished() || monitor.status().polls >= enough).await;
    assert!(!wait.is_finished(), "the wait ended: {monitor:#?}");
}

pub(crate) async fn until(mut happened: impl FnMut() -> bool) {
    while !happened() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Reads until each of `hosts` has been chosen, and fails if another is.
pub(crate) async fn spreads_over(reader: &Reader, token: Token, hosts: &[usize]) {
    let (mut chosen, mut reads) = (BTreeSet::new(), 0);
    while chosen.len() < hosts.len() || reads < 10 {
        let host = succeeds(read(reader, token)).await;
        assert!(hosts.contains(&host), "host {host} was chosen: {reader:#?}");
        chosen.insert(host);
        reads += 1;
    }
}
