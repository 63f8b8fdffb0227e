//! The command under a supervisor: signals, pipes that nobody reads, and disks that hang.
//!
//! A test that waits for the shutdown time starts all its processes first, so that it waits once.

mod disks;
mod pipes;
mod reloads;
mod signals;

use std::fs;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::node::{command, stdout};
use crate::support::wait_until;

const LISTEN: &str = "--listen 127.0.0.1:0";

/// A process that writes to files, unless it is given a pipe. It is killed when this is dropped.
struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    fn start(command: &mut Command) -> Process {
        Process::start_with(command, |command| command)
    }

    fn start_with(
        command: &mut Command,
        redirect: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Process { child: redirect(command).spawn().unwrap(), stdout, stderr }
    }

    fn send(&self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Writes lines to its stdin for as long as it runs, as `yes` does.
    fn flood(&mut self) {
        let (mut stdin, lines) = (self.child.stdin.take().unwrap(), "y\n".repeat(2048));
        thread::spawn(move || while stdin.write_all(lines.as_bytes()).is_ok() {});
    }

    fn printed(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    fn wait_to_say(&self, text: &str) {
        wait_until(&format!("it says {text:?}"), || self.said().contains(text));
    }

    #[track_caller]
    fn wait_to_print(&self, lines: usize) {
        wait_until("it prints", || self.printed().matches('\n').count() >= lines);
    }

    fn url(&self) -> String {
        wait_until("it listens", || address(&self.said()).is_some());
        format!("postgres://{}", address(&self.said()).unwrap())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    fn wait(&mut self) -> ExitStatus {
        wait_until("it exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    #[track_caller]
    fn assert_exits(&mut self, code: i32, words: &str) {
        let (status, said) = (self.wait(), self.said());
        assert!(status.code() == Some(code) && said.contains(words), "{status}: {said}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Finds the address in a node's events.
fn address(events: &str) -> Option<&str> {
    Some(events.split_once("listening address=")?.1.split_once('\n')?.0)
}

/// The command, started by `wrapper`, which is given the command's words after its own.
fn wrapped(wrapper: &[&str], dir: impl AsRef<Path>, line: &str) -> Command {
    let (inner, mut outer) = (command(&dir, line), Command::new(wrapper[0]));
    outer.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args());
    outer.current_dir(dir).env_remove("RUST_LOG");
    outer
}

/// The ends of the records in a log, as `primary` prints them.
fn stored_ends(dir: impl AsRef<Path>, log: &str) -> String {
    let records = stdout(&mut command(dir, &format!("cat {log} --show-lsn")));
    records.lines().flat_map(|line| [line.split_once('\t').unwrap().0, "\n"]).collect()
}

/// Makes a log with one record.
fn make_log(dir: impl AsRef<Path>, log: &str) {
    let line = format!("primary --dir {log} --segment-bytes 1MB --policy=");
    let mut primary = Process::start(&mut command(dir, &line));
    primary.send("one");
    drop(primary.child.stdin.take());
    primary.assert_exits(0, "");
}

fn has_room(pipe: &PipeWriter) -> bool {
    poll(&mut [PollFd::new(pipe, PollFlags::OUT)], Some(&Timespec::default())).unwrap() > 0
}

/// Fills a pipe with empty lines, so that the next write to it blocks.
fn fill(mut pipe: &PipeWriter) {
    while has_room(pipe) {
        pipe.write_all(&[b'\n'; 4096]).unwrap();
    }
}

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    fill(&writer);
    (reader, writer)
}

/// Waits until a process catches SIGINT and SIGTERM.
fn wait_for_handlers(pid: u32) {
    let wanted = 1 << (Signal::INT.as_raw() - 1) | 1 << (Signal::TERM.as_raw() - 1);
    wait_until("it catches signals", || {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
        u64::from_str_radix(caught, 16).unwrap() & wanted == wanted
    });
}
