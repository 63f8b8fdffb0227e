//! PostgreSQL's own programs, unmodified, as clients.

use std::fs;
use std::path::Path;
use std::process::Command;

use commitwait::Lsn;
use tempfile::TempDir;

use crate::node::{Node, stdout};
use crate::security::secure_primary;
use crate::support::{Programs, wait_until};

const SEGMENT_BYTES: u64 = 1 << 20;

struct Scene {
    programs: Programs,
    primary: Node,
    dir: TempDir,
}

fn for_each_version(flags: &str, test: impl Fn(Scene)) {
    for programs in Programs::all() {
        println!("{}", programs.version());
        let dir = Programs::temp_dir();
        let primary = start_primary(dir.path(), flags);
        test(Scene { programs, primary, dir });
    }
}

fn start_primary(dir: &Path, flags: &str) -> Node {
    Node::start(dir, &format!("primary --dir p --segment-bytes 1MB --listen 127.0.0.1:0 {flags}"))
}

impl Scene {
    fn client(&self, program: &str, flags: &str) -> Command {
        let mut command = self.programs.client(program);
        command.args(["-h", "127.0.0.1", "-U", "u", "-p", &self.primary.port.to_string()]);
        command.args(flags.split_whitespace()).current_dir(&self.dir);
        command
    }

    fn receive_wal(&self, flags: &str) -> Node {
        let received = self.dir.path().join("received");
        fs::create_dir_all(&received).unwrap();
        Node::spawn(
            &mut self.client("pg_receivewal", &format!("-D received -n --synchronous {flags}")),
        )
    }

    /// `pg_receivewal`'s files must be the primary's, from its first up to `end`.
    fn assert_same_bytes(&self, end: Lsn) {
        for base in (1 << 30..end.get()).step_by(SEGMENT_BYTES as usize) {
            let name =
                format!("received/00000001{:08X}{:08X}", base >> 32, base / SEGMENT_BYTES % 4096);
            let read = |name: String| fs::read(self.dir.path().join(name));
            // A file may be renamed between the two reads, so its earlier name is tried first.
            let theirs = read(format!("{name}.partial")).or_else(|_| read(name)).unwrap();
            let ours = read(format!("p/{base:016X}.wal")).unwrap();
            let length = (end.get() - base).min(SEGMENT_BYTES) as usize;
            assert!(theirs[..length] == ours[..length], "the segments at {base:X} differ");
        }
    }
}

#[test]
fn real_postgres_pg_receivewal_is_a_synchronous_standby_with_the_same_bytes() {
    for_each_version("--policy pg_receivewal", |scene| {
        let receiver = scene.receive_wal("");
        let commit = |number: usize| scene.primary.commit(&number.to_string().repeat(100_000));
        scene.assert_same_bytes((0..20).map(commit).max().unwrap());
        assert_eq!(scene.primary.status()["standbys"][0]["sync_state"], "sync");

        receiver.stop();
        let _receiver = scene.receive_wal("");
        scene.assert_same_bytes(commit(99));
        scene.primary.stop();
    });
}

#[test]
fn real_postgres_a_fresh_pg_receivewal_stores_the_commits_that_it_releases() {
    for flags in ["", "--slot s"] {
        for_each_version("--policy pg_receivewal", |scene| {
            (0..3).for_each(|_| scene.primary.send(&"x".repeat(SEGMENT_BYTES as usize)));
            wait_until("they are flushed", || scene.primary.status()["flushed"] == "0/40300030");
            for _ in 0..2 {
                stdout(
                    &mut scene.client("pg_receivewal", "--create-slot --if-not-exists --slot s"),
                );
            }
            let _receiver = scene.receive_wal(flags);
            (0..3).for_each(|_| scene.assert_same_bytes(scene.primary.line().parse().unwrap()));
        });
    }
}

#[test]
fn real_postgres_a_slot_lets_pg_receivewal_vote_after_a_restart() {
    for_each_version("--policy pg_receivewal", |mut scene| {
        stdout(&mut scene.client("pg_receivewal", "--create-slot --slot s"));
        let mut receiver = scene.receive_wal("--slot s");
        scene.primary.commit(&"x".repeat(2 * SEGMENT_BYTES as usize));
        scene.primary.stop();
        receiver.exit_code();

        scene.primary = start_primary(scene.dir.path(), "--durability on");
        let receiver = scene.receive_wal("--slot s");
        scene.assert_same_bytes(scene.primary.commit("after"));
        receiver.stop();
        stdout(&mut scene.client("pg_receivewal", "--drop-slot --slot s"));
        assert_eq!(scene.primary.status()["slots"], serde_json::json!([]));
    });
}

#[test]
fn real_postgres_pg_recvlogical_prints_the_records_and_resumes() {
    for_each_version("--policy=", |scene| {
        stdout(&mut scene.client("pg_recvlogical", "-d log --create-slot --slot s"));
        for records in [&["one", "", "", "", "two"][..], &["three"]] {
            let end = records.iter().map(|record| scene.primary.commit(record)).max().unwrap();
            let flags = format!("-d log --start --slot s -n -f - -o any=thing --endpos {end}");
            assert_eq!(
                stdout(&mut scene.client("pg_recvlogical", &flags)),
                records.join("\n") + "\n"
            );
            wait_until("the slot is free", || {
                scene.primary.status()["slots"][0]["active"] == false
            });
        }
    });
}

#[test]
fn real_postgres_psql_identifies_the_system_over_tls_with_a_password() {
    for_each_version("--policy a", |mut scene| {
        drop(scene.primary);
        scene.primary = secure_primary(scene.dir.path(), "a");
        let psql = |password: &str, query: &str| {
            let mut psql = scene.client("psql", "-XAt");
            psql.args([
                "-d",
                "replication=true sslmode=verify-full sslrootcert=ours-ca.crt",
                "-c",
                query,
            ]);
            psql.env("PGPASSWORD", password).output().unwrap()
        };
        let id = commitwait::wal::View::open(scene.dir.path().join("p"))
            .unwrap()
            .id()
            .system_identifier();
        let answer = psql("hunter2", "IDENTIFY_SYSTEM");
        assert_eq!(
            String::from_utf8_lossy(&answer.stdout),
            format!("{id}|1|0/40000000|\n"),
            "{answer:?}"
        );
        assert_eq!(psql("hunter2", "SHOW synchronous_standby_names").stdout, b"FIRST 1 (a)\n");
        assert!(
            String::from_utf8_lossy(&psql("wrong", "SHOW status").stderr)
                .contains("authentication failed")
        );
    });
}
