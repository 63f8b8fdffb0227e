//! Commands, what nodes say of themselves, and URLs.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::fuzz::{Input, reach};
use crate::quoting::quote;
use crate::replication::Url;
use crate::replication::proto::configuration::{Configuration, MemberSet, NodeId};
use crate::replication::proto::election::Election;
use crate::replication::proto::hard_state::{Cluster, HardState};
use crate::replication::proto::history::History;
use crate::replication::proto::identity::{Activity, Identity};
use crate::replication::proto::progress::Began;
use crate::replication::proto::wire::command::{
    Change, Command, Internal, StandbyOptions, Start, TakeOverOptions,
};
use crate::replication::proto::wire::{from_json, to_json};
use crate::wal::{Epoch, EpochKind, LogId};
use crate::{Lsn, replication::StreamKind};

/// A standby of another log, which knows a configuration and has made a promise.
fn stranger() -> Identity {
    let (cluster, lsn) = (Cluster { log: LogId(255), promotion: 0 }, Lsn::new(1 << 30));
    let set =
        |term| MemberSet::alone(term, NodeId(term), Some("a"), "ANY 2 (a, b, c)".parse().unwrap());
    let epochs = vec![Epoch { counter: 1, id: 7, start: lsn, kind: EpochKind::Restart, term: 1 }];
    let history = History { start: lsn, end: lsn, confirmed: lsn, epochs };
    let mut state =
        HardState { name: Some("b".into()), ..HardState::new(cluster, NodeId(9), lsn, 1) };
    state.configure(&Configuration::first(set(1), history.reached()));
    state.promise(&set(2));
    Identity {
        activity: Activity::Following,
        listens: true,
        state,
        history,
        released: lsn,
        slots: Default::default(),
        advertised: None,
        is_in_contact: false,
        denies_asker: false,
    }
}

/// Each command, for a log with this `epoch`. Those that stream start at `lsn`.
pub(super) fn commands(lsn: Lsn, epoch: u64) -> Vec<String> {
    let ours = |slot: Option<&str>, stored, listens| {
        let began = Began { stored, applied: stored };
        let standby = Some(StandbyOptions { epoch, id: NodeId(9), listens, began, fetches: false });
        Start {
            slot: slot.map(Into::into),
            kind: StreamKind::Physical,
            lsn,
            standby,
            unreleased: false,
        }
        .to_string()
    };
    let streams = [
        format!("START_REPLICATION {lsn} TIMELINE 1"),
        ours(None, Lsn::new(1 << 30), false),
        format!("START_REPLICATION SLOT p PHYSICAL {lsn}"),
        ours(Some("own"), lsn, true),
        format!("START_REPLICATION LOGICAL {lsn} (unreleased)"),
        format!("START_REPLICATION SLOT l LOGICAL {lsn} (\"a\" 'b', c)"),
    ];
    let HardState { cluster, mut proposals, .. } = stranger().state;
    let internal = [
        Internal::Status,
        Internal::IdentifyNode,
        Internal::IdentifyLog(None),
        Internal::IdentifyLog(Some(Box::new(stranger()))),
        Internal::Promise(cluster, proposals.remove(0)),
        Internal::AnnounceTerm(cluster, 2),
        Internal::Probe,
        Internal::TakeOver(TakeOverOptions { if_term: Some(1), ..TakeOverOptions::default() }),
    ];
    let others = [
        "IDENTIFY_SYSTEM;",
        "CHANGE_POLICY 'ANY 1 (a)'",
        "SHOW status",
        "SHOW streams",
        "SHOW slots",
        "SHOW wal_segment_size",
        "SET synchronous_standby_names = 'FIRST 1 (\"it''s\", *)'",
        "SELECT pg_catalog.set_config('search_path', '', false)",
        "CREATE_REPLICATION_SLOT p PHYSICAL (RESERVE_WAL)",
        "CREATE_REPLICATION_SLOT l LOGICAL test_decoding",
        "READ_REPLICATION_SLOT p",
        "DROP_REPLICATION_SLOT p",
    ];
    streams
        .into_iter()
        .chain(internal.map(|it| it.to_string()))
        .chain(others.map(String::from))
        .collect()
}

pub(crate) fn command(input: &mut Input<'_>) {
    let text = input.text(&commands(Lsn::new(0x16_B374_D848), 7));
    match Command::parse(&text, true) {
        Ok(Command::Start(start)) => {
            reach("a stream");
            assert_eq!(Command::parse(&start.to_string(), true).ok(), Some(Command::Start(start)));
        }
        Ok(_) => reach("another command"),
        Err(error) => assert!(error.to_string().len() < 1000, "{error}"),
    }
    // Whatever it holds, a quoted text stays one word.
    let set = format!("SET synchronous_standby_names = {}", quote(&text, '\''));
    assert_eq!(Command::parse(&set, false).ok(), Some(Command::SetPolicy(text, Change::Set)));
    identity(input);
}

/// An identity comes from a peer, and joins and take-overs are decided on it.
fn identity(input: &mut Input<'_>) {
    let text = input.text(&[to_json(&stranger())]);
    let Some(node) = from_json(text.as_bytes()).ok().filter(Identity::is_possible) else { return };
    reach("an identity");
    assert_eq!(from_json::<Identity>(to_json(&node).as_bytes()).unwrap(), node);
    for (own, other) in [(&node, &stranger()), (&stranger(), &node)] {
        _ = (own.outdates(other), own.history.join(own.released, &other.history));
        let mut election = Election::new(own.clone(), None, input.one_in(2));
        election.handle_answer(other.clone());
        _ = election.propose().map_err(|refusal| election.explain(&refusal));
    }
}

pub(crate) fn url(input: &mut Input<'_>) {
    let text = input.text(&[
        "",
        "postgres://me:hunter2@db1:6000",
        "postgresql://me:p%40ss:w@[::1]/db?sslrootcert=ca.pem",
        "postgres://10.0.0.1?user=me&password=hunter2&sslmode=verify-full",
    ]);
    match text.parse::<Url>() {
        Ok(url) => {
            reach("a URL");
            let again: Url = url.to_string().parse().expect(&text);
            assert_eq!((again.to_string(), again.password.is_none()), (url.to_string(), true));
        }
        Err(error) => assert!(!error.to_string().contains("hunter2"), "{error}"),
    }
    let text = text.replace('\0', "");
    let login = format!("postgres://me:{}@db1", utf8_percent_encode(&text, NON_ALPHANUMERIC));
    assert_eq!(
        login
            .parse::<Url>()
            .unwrap()
            .password
            .map(|password| password.read().unwrap())
            .unwrap_or_default(),
        text
    );
}

#[test]
fn any_text_is_parsed_or_refused() {
    crate::fuzz::run_seeded(command, 500, &["a stream", "another command", "an identity"]);
    crate::fuzz::run_seeded(url, 500, &["a URL"]);
}
