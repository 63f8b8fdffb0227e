//! Commands, standings and URLs.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::fuzz::{Input, reach};
use crate::quoting::quote;
use crate::replication::proto::standing::text::Text;
use crate::replication::proto::standing::{Change, Standing};
use crate::replication::proto::takeover::{Answer, CHECKS, Reached, decide};
use crate::replication::proto::wire::command::Command;
use crate::replication::{PolicyInForce, Url};
use crate::{Lsn, Policy};

/// Each command, for a log with this `epoch`. Those that stream start at `lsn`.
pub(super) fn commands(lsn: Lsn, epoch: u64) -> Vec<String> {
    let streams = [
        format!("START_REPLICATION {lsn} TIMELINE 1"),
        format!("START_REPLICATION PHYSICAL {lsn} (epoch '{epoch}', first '0/40000000')"),
        format!("START_REPLICATION SLOT p PHYSICAL {lsn}"),
        format!("START_REPLICATION SLOT \"own\" {lsn} (epoch '{epoch}', first '{lsn}')"),
        format!(
            "START_REPLICATION {lsn} (epoch '{epoch}', first '{lsn}', membership 'unconfirmed')"
        ),
        format!("START_REPLICATION LOGICAL {lsn}"),
        format!("START_REPLICATION SLOT l LOGICAL {lsn} (\"a\" 'b', c)"),
    ];
    let others = [
        "IDENTIFY_SYSTEM;",
        "IDENTIFY_LOG",
        "IDENTIFY_NODE",
        "PROMISE 'ff' 2 'b' 'ANY 2 (a, b, c)'",
        "ANNOUNCE_TERM 'ff' 2",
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
    streams.into_iter().chain(others.map(String::from)).collect()
}

pub(crate) fn command(input: &mut Input<'_>) {
    let text = input.text(&commands(Lsn::new(0x16_B374_D848), 7));
    match Command::parse(&text) {
        Ok(Command::Start(start)) => {
            reach("a stream");
            assert_eq!(Command::parse(&start.to_string()).ok(), Some(Command::Start(start)));
        }
        Ok(_) => reach("another command"),
        Err(error) => assert!(error.to_string().len() < 1000, "{error}"),
    }
    // Whatever it holds, a quoted text stays one word.
    let set = format!("SET synchronous_standby_names = {}", quote(&text, '\''));
    assert_eq!(Command::parse(&set).ok(), Some(Command::SetPolicy(text, Change::AtOnce)));
    standing(input);
}

/// A standing comes from a peer as well as from the disk, and a take-over is decided on it.
fn standing(input: &mut Input<'_>) {
    let text = input.text(&[
        "name 'a' promised 3 led 1 policies 2 1 2 2 2 'b' 'ANY 2 (a, b, c)' 2 - '' promises 1 3 'c' '*' \
         membership counts admitted 1 'b' rewinds 0",
    ]);
    let Some(mut standing) = Standing::from_text(&text) else { return };
    reach("a standing");
    assert_eq!(Standing::from_text(&standing.to_text()).as_ref(), Some(&standing));
    let proposal =
        PolicyInForce { term: standing.promised + 1, primary: None, policy: Policy::none() };
    _ = decide(
        &proposal,
        &[Answer { standing: standing.clone(), reached: Reached::default() }],
        &CHECKS,
    );
    standing.policies.change(None, proposal.policy, Change::Joint);
    _ = standing.policies.joint();
    standing.policies.settle(&["a"], &["b"]);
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
    crate::fuzz::run_seeded(command, 500, &["a stream", "another command", "a standing"]);
    crate::fuzz::run_seeded(url, 500, &["a URL"]);
}
