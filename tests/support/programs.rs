//! Finds PostgreSQL's programs, and runs them as an unprivileged user.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

/// The user and group `nobody`. The server refuses to run as root.
const NOBODY: u32 = 65534;

/// The programs of one version.
#[derive(Clone, Debug)]
pub(crate) struct Programs(PathBuf);

impl Programs {
    /// Those in each directory of `COMMITWAIT_POSTGRES`, or else those that Debian installs.
    pub(crate) fn all() -> Vec<Programs> {
        let dirs: Vec<_> = match env::var_os("COMMITWAIT_POSTGRES") {
            Some(list) => env::split_paths(&list).filter(|dir| dir != Path::new("")).collect(),
            None => {
                let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
                let dirs = versions.map(|version| version.path().join("bin"));
                dirs.filter(|dir| dir.join("postgres").exists()).collect()
            }
        };
        assert!(
            !dirs.is_empty(),
            "PostgreSQL was not found: install it (`apt-get install postgresql`), or set \
             COMMITWAIT_POSTGRES to the directory that holds `postgres` and `initdb`"
        );
        dirs.into_iter().map(Programs).collect()
    }

    /// What `postgres --version` prints.
    pub(crate) fn version(&self) -> String {
        Programs::output(self.command("postgres").arg("--version"))
    }

    pub(crate) fn major_version(&self) -> u32 {
        let version = self.version();
        version.split(|c: char| !c.is_ascii_digit()).find_map(|part| part.parse().ok()).unwrap()
    }

    /// A command with none of the caller's `PG*` settings, run as the caller. A node with no
    /// password lets it in.
    pub(crate) fn client(&self, program: &str) -> Command {
        let mut command = Command::new(self.0.join(program));
        command.env_clear().env("LC_ALL", "C").current_dir("/").stdin(Stdio::null());
        command
    }

    /// As [`Programs::client`], but run as `nobody` if the caller is root.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = self.client(program);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Runs `command`, which must succeed, and returns what it printed.
    #[track_caller]
    pub(crate) fn output(command: &mut Command) -> String {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?}: {errors}");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// A temporary directory that the programs can write to.
    pub(crate) fn temp_dir() -> TempDir {
        let dir = tempfile::Builder::new().prefix("commitwait-").tempdir().unwrap();
        Programs::hand_over(dir.path());
        dir
    }

    /// Gives a file to the user whom the programs run as.
    pub(crate) fn hand_over(path: &Path) {
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
}

/// A client program, which is killed with its children when this is dropped.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Process {
        Process(command.process_group(0).spawn().unwrap())
    }

    pub(crate) fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        use rustix::process::{Signal, kill_process_group};
        let _ = kill_process_group(self.pid(), Signal::KILL);
        let _ = self.0.wait();
    }
}
