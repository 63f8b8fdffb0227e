//! Which of this machine's users get in. Only root can start processes as other users.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use commitwait::replication::{Listen, Primary};
use tempfile::{TempDir, tempdir};

use crate::node::{Node, command_of, stderr, stdout};

const ROOT: u32 = 0;
const OWNER: u32 = 64001;
const STRANGER: u32 = 64002;
const REFUSAL: &str = "only its own user and root";
const ADMIN_PASSWORD: &str = "COMMITWAIT_ADMIN_PASSWORD";

/// A directory that every user can write to, with a copy of the command that they can all run.
struct Machine(TempDir);

impl Machine {
    fn new() -> Machine {
        let dir = tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
        // If this process wrote the copy, its other children could inherit it while it is open for
        // writing, and it could not be run.
        let program = env!("CARGO_BIN_EXE_commitwait");
        stdout(Command::new("install").args(["-m", "755", program]).arg(dir.path()));
        Machine(dir)
    }

    fn command(&self, user: u32, line: &str) -> Command {
        let program = self.0.path().join("commitwait");
        let mut command = command_of(program.to_str().unwrap(), &self.0, line);
        command.uid(user).gid(user);
        command
    }

    fn primary(&self, flags: &str) -> Command {
        let line = "primary --dir p --segment-bytes 4kB --policy a --listen 127.0.0.1:0";
        self.command(OWNER, &format!("{line}{flags}"))
    }

    fn standby(&self, user: u32, url: &str) -> Command {
        let line = format!("standby --dir {user} --name a --segment-bytes 4kB --primary {url}");
        self.command(user, &line)
    }

    #[track_caller]
    fn assert_refuses_strangers(&self, url: &str) {
        for line in
            [format!("status {url}"), format!("policy {url} b"), format!("slot create {url} s")]
        {
            assert!(stderr(&mut self.command(STRANGER, &line), 1).contains(REFUSAL), "{line}");
        }
        assert!(stderr(&mut self.standby(STRANGER, url), 1).contains(REFUSAL));
    }
}

#[track_caller]
fn assert_streams(primary: &Node, standby: &mut Command) {
    let standby = Node::spawn(standby);
    primary.commit("secret");
    assert_eq!(standby.line(), "secret");
}

#[test]
fn as_root_with_no_password_only_the_nodes_user_and_root_get_in() {
    let machine = Machine::new();
    let primary = Node::spawn(&mut machine.primary(""));
    let url = primary.url();
    machine.assert_refuses_strangers(&url);
    machine.assert_refuses_strangers(&format!("postgres://[::ffff:127.0.0.1]:{}", primary.port));
    for user in [OWNER, ROOT] {
        assert_streams(&primary, &mut machine.standby(user, &url));
        let policy = stdout(&mut machine.command(user, &format!("policy {url} a")));
        assert_eq!(policy, "FIRST 1 (a)\n");
    }

    let standby = Node::spawn(machine.standby(OWNER, &url).args(["--listen", "127.0.0.1:0"]));
    machine.assert_refuses_strangers(&standby.url());
}

#[test]
fn as_root_with_only_an_admin_password_a_stranger_needs_it_even_to_read() {
    let machine = Machine::new();
    let primary = Node::spawn(machine.primary("").env(ADMIN_PASSWORD, "hunter3"));
    let (url, change) = (primary.url(), format!("policy {} a", primary.url()));
    assert!(stderr(&mut machine.standby(STRANGER, &url), 1).contains(REFUSAL));
    let mut guess = machine.command(STRANGER, &change);
    assert!(stderr(guess.env(ADMIN_PASSWORD, "hunter9"), 1).contains("authentication failed"));
    assert_eq!(stdout(guess.env(ADMIN_PASSWORD, "hunter3")), "FIRST 1 (a)\n");

    assert_streams(&primary, &mut machine.standby(OWNER, &url));
    let mut by_owner = machine.command(OWNER, &change.replace("//", "//a@"));
    assert!(stderr(&mut by_owner, 1).contains("only the user admin"));
}

#[test]
fn as_root_with_a_password_whoever_has_it_gets_in_and_nobody_else() {
    let (machine, password) = (Machine::new(), "COMMITWAIT_PASSWORD");
    let primary = Node::spawn(machine.primary("").env(password, "hunter2"));
    assert_streams(&primary, machine.standby(STRANGER, &primary.url()).env(password, "hunter2"));
    for user in [OWNER, ROOT] {
        assert!(stderr(&mut machine.standby(user, &primary.url()), 1).contains("none was given"));
    }
}

#[test]
fn as_root_allow_no_password_lets_a_stranger_do_all_that_has_no_password() {
    for has_admin_password in [false, true] {
        let machine = Machine::new();
        let mut primary = machine.primary(" --allow-no-password");
        primary.envs(has_admin_password.then_some((ADMIN_PASSWORD, "hunter3")));
        let primary = Node::spawn(&mut primary);
        assert_streams(&primary, &mut machine.standby(STRANGER, &primary.url()));
        let line = format!("policy {} a", primary.url().replace("//", "//a@"));
        let change = machine.command(STRANGER, &line).output().unwrap();
        assert_eq!(change.status.success(), !has_admin_password, "{change:?}");
    }
}

#[test]
fn as_root_a_socket_that_is_handed_over_refuses_strangers_too() {
    let (runtime, machine) = (tokio::runtime::Runtime::new().unwrap(), Machine::new());
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://{}", socket.local_addr().unwrap());
    let builder = Primary::builder(machine.0.path().join("p")).policy("a".parse().unwrap());
    let primary = runtime.block_on(builder.listen(Listen::on_socket(socket)).open()).unwrap();
    machine.assert_refuses_strangers(&url);
    assert_eq!(stdout(&mut machine.command(ROOT, &format!("policy {url}"))), "FIRST 1 (a)\n");
    runtime.block_on(primary.shutdown()).unwrap();
}
