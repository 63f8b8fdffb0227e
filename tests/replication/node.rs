//! Runs the command.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use commitwait::Lsn;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;

use crate::support::{PATIENCE, wait_until};

/// The command, run in `dir`. Arguments are split at spaces, and `_` inside `ANY_1_(a)` is one.
pub(crate) fn command(dir: impl AsRef<Path>, line: &str) -> Command {
    command_of(env!("CARGO_BIN_EXE_commitwait"), dir, line)
}

/// As [`command`], for a copy of the program.
pub(crate) fn command_of(program: &str, dir: impl AsRef<Path>, line: &str) -> Command {
    let mut command = Command::new(program);
    let args = line
        .split(' ')
        .map(|arg| if arg.starts_with("ANY") { arg.replace('_', " ") } else { arg.into() });
    command.args(args).current_dir(dir).env_clear().stdin(Stdio::null());
    command
}

#[track_caller]
pub(crate) fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// What a command that must exit with `code` says.
#[track_caller]
pub(crate) fn stderr(command: &mut Command, code: i32) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!(status.code(), Some(code), "{command:?}: {stderr}");
    stderr
}

/// A running process, which is killed when this is dropped.
pub(crate) struct Node {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    /// The port that it listens on, or 0.
    pub(crate) port: u16,
}

impl Node {
    pub(crate) fn start(dir: impl AsRef<Path>, line: &str) -> Node {
        Node::spawn(&mut command(dir, line))
    }

    pub(crate) fn spawn(command: &mut Command) -> Node {
        Node::spawn_reading(command, Stdio::piped())
    }

    pub(crate) fn spawn_reading(command: &mut Command, input: impl Into<Stdio>) -> Node {
        let listens = command.get_args().any(|arg| arg == "--listen");
        let mut child =
            command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let pid = child.id();
        // The test harness shows what is printed here if the test fails.
        println!("{pid}: {:?}", Vec::from_iter(command.get_args()));
        let stdout = lines(child.stdout.take().unwrap(), |_| {});
        let stderr = lines(child.stderr.take().unwrap(), move |line| println!("{pid}: {line}"));
        let mut node = Node { child, stdout, stderr, port: 0 };
        if listens {
            node.port = node.says("listening").rsplit(':').next().unwrap().parse().unwrap();
        }
        node
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://127.0.0.1:{}", self.port)
    }

    pub(crate) fn send(&self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub(crate) fn line(&self) -> String {
        self.stdout.recv_timeout(PATIENCE).unwrap_or_else(|error| {
            panic!("no output ({error}): {:#?}", self.stderr.try_iter().collect::<Vec<_>>())
        })
    }

    /// The lines that have come so far.
    pub(crate) fn printed(&self) -> impl Iterator<Item = String> {
        self.stdout.try_iter()
    }

    /// Kills it. All that it printed has then come.
    pub(crate) fn kill(&mut self) {
        self.signal(Signal::KILL);
        assert_eq!(self.exit_code(), None, "{:#?}", self.stderr.iter().collect::<Vec<_>>());
        let (sender, all) = mpsc::channel();
        self.stdout.iter().for_each(|line| sender.send(line).unwrap());
        self.stdout = all;
    }

    /// Returns the lines that have not been taken, once it has ended.
    pub(crate) fn rest_of_output(&self) -> Vec<String> {
        self.stdout.iter().collect()
    }

    pub(crate) fn has_printed(&self) -> bool {
        self.stdout.try_recv().is_ok()
    }

    #[track_caller]
    pub(crate) fn commit(&self, line: &str) -> Lsn {
        self.send(line);
        self.line().parse().unwrap()
    }

    /// Waits for a line on stderr that contains `text`, and returns it.
    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> String {
        let mut others = Vec::new();
        loop {
            match self.stderr.recv_timeout(PATIENCE) {
                Ok(line) if line.contains(text) => return line,
                Ok(line) => others.push(line),
                Err(error) => panic!("it did not say {text:?} ({error}), but {others:#?}"),
            }
        }
    }

    /// Sends `lines`, and waits until it says that their commits are blocked. It may have said so
    /// before, of a commit that waited for standbys to start.
    #[track_caller]
    pub(crate) fn send_until_blocked(&self, lines: &str) {
        self.stderr.try_iter().for_each(drop);
        self.send(lines);
        self.says("commits are blocked");
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&stdout(&mut command("/", &format!("status {} --json", self.url()))))
            .unwrap()
    }

    /// Returns `None` while it cannot answer, as before it has a log.
    pub(crate) fn try_status(&self) -> Option<Value> {
        let output = command("/", &format!("status {} --json", self.url())).output().unwrap();
        serde_json::from_slice(&output.stdout).ok()
    }

    #[track_caller]
    pub(crate) fn wait_for_alert(&self, kind: &str) {
        wait_until(&format!("it has the alert {kind}"), || {
            self.status()["alerts"].as_array().unwrap().iter().any(|alert| alert["kind"] == kind)
        });
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until it has taken effect. Threads run on for a while after it is sent.
    pub(crate) fn freeze(&self) {
        self.signal(Signal::STOP);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), changes).unwrap();
        assert!(status.is_some_and(|status| status.stopped()), "it has exited");
    }

    pub(crate) fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        wait_until("it has ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    #[track_caller]
    pub(crate) fn stop(mut self) {
        self.signal(Signal::INT);
        assert_eq!(self.exit_code(), Some(0), "{:#?}", self.stderr.try_iter().collect::<Vec<_>>());
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(
    pipe: impl Read + Send + 'static,
    see: impl Fn(&String) + Send + 'static,
) -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(pipe)
            .lines()
            .map_while(Result::ok)
            .inspect(see)
            .try_for_each(|l| sender.send(l))
    });
    lines
}
