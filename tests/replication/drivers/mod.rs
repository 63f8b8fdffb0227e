//! psycopg2 and pgjdbc as physical and logical clients, acknowledging as their manuals show.
//!
//! `client.py` and `Client.java` take a port and `physical` or `logical`, and connect as `a`. They
//! answer each line of input with one line: `ok`, `error CODE ...`, or what the table says.
//!
//! | command | what the client does |
//! |---|---|
//! | `sql TEXT` | sends a query |
//! | `create SLOT`, `create-temporary SLOT` | creates a slot of its own kind |
//! | `start SLOT LSN` | starts to stream; a logical client asks for unreleased records too, since nobody votes |
//! | `read N` | takes one message, acknowledges N bytes more than usual, and asks for a reply; it answers with the message's size and that position |
//! | `idle` | takes the keepalives that have come, acknowledges, and asks for a reply |

use std::process::Command;
use std::sync::LazyLock;

use commitwait::Lsn;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::node::{Node, stdout};
use crate::support::wait_until;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replication/drivers");
const START: Lsn = Lsn::new(1 << 30);

#[derive(Clone, Copy, Debug)]
enum Driver {
    Psycopg2,
    Pgjdbc,
}

impl Driver {
    fn command(self) -> Command {
        static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
            let (jar, classes) = ("/usr/share/java/postgresql.jar", env!("CARGO_TARGET_TMPDIR"));
            let source = format!("{SOURCES}/Client.java");
            stdout(Command::new("javac").args(["-cp", jar, "-d", classes, &source]));
            format!("{jar}:{classes}")
        });
        let (program, args) = match self {
            Driver::Psycopg2 => ("/usr/bin/python3", vec![format!("{SOURCES}/client.py")]),
            Driver::Pgjdbc => ("java", vec!["-cp".into(), CLASS_PATH.clone(), "Client".into()]),
        };
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }
}

/// A primary under the policy `a`, which prints each end once it is on its own disk.
struct Scene {
    driver: Driver,
    kind: &'static str,
    primary: Node,
    _dir: TempDir,
}

fn for_each_driver(kinds: &[&'static str], test: impl Fn(&Scene)) {
    for driver in [Driver::Psycopg2, Driver::Pgjdbc] {
        for &kind in kinds {
            println!("{driver:?}, {kind}");
            let dir = tempdir().unwrap();
            let line = "primary --dir p --policy a --durability local --listen 127.0.0.1:0";
            test(&Scene { driver, kind, primary: Node::start(&dir, line), _dir: dir });
        }
    }
}

impl Scene {
    fn connect(&self) -> Client {
        let port = self.primary.port.to_string();
        Client(Node::spawn(self.driver.command().args([&port, self.kind])))
    }

    fn position(&self, pointer: &str) -> Option<Lsn> {
        position(&self.primary.status(), pointer)
    }

    fn slots(&self) -> Vec<Value> {
        let status = self.primary.status();
        status["slots"].as_array().unwrap().iter().map(|slot| slot["name"].clone()).collect()
    }

    /// Waits until the primary has the acknowledgement of `acknowledged`, and checks its effects.
    fn assert_nothing_passes(&self, received: Lsn, acknowledged: Lsn) {
        wait_until("the acknowledgement has arrived", || {
            let status = self.primary.status();
            for pointer in ["/released/write", "/released/flush", "/slots/0/restart"] {
                let position = position(&status, pointer).unwrap();
                assert!(position <= received, "{pointer} is {position}; it received {received}");
            }
            position(&status, "/standbys/0/flush").expect("the stream has ended") >= acknowledged
        });
    }
}

fn position(status: &Value, pointer: &str) -> Option<Lsn> {
    Some(status.pointer(pointer)?.as_str()?.parse().unwrap())
}

struct Client(Node);

impl Client {
    #[track_caller]
    fn ask(&self, command: &str) -> String {
        self.0.send(command);
        self.0.line()
    }

    #[track_caller]
    fn run(&self, command: &str) {
        assert_eq!(self.ask(command), "ok", "{command}");
    }

    /// Returns the size of the next message, and the position that was acknowledged for it.
    #[track_caller]
    fn read(&self, excess: u64) -> (u64, Lsn) {
        let answer = self.ask(&format!("read {excess}"));
        let numbers: Result<Vec<u64>, _> = answer.split(' ').map(str::parse).collect();
        let Ok(&[size, position]) = numbers.as_deref() else { panic!("{answer}") };
        (size, Lsn::new(position))
    }
}

#[test]
fn real_driver_a_client_that_is_behind_releases_only_what_it_has_received() {
    catch_up(8);
}

/// The sockets cannot hold all of this, so the primary has not sent the end when it first replies.
#[test]
fn real_driver_a_client_that_is_far_behind_is_told_no_position_that_it_was_not_sent() {
    catch_up(32);
}

fn catch_up(records: usize) {
    const RECORD_BYTES: u64 = 250_000;
    for_each_driver(&["physical", "logical"], |scene| {
        let client = scene.connect();
        client.run("create s");
        let record = "x".repeat(RECORD_BYTES as usize);
        let ends: Vec<_> = (0..records).map(|_| scene.primary.commit(&record)).collect();
        let (end, mut record_ends) = (ends[ends.len() - 1], ends.iter());

        client.run(&format!("start s {START}"));
        let mut received = START;
        while received < end {
            let (size, acknowledged) = client.read(0);
            if scene.kind == "physical" {
                received = Lsn::new(received.get() + size);
            } else {
                assert_eq!(size, RECORD_BYTES);
                received = *record_ends.next().unwrap();
            }
            scene.assert_nothing_passes(received, acknowledged);
        }

        wait_until("the slot has reached the end", || {
            client.run("idle");
            scene.position("/slots/0/restart") == Some(end)
        });
        if scene.kind == "physical" {
            wait_until("all is released", || scene.position("/released/flush") == Some(end));
        }
    });
}

#[test]
fn real_driver_a_logical_client_may_acknowledge_the_end_plus_one_and_skips_no_record() {
    for_each_driver(&["logical"], |scene| {
        let client = scene.connect();
        client.run("create s");
        client.run("start s 0/0");
        // The first is acknowledged at the log's end, and the second with a record after it.
        let mut ends = vec![scene.primary.commit("1")];
        for size in [1, 2] {
            let end = ends[size as usize - 1];
            assert_eq!(client.read(1), (size, Lsn::new(end.get() + 1)));
            wait_until("the slot has moved", || scene.position("/slots/0/restart") >= Some(end));
            assert_eq!(scene.position("/slots/0/restart"), Some(end));
            if size == 1 {
                ends.extend(["22", "333"].map(|record| scene.primary.commit(record)));
            }
        }

        drop(client);
        wait_until("the slot is free", || scene.primary.status()["slots"][0]["active"] == false);
        let client = scene.connect();
        client.run("start s 0/0");
        assert_eq!(client.read(0), (3, ends[2]));
    });
}

#[test]
fn real_driver_a_temporary_slot_ends_with_its_connection() {
    for_each_driver(&["physical", "logical"], |scene| {
        let client = scene.connect();
        client.run("create-temporary t");
        let end = scene.primary.commit("one");
        client.run(&format!("start t {START}"));
        scene.assert_nothing_passes(end, client.read(0).1);
        assert_eq!(scene.slots(), ["t"]);
        drop(client);
        wait_until("the slot is gone", || scene.slots().is_empty());
    });
}

#[test]
fn real_driver_a_drop_that_waits_takes_the_slot_once_it_is_free() {
    for_each_driver(&["physical", "logical"], |scene| {
        let (user, dropper) = (scene.connect(), scene.connect());
        user.run("create s");
        user.run(&format!("start s {START}"));
        let refusal = dropper.ask("sql DROP_REPLICATION_SLOT s");
        assert!(refusal.starts_with("error 55006"), "{refusal}");

        dropper.0.send("sql DROP_REPLICATION_SLOT s WAIT");
        let end = scene.primary.commit("one");
        scene.assert_nothing_passes(end, user.read(0).1);
        assert!(!dropper.0.has_printed() && scene.slots() == ["s"]);
        drop(user);
        assert_eq!(dropper.0.line(), "ok");
        assert!(scene.slots().is_empty());
    });
}

#[test]
fn real_driver_an_empty_query_tests_the_connection() {
    for_each_driver(&["physical", "logical"], |scene| {
        let client = scene.connect();
        for query in [" ", ";", "-- ping", "/* ping */", "IDENTIFY_SYSTEM"] {
            client.run(&format!("sql {query}"));
        }
    });
}
