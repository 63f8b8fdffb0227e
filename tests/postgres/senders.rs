//! Which rows of `pg_stat_replication` count.

use commitwait::Mode::{Apply, Flush};
use commitwait::postgres::{ErrorKind, Monitor, Reader, Token};

use crate::command::pg_wait;
use crate::harness::*;
use crate::support::{Link, Process, Programs, Server};

fn wait_until_claimed(primary: &Server, name: &str, token: Token) {
    let lsn = token.lsn();
    primary.wait_for(&format!(
        "bool_or(flush_lsn >= '{lsn}') FROM pg_stat_replication WHERE application_name = '{name}'"
    ));
}

async fn counting_archives(primary: &Server) -> Monitor {
    Monitor::builder().count_archives(true).connect(&primary.url()).await.unwrap()
}

#[test]
fn real_postgres_logical_senders_and_base_backups_do_not_count() {
    each_version(async |programs| {
        let primary = primary(programs);
        let monitor = counting_archives(&primary).await;
        let out = Programs::temp_dir();
        let named = |program, name| {
            let mut command = primary.client(program);
            command.env("PGAPPNAME", name).arg("--status-interval=1").current_dir(&out);
            command
        };
        primary.sql("SELECT pg_create_logical_replication_slot('s', 'test_decoding')");
        let logical = ["-d", "postgres", "-S", "s", "--start", "-F", "1", "-f", "changes"];
        let _logical = Process::spawn(named("pg_recvlogical", "logical").args(logical));
        let backup = ["-D", "backup", "--checkpoint=fast", "--max-rate=32k"];
        let _backup = Process::spawn(named("pg_basebackup", "backup").args(backup));
        primary.wait_for("count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'");
        let archive = ["-D", ".", "--synchronous"];
        let _archive = Process::spawn(named("pg_receivewal", "archive").args(archive));
        primary.wait_for("count(*) = 3 FROM pg_stat_replication WHERE state = 'streaming'");

        let token = commit(&primary, 1).await;
        // What only stores WAL counts if it is asked for by name.
        succeeds(wait(&monitor, "archive", token, Flush)).await;
        write_wal(&primary, 2000);
        for name in ["logical", "backup", "archive"] {
            wait_until_claimed(&primary, name, token);
        }
        stays_pending(&monitor, &wait(&monitor, "ANY 1 (logical, backup, *)", token, Flush)).await;
    });
}

#[test]
fn real_postgres_a_standby_counts_only_once_it_has_caught_up() {
    each_version(async |programs| {
        let primary = primary(programs);
        let link = Link::to(primary.port());
        let mut a = primary.standby("a", link.port());
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let token = commit(&primary, 1).await;
        wait_until_claimed(&primary, "a", token);
        a.stop();

        // More than the sockets can hold, so that the sender cannot finish.
        write_wal(&primary, 48_000);
        link.stall_after(2 << 20);
        a.start();
        primary.wait_for("bool_and(state = 'catchup') FROM pg_stat_replication");
        wait_until_claimed(&primary, "a", token);
        let pending = wait(&monitor, "a", token, Flush);
        stays_pending(&monitor, &pending).await;
        assert_eq!(monitor.status().standbys[0].state(), "catchup");
        link.resume();
        succeeds(pending).await;
    });
}

#[test]
fn real_postgres_an_archive_counts_only_for_what_it_is_known_to_hold() {
    each_version(async |programs| {
        let primary = primary(programs);
        let (url, monitor) = (primary.url(), counting_archives(&primary).await);
        let early = commit(&primary, 1).await;
        let pending = wait(&monitor, "archive", early, Flush);
        primary.sql("SELECT pg_switch_wal()");
        write_wal(&primary, 1);
        let out = Programs::temp_dir();
        let mut command = primary.client("pg_receivewal");
        command.env("PGAPPNAME", "archive").args(["-D", ".", "--synchronous"]).current_dir(&out);
        let _archive = Process::spawn(&mut command);
        wait_until_claimed(&primary, "archive", early);

        let late = commit(&primary, 2).await;
        succeeds(wait(&monitor, "archive", late, Flush)).await;
        stays_pending(&monitor, &pending).await;
        stays_pending(&monitor, &wait(&monitor, "archive", early, Flush)).await;
        let [early_text, late_text] = [early, late].map(|token| format!("--token={token}"));
        assert_eq!(pg_wait(&[&url, "--policy=archive", "--count-archives", &late_text]).0, 0);
        let args = [&*url, "--policy=archive", "--count-archives", "--timeout=2s", &early_text];
        let (code, _, errors) = pg_wait(&args);
        assert!(code == 3 && errors.contains("it only stores WAL"), "{errors}");

        // The late token covers the early commit too, so by default the archive has no vote.
        let (code, _, errors) = pg_wait(&[&url, "--policy=archive", &late_text]);
        assert!(code == 3 && errors.contains("archive) needs one of"), "{errors}");

        // A monitor that has watched the archive knows more than the last segment.
        write_wal(&primary, 2000);
        wait_until_claimed(&primary, "archive", commit(&primary, 3).await);
        succeeds(wait(&monitor, "archive", late, Flush)).await;
    });
}

#[test]
fn real_postgres_a_standby_counts_only_once_it_is_seen_to_replay() {
    each_version(async |programs| {
        let primary = primary(programs);
        let a = primary.standby("a", primary.port());
        let url = url_of(&[&primary, &a]);
        let (early, early_reader) = (Monitor::connect(&url).await, Reader::connect(&url).await);
        let (early, early_reader) = (early.unwrap(), early_reader.unwrap());
        prove(&early, "a").await;
        let applied = commit(&primary, 1).await;
        succeeds(read(&early_reader, applied)).await;
        pause_replay(&a);
        let flushed = commit(&primary, 2).await;
        succeeds(wait(&early, "a", flushed, Flush)).await;
        assert_eq!(succeeds(read(&early_reader, applied)).await, 1);

        // To a newcomer, a standby from a lost history would look the same.
        let (monitor, reader) = (Monitor::connect(&url).await, Reader::connect(&url).await);
        let (monitor, reader) = (monitor.unwrap(), reader.unwrap());
        let pending = wait(&monitor, "a", flushed, Flush);
        let replicas = monitor.replicas(["a"]).unwrap();
        let reading = tokio::spawn(async move { replicas.wait(applied).await });
        assert_eq!(fails(read(&reader, applied)).await, ErrorKind::OtherHistory);
        stays_pending(&monitor, &pending).await;
        stays_pending(&monitor, &reading).await;
        let status = monitor.status().standbys[0].to_string();
        assert!(status.contains("until it is seen to replay"), "{status}");

        a.sql("SELECT pg_wal_replay_resume()");
        succeeds(pending).await;
        succeeds(reading).await;
        assert_eq!(succeeds(read(&reader, flushed)).await, 1);
    });
}

#[test]
fn real_postgres_standbys_that_share_a_name_count_once() {
    each_version(async |programs| {
        let primary = primary(programs);
        let [older, mut newer] = [(); 2].map(|()| primary.standby("walreceiver", primary.port()));
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        let counting = Monitor::builder().count_duplicate_names(true);
        let counting = counting.connect(&primary.url()).await.unwrap();

        let token = commit(&primary, 1).await;
        succeeds(wait(&counting, "ANY 2 (*)", token, Apply)).await;
        assert!(has_row(&older, 1) && has_row(&newer, 1));
        stays_pending(&monitor, &wait(&monitor, "ANY 2 (*)", token, Flush)).await;

        let (url, two) = (primary.url(), "--policy=ANY 2 (*)");
        let (code, _, errors) = pg_wait(&[&url, "--policy=*"]);
        assert!(code == 0 && errors.contains("share a name"), "{errors}");
        let (code, _, errors) = pg_wait(&[&url, two, "--count-duplicate-names"]);
        assert_eq!((code, &*errors), (0, ""));

        // Either can cast the vote, but a reader could be sent to the one that is behind.
        newer.pause();
        let token = commit(&primary, 2).await;
        succeeds(wait(&monitor, "walreceiver", token, Apply)).await;
        let replicas = monitor.replicas(["walreceiver"]).unwrap();
        let reading = tokio::spawn(async move { replicas.wait(token).await });
        stays_pending(&monitor, &reading).await;
        newer.resume();
        succeeds(reading).await;
        assert!(has_row(&newer, 2));
    });
}
