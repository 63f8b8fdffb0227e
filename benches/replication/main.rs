//! Commits with one synchronous standby, here and on a real PostgreSQL pair, in one run.
//!
//! `cargo bench --features replication --bench replication` prints the medians of interleaved
//! samples. Each standby is a process of its own, and every node syncs to the same file system.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use commitwait::replication::{Durability, Listen, Primary, Standby};
use commitwait::wal::Options;
use support::{Process, Programs, Server};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

const CLIENTS: [usize; 3] = [1, 32, 750];
const ROUNDS: usize = 3;
const SAMPLE: Duration = Duration::from_secs(2);
const RECORD: [u8; 400] = [b'x'; 400];
const RETAIN_BYTES: u64 = 64 << 20;

/// Room for the clients, and no checkpoint during the run.
const POSTGRES: &str = "
max_connections = 800
shared_buffers = 256MB
wal_buffers = 16MB
min_wal_size = 1GB
max_wal_size = 4GB
fsync = on
";

#[derive(Clone, Copy)]
struct Variant {
    send_early: bool,
    direct_io: bool,
}

const PLAIN: Variant = Variant { send_early: false, direct_io: false };

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let runtime = Runtime::new().unwrap();
    if let [role, dir, url, direct_io] = &*args
        && role == "standby"
    {
        return runtime.block_on(standby(dir, url, direct_io == "true"));
    }
    let counts: Vec<usize> = args.iter().map(|clients| clients.parse().unwrap()).collect();

    let programs = Programs::all().pop().unwrap();
    let postgres = postgres_pair(&programs);
    println!("{}\n", programs.version());
    println!("| clients | PostgreSQL | commitwait | ratio | sending early | gain |");
    println!("|--:|--:|--:|--:|--:|--:|");
    for &clients in if counts.is_empty() { &CLIENTS[..] } else { &counts } {
        let ours = |variant| runtime.block_on(sample(variant, clients)).0;
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|_| {
                [
                    pgbench(&postgres.0, clients),
                    ours(PLAIN),
                    ours(Variant { send_early: true, ..PLAIN }),
                ]
            })
            .collect();
        let [theirs, plain, early] =
            [0, 1, 2].map(|i| Summary::of(rounds.iter().map(|round| round[i])));
        let (ratio, gain) = (plain.median / theirs.median, early.median / plain.median);
        println!("| {clients} | {theirs} | {plain} | {ratio:.1}x | {early} | {gain:.2}x |");
    }
    let (rate, hits) = runtime.block_on(sample(Variant { direct_io: true, ..PLAIN }, 750));
    println!("\ndirect I/O, 750 clients: {rate:.0} a second, {:.3}% from buffers", 100.0 * hits);
}

struct Summary {
    median: f64,
    /// Half the range, as a share of the median.
    spread: f64,
}

impl Summary {
    fn of(samples: impl Iterator<Item = f64>) -> Summary {
        let mut samples: Vec<_> = samples.collect();
        samples.sort_by(f64::total_cmp);
        let median = samples[samples.len() / 2];
        Summary { median, spread: (samples[samples.len() - 1] - samples[0]) / 2.0 / median }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0} ±{:.0}%", self.median, 100.0 * self.spread)
    }
}

fn postgres_pair(programs: &Programs) -> (Server, Server) {
    let primary = Server::primary_with_segments(programs, POSTGRES, 16);
    let standby = primary.standby("a", primary.port());
    primary.configure("synchronous_standby_names = 'a'");
    primary.sql("SELECT pg_reload_conf()");
    primary.wait_for("sync_state = 'sync' FROM pg_stat_replication");
    primary.write("commit.sql", "SELECT pg_logical_emit_message(true, '', repeat('x', 400));");
    (primary, standby)
}

fn pgbench(server: &Server, clients: usize) -> f64 {
    // It opens its connections inside the time that it is given, but leaves them out of the rate.
    let seconds = (SAMPLE.as_secs() + clients as u64 / 300).to_string();
    let (clients, threads) = (clients.to_string(), clients.min(2).to_string());
    let mut command = server.client("pgbench");
    command.args(["-n", "-M", "prepared", "-c", &clients, "-j", &threads, "-T", &seconds, "-f"]);
    let report = Programs::output(command.arg(server.data().join("commit.sql")).arg("postgres"));
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")).unwrap();
    rate.split(' ').next().unwrap().parse().unwrap()
}

/// Commits a second, and the share of the standby's bytes that came from the buffers.
async fn sample(variant: Variant, clients: usize) -> (f64, f64) {
    let dir = tempfile::tempdir().unwrap();
    let primary = Primary::builder(dir.path().join("primary"))
        .log_options(Options::new().direct_io(variant.direct_io))
        .retain_bytes(RETAIN_BYTES)
        .policy("a".parse().unwrap())
        .send_early(variant.send_early)
        .listen(Listen::on("127.0.0.1:0"))
        .open()
        .await
        .unwrap();
    let url = format!("postgres://{}", primary.local_addr().unwrap());
    let _standby = start_standby(&dir.path().join("standby"), &url, variant.direct_io);
    primary.commit(RECORD, Durability::On).await.unwrap();
    commit_for(&primary, clients, SAMPLE / 8).await;
    let rate = commit_for(&primary, clients, SAMPLE).await;
    (rate, primary.status().streams[0].reads.buffer_hit_rate().unwrap())
}

async fn commit_for(primary: &Primary, clients: usize, time: Duration) -> f64 {
    let start = Instant::now();
    let client = |primary: Primary| async move {
        let mut commits = 0;
        while start.elapsed() < time {
            assert!(primary.commit(RECORD, Durability::On).await.unwrap().is_replicated());
            commits += 1_u64;
        }
        commits
    };
    let clients: JoinSet<_> = std::iter::repeat_n(primary.clone(), clients).map(client).collect();
    clients.join_all().await.iter().sum::<u64>() as f64 / start.elapsed().as_secs_f64()
}

fn start_standby(dir: &Path, url: &str, direct_io: bool) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("standby").arg(dir).args([url, &direct_io.to_string()]).stdin(Stdio::null());
    Process::spawn(&mut command)
}

async fn standby(dir: &str, url: &str, direct_io: bool) {
    let builder = Standby::builder(dir, url.parse().unwrap(), "a").retain_bytes(RETAIN_BYTES);
    let standby = builder.log_options(Options::new().direct_io(direct_io)).open().await.unwrap();
    standby.stopped().await.unwrap();
}
