//! A primary and three standbys under load, killed, paused and restarted at random.
//!
//! `scripts/soak` runs it for longer.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use commitwait::Lsn;
use rustix::process::Signal;

use crate::node::Node;
use crate::support::wait_until;

const NAMES: [&str; 3] = ["a", "b", "c"];
const FLAGS: &str = "--segment-bytes 1MB --max-record-bytes 1MB --retain 2MB";
const PAYLOAD_BYTES: usize = 400;
const RECORD_BYTES: u64 = 16 + PAYLOAD_BYTES as u64;
/// Records sent at a time. They fit a pipe, so sending never waits for a paused primary.
const BURST: usize = 100;

struct Cluster<'a> {
    dir: &'a Path,
    primary: Node,
    standbys: Vec<Node>,
    /// The end of the last record that each standby has printed.
    applied: [Lsn; 3],
    /// The numbers of the records that this primary has been sent, and has not acknowledged.
    in_flight: VecDeque<u64>,
    sent: u64,
    acknowledged: u64,
    last_acknowledged: Lsn,
    /// The number of the record that ends at each position, by whichever node showed it first.
    history: BTreeMap<Lsn, u64>,
}

impl Cluster<'_> {
    fn start(dir: &Path) -> Cluster<'_> {
        // Below the ports of outgoing connections, which could take it during a restart.
        let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..32_768)).find(is_free).unwrap();
        let mut cluster = Cluster {
            dir,
            primary: start_primary(dir, port),
            standbys: Vec::new(),
            applied: [Lsn::new(1 << 30); 3],
            in_flight: VecDeque::new(),
            sent: 0,
            acknowledged: 0,
            last_acknowledged: Lsn::ZERO,
            history: BTreeMap::new(),
        };
        cluster.standbys = (0..3).map(|i| cluster.start_standby(i)).collect();
        let slots = || cluster.primary.status()["slots"].as_array().unwrap().len();
        wait_until("each standby has a slot", || slots() == 3);
        cluster
    }

    fn start_standby(&self, i: usize) -> Node {
        let (name, url, from) = (NAMES[i], self.primary.url(), self.applied[i]);
        let flags = format!("--primary {url} --from {from} --show-lsn {FLAGS}");
        Node::start(self.dir, &format!("standby --dir {name} --name {name} --slot {name} {flags}"))
    }

    fn send(&mut self) {
        while self.in_flight.len() < BURST {
            self.sent += 1;
            self.in_flight.push_back(self.sent);
            self.primary.send(&format!("{:0PAYLOAD_BYTES$}", self.sent));
        }
    }

    /// Checks what every node has printed since the last time.
    fn check(&mut self) {
        let mut agree = |lsn: Lsn, number: u64| {
            assert_eq!(*self.history.entry(lsn).or_insert(number), number, "two records at {lsn}");
        };
        // A kill can leave half a line.
        for lsn in
            self.primary.printed().filter(|line| line.len() >= 10).map(|line| line.parse().unwrap())
        {
            agree(lsn, self.in_flight.pop_front().unwrap());
            assert!(lsn > self.last_acknowledged, "{lsn} was acknowledged twice");
            (self.acknowledged, self.last_acknowledged) = (self.acknowledged + 1, lsn);
        }
        for (standby, applied) in self.standbys.iter().zip(&mut self.applied) {
            for line in standby.printed() {
                let Some((lsn, record)) =
                    line.split_once('\t').filter(|(_, r)| r.len() == PAYLOAD_BYTES)
                else {
                    continue;
                };
                *applied = applied.checked_add(RECORD_BYTES).unwrap();
                assert_eq!(lsn, applied.to_string(), "a standby skipped or repeated a record");
                agree(*applied, record.parse().unwrap());
            }
        }
        let seen_by_all = self.applied.into_iter().fold(self.last_acknowledged, Lsn::min);
        self.history = self.history.split_off(&seen_by_all);
    }

    fn run_for(&mut self, time: Duration) {
        let start = Instant::now();
        while start.elapsed() < time {
            self.send();
            std::thread::sleep(Duration::from_millis(50));
            self.check();
        }
    }

    /// The last standby is never killed, so that a leak has the whole run in which to show.
    fn upset(&mut self, may_kill_primary: bool) {
        match (fastrand::u8(..10), fastrand::usize(..3)) {
            (0, _) if may_kill_primary => {
                self.primary.kill();
                self.check();
                self.in_flight.clear();
                self.primary = start_primary(self.dir, self.primary.port);
            }
            (1..=4, i @ (0 | 1)) => {
                self.standbys[i].kill();
                self.check();
                self.standbys[i] = self.start_standby(i);
            }
            (0 | 5, _) => self.pause(|cluster| &cluster.primary),
            (_, i) => self.pause(|cluster| &cluster.standbys[i]),
        }
    }

    fn pause(&mut self, node: impl for<'c> Fn(&'c Self) -> &'c Node) {
        node(self).freeze();
        self.run_for(Duration::from_millis(fastrand::u64(..1000)));
        node(self).signal(Signal::CONT);
    }

    /// The memory in kB, the descriptors and the disk in kB that each node uses.
    fn usage(&self) -> [[u64; 3]; 4] {
        let of = |(node, name): (&Node, &str)| {
            let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
            let memory = status
                .lines()
                .find_map(|line| line.strip_prefix("VmRSS:"))
                .expect("a node has exited");
            let files = fs::read_dir(self.dir.join(name)).into_iter().flatten().flatten();
            [
                memory.trim_end_matches("kB").trim().parse().unwrap(),
                fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count() as u64,
                files.filter_map(|file| file.metadata().ok()).map(|file| file.len() / 1024).sum(),
            ]
        };
        let [a, b, c] = [0, 1, 2].map(|i| (&self.standbys[i], NAMES[i]));
        [a, b, c, (&self.primary, "p")].map(of)
    }
}

fn start_primary(dir: &Path, port: u16) -> Node {
    let early = if fastrand::bool() { " --no-send-early" } else { "" };
    let flags = format!("--policy ANY_2_(a,b,c) {FLAGS}{early}");
    Node::start(dir, &format!("primary --dir p --listen 127.0.0.1:{port} {flags}"))
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_grows() {
    let seconds =
        std::env::var("COMMITWAIT_SOAK_SECONDS").map_or(8, |seconds| seconds.parse().unwrap());
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::start(dir.path());
    let (start, mut upsets, mut quarters) = (Instant::now(), 0, [[[0; 3]; 4]; 4]);
    for (quarter, peak) in (1..).zip(&mut quarters) {
        while start.elapsed() < Duration::from_secs(seconds) * quarter / 4 {
            // The primary lives through the second half, so that a leak in it can show too.
            cluster.upset(quarter <= 2);
            cluster.run_for(Duration::from_millis(fastrand::u64(..1000)));
            upsets += 1;
            for (peak, now) in peak.as_flattened_mut().iter_mut().zip(cluster.usage().concat()) {
                *peak = now.max(*peak);
            }
        }
        let commits = cluster.acknowledged;
        println!("{commits} commits, {upsets} faults; [kB, descriptors, kB on disk]: {peak:?}");
    }

    cluster.send();
    wait_until("every standby has every acknowledged record", || {
        cluster.check();
        cluster.in_flight.is_empty()
            && cluster.applied.iter().all(|&end| end >= cluster.last_acknowledged)
    });
    // A short run ends before the buffers have filled once.
    if seconds >= 600 {
        let [.., third, fourth] = quarters;
        for (node, (early, late)) in third.into_iter().zip(fourth).enumerate() {
            // Pauses decide how much log is held, and how many connections overlap.
            let allowed = [early[0] + early[0] / 20, early[1] + 4, early[2] + 4096];
            let is_flat = late.iter().zip(allowed).all(|(&late, allowed)| late <= allowed);
            assert!(is_flat, "node {node} grew from {early:?} to {late:?}");
        }
    }
}
