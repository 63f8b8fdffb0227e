//! Commands and URLs as text.

use crate::Lsn;
use crate::replication::proto::configuration::NodeId;
use crate::replication::proto::hard_state::Cluster;
use crate::replication::proto::progress::Began;
use crate::replication::proto::wire::command::{Change, Command, Internal, StandbyOptions, Start};
use crate::replication::{Durability, StreamKind, Url};
use crate::wal::LogId;

#[test]
fn commands_parse_as_postgresqls_clients_send_them() {
    let start = |slot: Option<&str>, kind, lsn| {
        Command::Start(Start {
            slot: slot.map(Into::into),
            kind,
            lsn: Lsn::new(lsn),
            standby: None,
            unreleased: false,
        })
    };
    for (text, command) in [
        ("identify_system ;", Command::IdentifySystem),
        ("/* a /* b */ c */ IDENTIFY_SYSTEM; -- d", Command::IdentifySystem),
        ("", Command::Empty),
        (" ; ;\n", Command::Empty),
        ("-- ping", Command::Empty),
        ("/* ping */;", Command::Empty),
        ("DROP_REPLICATION_SLOT v WAIT", Command::DropSlot { name: "v".into(), waits: true }),
        ("START_REPLICATION LOGICAL 0/19", start(None, StreamKind::Logical, 0x18)),
        ("SHOW Wal_Segment_Size", Command::Show("wal_segment_size".into())),
        ("READ_REPLICATION_SLOT \"s\"", Command::ReadSlot("s".into())),
        (
            "SET synchronous_standby_names TO '\"it''s\"'",
            Command::SetPolicy("\"it's\"".into(), Change::Set),
        ),
        ("change_policy 'a'", Command::SetPolicy("a".into(), Change::Begin)),
        ("force_policy ''", Command::SetPolicy(String::new(), Change::Force)),
        ("START_REPLICATION 0/3000000 TIMELINE 1", start(None, StreamKind::Physical, 0x300_0000)),
        (
            "START_REPLICATION SLOT \"logical\" 0/A",
            start(Some("logical"), StreamKind::Physical, 10),
        ),
        (
            "START_REPLICATION SLOT s LOGICAL 0/0 (\"a\" 'b', c)",
            start(Some("s"), StreamKind::Logical, 0),
        ),
    ] {
        assert_eq!(Command::parse(text, false).unwrap(), command, "{text}");
    }
}

#[test]
fn our_own_commands_parse_as_they_print_and_only_from_our_own_clients() {
    let began = Began { stored: Lsn::new(8), applied: Lsn::new(16) };
    let standby = Some(StandbyOptions {
        epoch: u64::MAX,
        id: NodeId(u64::MAX),
        listens: true,
        began,
        fetches: true,
    });
    for (kind, standby, unreleased) in
        [(StreamKind::Physical, standby, false), (StreamKind::Logical, None, true)]
    {
        let ours = Start { slot: Some("s".into()), kind, lsn: Lsn::MAX, standby, unreleased };
        assert_eq!(Command::parse(&ours.to_string(), true).unwrap(), Command::Start(ours));
    }
    let announce = Internal::AnnounceTerm(Cluster { log: LogId(u128::MAX), promotion: 1 }, 7);
    let refusal = Command::parse(&announce.to_string(), false).unwrap_err().to_string();
    assert!(refusal.contains("run the same release on every node"), "{refusal}");
    assert_eq!(Command::parse(&announce.to_string(), true).unwrap(), Command::Internal(announce));
}

#[test]
fn a_wrong_command_says_what_was_expected() {
    for (text, expected) in [
        ("/* open", "runs no SQL"),
        ("SELECT 1", "runs no SQL"),
        ("SHOW 'a", "its end"),
        ("IDENTIFY_SYSTEM now", "nothing more"),
        ("START_REPLICATION 12", "a position"),
        ("START_REPLICATION 0/0 TIMELINE 2", "timeline 1"),
        ("START_REPLICATION 0/0 (epoch '1')", "no options"),
        ("CREATE_REPLICATION_SLOT s TEMPORARY", "PHYSICAL or LOGICAL"),
        ("SET synchronous_standby_names = a", "single quotes"),
    ] {
        let error = Command::parse(text, false).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_url_gives_up_its_parts_but_never_shows_its_password() {
    let url: Url = "postgresql://me:p%40ss:w@[::1]/db?sslrootcert=ca.pem".parse().unwrap();
    assert_eq!(url.user.as_deref(), Some("me"));
    assert_eq!(url.password.as_ref().unwrap().read().unwrap(), "p@ss:w");
    assert_eq!((format!("{url:?}"), url.tls), ("Url(postgres://[::1]:5432)".into(), true));

    for text in [
        "host:5432",
        "http://host",
        "postgres://",
        "postgres://u:hunter2@@host",
        "postgres://u:12/hunter2@host",
        "postgres://u:12?hunter2=x@host",
        "postgres://host:99999",
        "postgres://host?sslmode=hunter2",
    ] {
        assert!(!text.parse::<Url>().unwrap_err().to_string().contains("hunter2"), "{text}");
    }
}

#[test]
fn a_url_lists_hosts_and_names_the_parameter_that_it_cannot_honour() {
    for (text, printed, tls) in [
        ("postgres://a:1,[::1],c:3/db", "postgres://a:1,[::1]:5432,c:3", false),
        ("postgres://me:why?@a?host=b,c&port=7", "postgres://b:7,c:7", false),
        ("postgres://a?password=p@ss==&connect_timeout=3", "postgres://a:5432", false),
        ("postgres://a?sslmode=disable&sslrootcert=ca.pem", "postgres://a:5432", false),
        ("postgres://a?ssl=true", "postgres://a:5432", true),
        ("postgres://a?sslcrl=root.crl", "postgres://a:5432", true),
    ] {
        let url: Url = text.parse().unwrap();
        assert_eq!((&*url.to_string(), url.tls), (printed, tls), "{text}");
    }
    for parameter in [
        "sslmode=prefer",
        "sslmode=",
        "sslnegotiation=direct",
        "channel_binding=require",
        "require_auth=password",
        "keepalives_idle=5",
        "service=ours",
    ] {
        let error = format!("postgres://a?{parameter}").parse::<Url>().unwrap_err().to_string();
        assert!(error.contains(parameter.split('=').next().unwrap()), "{error}");
    }
}

#[test]
fn durabilities_have_both_spellings() {
    for (text, alias) in [
        ("off", "OFF"),
        ("local", "Local"),
        ("remote_write", "write"),
        ("on", "flush"),
        ("remote_apply", "apply"),
    ] {
        assert_eq!(alias.parse::<Durability>().unwrap().to_string(), text);
    }
    assert!("true".parse::<Durability>().is_err());
}
