//! `commitwait pg-wait` and `pg-token`, run as a deploy script runs them.

use std::net::TcpListener;
use std::process::Command;

use commitwait::Lsn;
use commitwait::postgres::Token;

use crate::harness::*;
use crate::support::Programs;

pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_commitwait"));
    command.env_clear().arg("pg-wait").args(args);
    command
}

/// The exit code, the output and the errors.
pub(crate) fn pg_wait(args: &[&str]) -> (i32, String, String) {
    outcome(&mut command(args))
}

fn pg_token(args: &[&str]) -> (i32, String, String) {
    outcome(Command::new(env!("CARGO_BIN_EXE_commitwait")).env_clear().arg("pg-token").args(args))
}

fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[track_caller]
fn assert_fails(args: &[&str], code: i32, hint: &str) {
    let (actual, output, errors) = pg_wait(args);
    assert_eq!((actual, &*output), (code, ""), "{args:?}: {errors}");
    assert!(errors.contains(hint) && !errors.contains("hunter2"), "{args:?}: {errors}");
}

#[test]
fn wrong_usage_and_a_silent_server_have_their_own_exit_codes() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me:hunter2@{}/db", silent.local_addr().unwrap());
    assert_fails(&[&url], 2, "--policy");
    assert_fails(&[&url, "--policy="], 2, "empty policy");
    assert_fails(&[&url, "--policy=node-1"], 2, "node-1");
    assert_fails(&[&url, "--policy=a", "--mode=local"], 2, "a mode is");
    assert_fails(&[&url, "--policy=a", "--lsn=0/12"], 2, "--lsn");
    assert_fails(&[&url, "--policy=a", "--token=7:00000001:0/1"], 2, "pg_postmaster_start_time()");
    assert_fails(&[&url, "--policy=a", "--token=0/1"], 2, "a token is");
    assert_fails(&[&url, "--policy=a", "--timeout=0s"], 2, "above zero");
    assert_fails(&[&format!("{url}?sslmode=yes"), "--policy=a"], 2, "sslmode is");
    assert_fails(&[&url, "--policy=a", "--timeout=100ms"], 1, "no server answered");
}

#[test]
fn a_connection_string_that_lacks_its_quotes_is_not_echoed() {
    assert_fails(&["host=127.0.0.1", "password=hunter2", "--policy=a"], 2, "quotes");
}

#[test]
fn real_postgres_a_misplaced_password_is_not_echoed() {
    each_version(async |programs| {
        let primary = primary(programs);
        let (url, at) = (primary.url(), format!("host=127.0.0.1 port={}", primary.port()));
        for text in [
            format!("{at} user= password=hunter2"),
            format!("{at} user=postgres;Password=hunter2"),
            format!("{at} user=postgres dbname=postgres://me:hunter2@db"),
            format!("{url}&password=hunter2"),
        ] {
            assert_fails(&[&text, "--policy=a"], 2, "seems to hold a password");
        }
    });
}

#[test]
fn real_postgres_the_command_waits_for_a_position() {
    each_version(async |programs| {
        let Cluster { primary, a, mut b, links: _links, .. } = Cluster::start(programs).await;
        let (url, both) = (primary.url(), "--policy=ANY 2 (a, b)");

        let token = commit(&primary, 1).await;
        let (code, output, errors) = pg_wait(&[&url, both, "--mode=remote_apply", "--timeout=99y"]);
        assert_eq!((code, &*errors), (0, ""));
        assert!(output.trim().parse::<Lsn>().unwrap() >= token.lsn());
        assert!(has_row(&a, 1) && has_row(&b, 1));

        b.pause();
        let later = commit(&primary, 2).await;
        let printed = pg_wait(&[&url, "--policy=a", "--token", &format!("{later}\r\n")]);
        assert_eq!(printed, (0, format!("{}\n", later.lsn()), String::new()));
        assert_fails(&[&url, both, "--timeout=2s"], 3, "\"b\" (streaming)");
        assert_fails(&[&url, both, "--token=1:00000001:0/1:1"], 3, "outcome unknown");
        assert_fails(&[&a.url(), both], 1, "is a standby");
        primary.sql("CREATE ROLE plain LOGIN");
        assert_fails(&[&format!("{url}?user=plain"), both], 1, "GRANT pg_read_all_stats");
    });
}

#[test]
fn the_command_prints_the_query_for_a_token_or_needs_a_server() {
    assert_eq!(pg_token(&["--sql"]), (0, format!("{}\n", Token::SQL), String::new()));
    for args in [&[][..], &["--sql", "host=127.0.0.1"], &["host=127.0.0.1", "password=hunter2"]] {
        let (code, output, errors) = pg_token(args);
        assert!(
            code == 2 && output.is_empty() && !errors.contains("hunter2"),
            "{args:?}: {errors}"
        );
    }
}

#[test]
fn real_postgres_the_command_covers_commits_that_are_not_flushed() {
    each_version(async |programs| {
        let primary = primary(programs);
        // The WAL writer will not flush an asynchronous commit before the test looks.
        primary.configure("wal_writer_delay = 10s\nwal_writer_flush_after = 1GB");
        primary.sql("SELECT pg_reload_conf()");
        let mut a = primary.standby("a", primary.port());
        let url = primary.url();
        let commit_late = |id| {
            primary.sql(&format!("SET synchronous_commit = off; INSERT INTO t VALUES ({id})"));
        };

        commit_late(1);
        assert_eq!(pg_wait(&[&url, "--policy=a", "--mode=apply"]).0, 0);
        assert!(has_row(&a, 1));

        // With the standby away, nothing but the token's own need makes the primary flush.
        a.stop();
        commit_late(2);
        let end: Lsn = primary.sql("SELECT pg_current_wal_insert_lsn()").parse().unwrap();
        let (code, token, errors) = pg_token(&[&url]);
        assert_eq!((code, &*errors), (0, ""));
        assert!(token.parse::<Token>().unwrap().lsn() >= end);
        assert_fails(&[&url, "--policy=a", "--token", &token, "--timeout=2s"], 3, "no standby");
        a.start();
        assert_eq!(pg_wait(&[&url, "--policy=a", "--mode=apply", "--token", &token]).0, 0);
        assert!(has_row(&a, 2));

        // This is the manual's example.
        let mut psql = primary.client("psql");
        psql.args(["-XAtq", "-c", "INSERT INTO t VALUES (3)", "-c", &pg_token(&["--sql"]).1]);
        let token = Programs::output(&mut psql);
        assert_eq!(pg_wait(&[&url, "--policy=a", "--mode=apply", "--token", &token]).0, 0);
        assert!(has_row(&a, 3));
    });
}
