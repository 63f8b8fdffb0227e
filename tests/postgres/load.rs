//! `commitwait load --postgres`.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::tempdir;

use crate::harness::*;
use crate::support::{Link, Pooler, Server};

/// All that a run could leave behind, apart from its sessions.
const STATE: &str = "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_replication_slots), \
    (SELECT count(*) FROM pg_db_role_setting), (SELECT count(*) FROM pg_prepared_xacts), \
    (SELECT md5(string_agg(name || setting, '' ORDER BY name)) FROM pg_file_settings)";
const SESSIONS: &str = "FROM pg_stat_activity WHERE application_name = 'commitwait'";

fn start(dir: &Path, url: &str, flags: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_commitwait"));
    command.env_clear().current_dir(dir).args(["load", "--postgres", url]);
    command.args(flags.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// Returns the output and the errors of a run that must end with `code`.
#[track_caller]
fn finish(child: Child, code: i32) -> (String, String) {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    assert_eq!(output.status.code(), Some(code), "{stdout}{stderr}");
    (stdout, stderr)
}

#[track_caller]
fn assert_refused(child: Child, code: i32, hint: &str) {
    let (stdout, stderr) = finish(child, code);
    assert!(stdout.is_empty() && stderr.contains(hint) && !stderr.contains("hunter2"), "{stderr}");
}

fn json(child: Child, code: i32) -> Value {
    serde_json::from_str(&finish(child, code).0).unwrap()
}

fn set_synchronous(primary: &Server, names: &str) {
    primary.configure(&format!("synchronous_standby_names = '{names}'"));
    primary.sql("SELECT pg_reload_conf()");
    primary.wait_for(&format!("current_setting('synchronous_standby_names') = '{names}'"));
}

#[test]
fn flags_and_scripts_that_cannot_work_are_refused_before_connecting() {
    let (dir, silent) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("postgres://me:hunter2@{}/db", silent.local_addr().unwrap());
    for (name, text) in [
        ("empty", b"-- nothing\r\n".to_vec()),
        ("pgbench", b"\\set id random(1, 9)\nSELECT :id".to_vec()),
        ("utf16", b"\xff\xfeS\0".to_vec()),
        ("large", vec![b';'; (1 << 20) + 1]),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    for (flags, hint) in [
        ("--in-memory", "cannot be used with"),
        ("--kill-standby a@1s", "cannot be used with"),
        ("--durability local", "nothing to compare"),
        ("--pool 0", "1..=10000"),
        ("--pool 10001", "1..=10000"),
        ("--script missing", "cannot be read"),
        ("--script empty", "has no statement"),
        ("--script pgbench", "is not SQL"),
        ("--script utf16", "UTF-8"),
        ("--script large", "1 MiB"),
    ] {
        assert_refused(start(dir.path(), &url, flags), 2, hint);
    }
}

#[test]
fn real_postgres_load_compares_the_ways_and_each_waits_for_what_it_says() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let link = Link::to(primary.port());
        let _a = primary.standby("a", link.port());
        let load = |flags: &str| start(dir.path(), &primary.url(), &format!("--pool 2 {flags}"));

        let (text, errors) = finish(load("-c 1,4 -d 40ms"), 0);
        assert!(errors.contains("writes WAL"), "{errors}");
        for words in ["not run: synchronous_standby_names is empty", "ANY 1 (*)", "rate of local"] {
            assert!(text.contains(words), "{text}");
        }
        // A synchronous commit would hang here, and its backend would outlive the command.
        set_synchronous(&primary, "gone");
        assert!(json(load("-c 2 -d 40ms --policy a --json"), 0)["synchronous"].is_null());

        set_synchronous(&primary, "a");
        primary.wait_for("bool_and(sync_state = 'sync') FROM pg_stat_replication");
        link.set_round_trip(Duration::from_millis(30));
        let report = json(load("-c 4 -d 100ms --json --chart ways.svg"), 0);
        assert_eq!((&report["pool"], &report["standbys"]), (&2.into(), &1.into()));
        for way in [&report, &report["synchronous"]] {
            assert!(way["latency_us"]["min"].as_f64().unwrap() >= 29_000.0, "{report}");
        }
        assert!(report["local"]["commits"].as_u64().unwrap() >= 8, "{report}");
        let svg = fs::read_to_string(dir.path().join("ways.svg")).unwrap();
        for name in ["local", "synchronous", "futures"] {
            assert_eq!(svg.lines().filter(|&line| line == name).count(), 2);
        }

        // Three commits fall due in 3 ms of each turn, and one client needs a round trip for each.
        let (_, errors) = finish(load("-c 1 -d 6ms --rate 1000 --json"), 0);
        for name in ["synchronous", "futures"] {
            assert!(errors.contains(&format!("the rate of `{name}` was NOT KEPT")), "{errors}");
        }
    });
}

#[test]
fn real_postgres_load_runs_a_script_and_names_what_cannot_work() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let url = primary.url();
        let load = |url: &str, flags: &str| start(dir.path(), url, &format!("-c 3 {flags}"));
        assert_refused(load(&url, ""), 1, "no standby is connected");
        let a = primary.standby("a", primary.port());
        primary.sql("CREATE ROLE plain LOGIN; CREATE TABLE s (id serial CHECK (id < 1e6))");
        assert_refused(load(&url.replace("postgres@", "plain@"), ""), 1, "pg_read_all_stats");
        assert_refused(load(&a.url(), ""), 1, "standby");
        assert_refused(load(&url, "--policy b"), 1, "\"a\" (streaming)");
        assert_refused(load(&url, "--policy="), 2, "empty policy");
        assert_refused(load(&url, "--pool 10000"), 1, "a pool of 10000");
        primary.wait_for(&format!("count(*) = 0 {SESSIONS}"));

        let script = |sql: &str, flags: &str| {
            fs::write(dir.path().join("s.sql"), sql).unwrap();
            load(&url, &format!("--pool 2 --script s.sql {flags}"))
        };
        let insert = "INSERT INTO s DEFAULT VALUES";
        let mut longest = format!("\u{feff}BEGIN;\r\n{insert};\r\nCOMMIT;\r\n");
        longest += &" ".repeat((1 << 20) - longest.len());
        for sql in [insert, &longest] {
            primary.sql("TRUNCATE s");
            let report = json(script(sql, "-d 40ms --json"), 0);
            let commits = [&report, &report["local"]].map(|way| way["commits"].as_u64().unwrap());
            // The script is checked for each of the two ways, and committed before each of four turns.
            assert_eq!(
                primary.sql("SELECT count(*) - 6 FROM s"),
                (commits[0] + commits[1]).to_string()
            );
        }
        assert_refused(
            script("INSERT INTO nowhere VALUES (1)", ""),
            1,
            "\"nowhere\" does not exist",
        );
        assert_refused(script(&format!("{insert};\nSELECT :id"), ""), 1, "line 2: syntax error");
        for (sql, hint) in [
            (format!("BEGIN; {insert}"), "must end with COMMIT"),
            ("BEGIN; SELECT 1; COMMIT".into(), "writes nothing"),
            (format!("DO $$ BEGIN {insert}; COMMIT; END $$"), "a DO block commits"),
            ("DELETE FROM s WHERE id < 0".into(), "writes nothing"),
            (format!("SET synchronous_commit = on; {insert}"), "leave synchronous_commit"),
            (
                format!("BEGIN; SET LOCAL synchronous_commit = off; {insert}; END"),
                "leave synchronous_commit",
            ),
        ] {
            assert_refused(script(&sql, ""), 2, hint);
        }

        // Every other attempt is a serialization failure.
        primary.sql("CREATE SEQUENCE tries; TRUNCATE s");
        let conflict = "DO $$ BEGIN IF nextval('tries') > 2 AND currval('tries') % 2 = 0 THEN \
            RAISE serialization_failure; END IF; END $$";
        let report =
            json(script(&format!("BEGIN; {insert}; {conflict}; COMMIT"), "-d 40ms --json"), 0);
        let sum = |name| report[name].as_u64().unwrap() + report["local"][name].as_u64().unwrap();
        assert!(sum("retries") > 0, "{report}");
        assert_eq!(primary.sql("SELECT count(*) - 6 FROM s"), sum("commits").to_string());

        primary.sql("SELECT setval('s_id_seq', 999989)");
        let report = json(script(insert, "-d 1h --json"), 1);
        assert!(report["error"].as_str().unwrap().contains("check constraint"), "{report}");
        assert_eq!(report["local"]["commits"], 7);
    });
}

#[test]
fn real_postgres_load_refuses_unlogged_writes_while_another_session_writes_wal() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let _a = primary.standby("a", primary.port());
        primary.sql("CREATE UNLOGGED TABLE u (id int); CREATE TABLE s AS SELECT 1 AS id");
        let other = connect(&primary.url()).await;
        let write = "DO $$ BEGIN LOOP \
            PERFORM pg_logical_emit_message(false, '', ''), pg_sleep(0.001); END LOOP; END $$";
        tokio::spawn(async move { other.batch_execute(write).await });
        let wait_for_other = "DO $$ DECLARE seen pg_lsn := pg_current_wal_insert_lsn(); BEGIN \
            WHILE pg_current_wal_insert_lsn() = seen LOOP PERFORM pg_sleep(0.001); END LOOP; END $$";
        let script = |sql: &str| {
            fs::write(dir.path().join("s.sql"), format!("{sql}; {wait_for_other}")).unwrap();
            start(dir.path(), &primary.url(), "-c 1 --pool 1 -d 2ms --script s.sql")
        };
        for sql in [
            "INSERT INTO u VALUES (1)",
            "DELETE FROM s WHERE id < 0; INSERT INTO u SELECT id FROM s",
            "CREATE TEMP TABLE IF NOT EXISTS x (id int); INSERT INTO x VALUES (1)",
        ] {
            assert_refused(script(sql), 2, "only in unlogged or temporary tables");
        }
        for sql in [
            "INSERT INTO u VALUES (1); UPDATE s SET id = 1",
            "SELECT pg_logical_emit_message(true, '', count(*)::text) FROM u",
        ] {
            finish(script(sql), 0);
        }
    });
}

#[test]
fn real_postgres_load_runs_a_script_again_after_a_deadlock() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let _a = primary.standby("a", primary.port());
        primary.sql("ALTER ROLE postgres SET deadlock_timeout = '10ms'");
        // The first two commits of the local turn, which are the fourth and fifth in all, each take
        // a lock, wait until the other has its own, and then ask for that.
        let cross = "DO $$ DECLARE n int := currval('n'); BEGIN IF n IN (4, 5) THEN \
            PERFORM pg_advisory_xact_lock(n); \
            WHILE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 9 - n) \
            LOOP PERFORM pg_sleep(0.001); END LOOP; \
            PERFORM pg_advisory_xact_lock(9 - n); END IF; END $$";
        let body = format!("INSERT INTO t VALUES (nextval('n')); {cross}");
        for script in [format!("BEGIN; {body}; COMMIT"), body] {
            primary.sql("DROP SEQUENCE IF EXISTS n; CREATE SEQUENCE n; TRUNCATE t");
            fs::write(dir.path().join("s.sql"), script).unwrap();
            let flags = "-c 2 --pool 2 -d 40ms --script s.sql --json";
            let report = json(start(dir.path(), &primary.url(), flags), 0);
            assert_eq!((&report["local"]["retries"], &report["retries"]), (&1.into(), &0.into()));
            let commits = [&report, &report["local"]].map(|way| way["commits"].as_u64().unwrap());
            let rows = primary.sql("SELECT count(*) - 6 FROM t");
            assert_eq!(rows, (commits[0] + commits[1]).to_string());
        }
    });
}

#[test]
fn real_postgres_load_leaves_nothing_behind_when_it_is_killed() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let _a = primary.standby("a", primary.port());
        set_synchronous(&primary, "a");
        fs::write(dir.path().join("slow.sql"), "INSERT INTO t SELECT 1 FROM pg_sleep(3600)")
            .unwrap();
        let before = primary.sql(STATE);
        for (flags, signal, running) in [
            (
                "",
                Signal::KILL,
                "count(*) = 3 FROM pg_stat_activity WHERE query LIKE 'SELECT pg_log%'",
            ),
            (
                "",
                Signal::INT,
                "count(*) = 3 FROM pg_stat_activity WHERE query LIKE 'SELECT pg_log%'",
            ),
            (
                "--script slow.sql",
                Signal::KILL,
                "count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
            ),
        ] {
            let child = start(dir.path(), &primary.url(), &format!("-c 9 --pool 3 -d 1h {flags}"));
            primary.wait_for(running);
            kill_process(Pid::from_child(&child), signal).unwrap();
            let code = child.wait_with_output().unwrap().status.code();
            assert_eq!(code, (signal == Signal::INT).then_some(1));
            primary.wait_for(&format!("count(*) = 0 {SESSIONS}"));
            assert_eq!(primary.sql(STATE), before);
        }
        assert!(!has_row(&primary, 1));
    });
}

#[test]
fn real_postgres_load_ends_its_sessions_that_wait_for_a_lost_standby() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let mut a = primary.standby("a", primary.port());
        set_synchronous(&primary, "a");
        a.pause();
        // The futures' policy is met by another standby, so only the server's own commit hangs.
        let _b = primary.standby("b", primary.port());
        let child = start(dir.path(), &primary.url(), "-c 2 --pool 2 --policy b -d 1h");
        primary.wait_for(&format!("count(*) > 0 {SESSIONS} AND wait_event = 'SyncRep'"));
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        assert_refused(child, 1, "interrupted");
        primary.wait_for(&format!("count(*) = 0 {SESSIONS}"));
    });
}

#[test]
fn real_postgres_load_notices_a_standby_that_left_during_another_turn() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let mut a = primary.standby("a", primary.port());
        // The first commit of the local turn, which is the fourth in all, waits for the standby to go.
        primary.sql("CREATE SEQUENCE n");
        let script = "INSERT INTO t VALUES (nextval('n')); DO $$ BEGIN \
            WHILE currval('n') = 4 AND EXISTS (SELECT FROM pg_stat_get_wal_senders()) LOOP \
            PERFORM pg_sleep(0.01); END LOOP; END $$";
        fs::write(dir.path().join("s.sql"), script).unwrap();
        let child =
            start(dir.path(), &primary.url(), "-c 1 --pool 1 -d 40ms --script s.sql --json");
        primary.wait_for("last_value = 4 FROM n");
        a.crash();
        let report = json(child, 1);
        assert!(report["error"].as_str().unwrap().ends_with("no standby is connected"), "{report}");
        assert!(report["local"]["commits"].as_u64().unwrap() > 0, "{report}");
    });
}

#[test]
fn real_postgres_load_notices_that_the_server_no_longer_waits() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let _a = primary.standby("a", primary.port());
        set_synchronous(&primary, "a");
        // The first commit of the local turn, which is the fifth in all, waits for row 0.
        primary.sql("CREATE SEQUENCE n");
        let script = "INSERT INTO t VALUES (nextval('n')); DO $$ BEGIN \
            WHILE currval('n') = 5 AND NOT EXISTS (SELECT FROM t WHERE id = 0) LOOP \
            PERFORM pg_sleep(0.01); END LOOP; END $$";
        fs::write(dir.path().join("s.sql"), script).unwrap();
        let child =
            start(dir.path(), &primary.url(), "-c 1 --pool 1 -d 40ms --script s.sql --json");
        primary.wait_for("last_value = 5 FROM n");
        set_synchronous(&primary, "");
        primary.sql("INSERT INTO t VALUES (0)");
        let report = json(child, 1);
        assert_eq!(report["error"], "synchronous_standby_names: it has changed since the start");
        assert!(report["synchronous"].is_null() && report["local"].is_object(), "{report}");
    });
}

#[test]
fn real_postgres_behind_pgbouncer_load_is_refused() {
    each_version(async |programs| {
        let (dir, primary) = (tempdir().unwrap(), primary(programs));
        let pooler = Pooler::start(programs, primary.port(), "transaction");
        assert_refused(start(dir.path(), &pooler.url(), ""), 2, "connect to the server itself");
    });
}
