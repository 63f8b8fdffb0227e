//! PgBouncer, on loopback, in front of one server.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::{env, iter};

use tempfile::TempDir;

use super::{Process, Programs, wait_until};

/// A pooler that serves the database `postgres` to the user `postgres`. Dropping it stops it.
pub(crate) struct Pooler {
    port: u16,
    _process: Process,
    _dir: TempDir,
}

impl Pooler {
    /// Starts the program in `COMMITWAIT_PGBOUNCER`, or else Debian's, with this `pool_mode`.
    pub(crate) fn start(programs: &Programs, server_port: u16, mode: &str) -> Pooler {
        Pooler::start_with(programs, server_port, mode, "")
    }

    /// Like `start`, with `options` added to the pooler's own connection string.
    pub(crate) fn start_with(
        programs: &Programs,
        server_port: u16,
        mode: &str,
        options: &str,
    ) -> Pooler {
        let program = env::var("COMMITWAIT_PGBOUNCER").unwrap_or("/usr/sbin/pgbouncer".into());
        let mut ports = iter::repeat_with(|| fastrand::u16(10_000..32_768));
        let port = ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap();
        let dir = Programs::temp_dir();
        let [settings, users, log] = ["pgbouncer.ini", "users", "log"].map(|f| dir.path().join(f));
        fs::write(&users, "\"postgres\" \"\"\n").unwrap();
        // With round robin, one client's queries go to different server connections.
        let text = format!(
            "[databases]
postgres = host=127.0.0.1 port={server_port} {options}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {}
pool_mode = {mode}
server_round_robin = 1
server_login_retry = 0.1
ignore_startup_parameters = extra_float_digits
",
            users.display()
        );
        fs::write(&settings, text).unwrap();
        [&settings, &users].into_iter().for_each(|file| Programs::hand_over(file));

        let mut command = programs.command(&program);
        let process = Process::spawn(command.arg(settings).stderr(File::create(log).unwrap()));
        wait_until("PgBouncer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Pooler { port, _process: process, _dir: dir }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}
