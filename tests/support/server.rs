//! One server, on loopback, in a temporary directory.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Programs, wait_until};

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
shared_buffers = 16MB
wal_keep_size = 1GB
wal_retrieve_retry_interval = 50ms
";

/// A server whose superuser `postgres` needs no password. Dropping it stops and deletes it.
pub(crate) struct Server {
    programs: Programs,
    dir: TempDir,
    port: u16,
    postmaster: Option<Child>,
    paused: Option<Pid>,
}

impl Server {
    /// Starts a new cluster, with `settings` added to its `postgresql.conf`.
    pub(crate) fn primary(programs: &Programs, settings: &str) -> Server {
        Server::primary_with_segments(programs, settings, 1)
    }

    pub(crate) fn primary_with_segments(
        programs: &Programs,
        settings: &str,
        megabytes: u32,
    ) -> Server {
        let mut server = Server::empty(programs);
        let options =
            ["-U", "postgres", "-A", "trust", "--no-sync", &format!("--wal-segsize={megabytes}")];
        Programs::output(programs.command("initdb").args(options).arg(server.data()));
        server.configure(SETTINGS);
        server.configure(settings);
        server.start_on_a_free_port();
        server
    }

    /// Starts a standby that reaches this server through `port`, and waits until it streams.
    pub(crate) fn standby(&self, name: &str, port: u16) -> Server {
        let mut standby = self.backup();
        standby.write("standby.signal", "");
        standby.configure(&format!("primary_conninfo = '{}'", upstream(name, port)));
        standby.start_on_a_free_port();
        standby.wait_for("EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')");
        self.wait_for(
            "bool_and(state = 'streaming' AND replay_lsn > '0/0') FROM pg_stat_replication",
        );
        standby
    }

    /// A copy of this server as it is now, not started.
    pub(crate) fn backup(&self) -> Server {
        let copy = Server::empty(&self.programs);
        let options = ["--checkpoint=fast", "--no-sync", "--no-manifest", "-Xfetch", "-D"];
        Programs::output(self.client("pg_basebackup").args(options).arg(copy.data()));
        copy
    }

    fn empty(programs: &Programs) -> Server {
        let (programs, dir) = (programs.clone(), Programs::temp_dir());
        Server { programs, dir, port: 0, postmaster: None, paused: None }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's connection string.
    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// A client program, set to connect to this server as the superuser.
    pub(crate) fn client(&self, program: &str) -> Command {
        let mut command = self.programs.command(program);
        command.args(["-h", "127.0.0.1", "-U", "postgres", "-p", &self.port.to_string()]);
        command
    }

    /// Runs `sql`, and returns what `psql` prints.
    #[track_caller]
    pub(crate) fn sql(&self, sql: &str) -> String {
        Programs::output(self.client("psql").args(["-XAtq", "-c", sql]))
    }

    /// Blocks until `SELECT condition` gives true.
    #[track_caller]
    pub(crate) fn wait_for(&self, condition: &str) {
        wait_until(condition, || self.sql(&format!("SELECT {condition}")) == "t");
    }

    /// Adds to `postgresql.conf`, for the next start or reload.
    pub(crate) fn configure(&self, settings: &str) {
        let file = File::options().append(true).open(self.data().join("postgresql.conf"));
        writeln!(file.unwrap(), "{settings}").unwrap();
    }

    /// Puts a private file in the data directory.
    pub(crate) fn write(&self, name: &str, text: &str) {
        let path = self.data().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        Programs::hand_over(&path);
    }

    /// Makes a standby follow the server at `port`.
    pub(crate) fn follow(&self, name: &str, port: u16) {
        self.configure(&format!("primary_conninfo = '{}'", upstream(name, port)));
        self.sql("SELECT pg_reload_conf()");
    }

    pub(crate) fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    /// Freezes a standby's walreceiver, which stays connected.
    pub(crate) fn pause(&mut self) {
        self.pause_process("walreceiver");
    }

    /// Freezes the process that writes a WAL record every 15 seconds on a quiet primary.
    pub(crate) fn pause_background_writer(&mut self) {
        self.pause_process("background writer");
    }

    /// Freezes the server's only process of this `backend_type`.
    pub(crate) fn pause_process(&mut self, backend_type: &str) {
        let query =
            format!("SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}'");
        let pid = Pid::from_raw(self.sql(&query).parse().unwrap()).unwrap();
        assert!(self.paused.replace(pid).is_none(), "a process is paused already");
        kill_process(pid, Signal::STOP).unwrap();
    }

    /// Kills the paused process, and waits until the primary has gone through crash recovery.
    pub(crate) fn kill_paused(&mut self) {
        let query = "SELECT pg_last_wal_replay_lsn()";
        let before = self.sql(query);
        self.signal_paused(Signal::KILL);
        wait_until("the server has recovered", || {
            let output = self.client("psql").args(["-XAtq", "-c", query]).output().unwrap();
            output.status.success() && output.stdout.trim_ascii() != before.as_bytes()
        });
    }

    pub(crate) fn resume(&mut self) {
        self.signal_paused(Signal::CONT);
    }

    fn signal_paused(&mut self, signal: Signal) {
        if let Some(pid) = self.paused.take() {
            let _ = kill_process(pid, signal);
        }
    }

    /// Stops the server without a checkpoint, so that its next start is a crash recovery. A paused
    /// process does not run again.
    pub(crate) fn crash(&mut self) {
        self.end(Signal::QUIT, Signal::KILL);
    }

    /// Shuts the server down cleanly.
    pub(crate) fn stop(&mut self) {
        self.end(Signal::INT, Signal::CONT);
    }

    fn end(&mut self, signal: Signal, for_paused: Signal) {
        if let Some(mut postmaster) = self.postmaster.take() {
            let _ = kill_process(Pid::from_child(&postmaster), signal);
            self.signal_paused(for_paused);
            let _ = postmaster.wait();
        }
    }

    /// Starts a stopped server again.
    pub(crate) fn start(&mut self) {
        self.start_on(self.port);
    }

    /// Like `start`, but returns `false` if the server refuses to.
    pub(crate) fn start_if_able(&mut self) -> bool {
        self.try_start(self.port)
    }

    pub(crate) fn start_on(&mut self, port: u16) {
        assert!(self.try_start(port), "the server did not start");
    }

    /// The ports are below those of outgoing connections, which could take one during a restart.
    pub(crate) fn start_on_a_free_port(&mut self) {
        let ports = std::iter::repeat_with(|| fastrand::u16(10_000..32_768));
        let free = ports.filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        assert!(free.take(3).any(|port| self.try_start(port)), "the server did not start");
    }

    fn try_start(&mut self, port: u16) -> bool {
        assert!(self.postmaster.is_none(), "the server is running already");
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"));
        let mut command = self.programs.command("postgres");
        command.arg("-D").arg(self.data()).args(["-p", &port.to_string()]).stderr(log.unwrap());
        let status_file = self.data().join("postmaster.pid");
        let postmaster = self.postmaster.insert(command.spawn().unwrap());

        let (first_line, mut exited) = (format!("{}\n", postmaster.id()), false);
        wait_until("the server has started", || {
            let status = fs::read_to_string(&status_file).unwrap_or_default();
            exited = postmaster.try_wait().unwrap().is_some();
            exited || status.starts_with(&first_line) && status.trim_end().ends_with("ready")
        });
        self.postmaster.take_if(|_| exited);
        self.port = port;
        !exited
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
        if thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(15)..].join("\n");
            eprintln!("--- {:?} on port {}:\n{tail}", self.programs, self.port);
        }
    }
}

fn upstream(name: &str, port: u16) -> String {
    format!("host=127.0.0.1 port={port} user=postgres application_name={name}")
}
