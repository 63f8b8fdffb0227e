//! Standard streams that are not read, or are closed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use tempfile::tempdir;

use super::*;

/// Sends what a load balancer sends, and waits until the node has closed the connection.
fn check_health(address: &str) {
    let mut connection = TcpStream::connect(address).unwrap();
    connection.write_all(b"GET /health HTTP/1.1\r\n\r\n").unwrap();
    let _ = connection.read_to_end(&mut Vec::new());
}

/// Starts a primary whose stderr is full from the moment that it listens. Returns its address too.
fn with_stuck_stderr(command: &mut Command) -> (Process, String, BufReader<PipeReader>) {
    let (reader, writer) = io::pipe().unwrap();
    let primary = Process::start_with(command, |c| c.stderr(writer.try_clone().unwrap()));
    let (mut reader, mut said) = (BufReader::new(reader), String::new());
    while address(&said).is_none() {
        reader.read_line(&mut said).unwrap();
    }
    fill(&writer);
    (primary, address(&said).unwrap().to_owned(), reader)
}

fn count_in(event: &str) -> usize {
    event.rsplit_once("count=").unwrap().1.parse().unwrap()
}

#[test]
fn a_stuck_stderr_stops_neither_commits_nor_the_shutdown() {
    let dir = tempdir().unwrap();
    let mut primary = command(&dir, &format!("primary --dir p --policy a {LISTEN}"));
    let (mut primary, address, _unread) = with_stuck_stderr(&mut primary);
    (0..1000).for_each(|_| check_health(&address));

    let (_unread, full) = full_pipe();
    let line = format!("standby --dir a --name a --primary postgres://{address}");
    let mut standby = Process::start_with(&mut command(&dir, &line), |c| c.stderr(full));
    primary.send("one");
    primary.wait_to_print(1);
    [&primary, &standby].iter().for_each(|node| node.signal(Signal::TERM));
    assert!(primary.wait().success() && standby.wait().success());
}

#[test]
fn dropped_events_are_counted_once_stderr_is_read_again() {
    let dir = tempdir().unwrap();
    let mut primary = command(&dir, &format!("primary --dir p --policy a {LISTEN}"));
    // Nobody meets these policies, and the warnings of that would be counted too.
    primary.env("RUST_LOG", "commitwait=info,commitwait::replication::log::alerts=off");
    let (_primary, address, stderr) = with_stuck_stderr(&mut primary);
    // Each change gives two events. All are different, and have over 50 kB.
    let policy = |number| {
        let names = (0..50).map(|name| format!("s{number}_{name}_{}", "x".repeat(1000)));
        names.collect::<Vec<_>>().join(",")
    };
    for number in 0..20 {
        stdout(command(&dir, &format!("policy --force postgres://{address}")).arg(policy(number)));
    }

    let mut shown = 0;
    let mut lines = stderr.lines().map(Result::unwrap);
    let notice = lines.find(|line| {
        shown += usize::from(line.contains("policy="));
        line.contains("events were dropped")
    });
    assert_eq!((shown, count_in(&notice.unwrap())), (11, 29));
}

#[test]
fn a_flood_of_one_event_gives_a_few_lines_and_a_count_and_hides_no_other() {
    let dir = tempdir().unwrap();
    let line = format!("primary --dir p --policy a {LISTEN}");
    let mut primary = Process::start(command(&dir, &line).env("COMMITWAIT_PASSWORD", "right"));
    let url = primary.url();
    (0..1000).for_each(|_| check_health(url.trim_start_matches("postgres://")));

    crate::node::stderr(command(&dir, &format!("status {url}")).env("PGPASSWORD", "wrong"), 1);
    primary.wait_to_say("authentication failed");
    let line = format!("standby --dir a --name a --primary {url}");
    let _standby = Process::start(command(&dir, &line).env("PGPASSWORD", "right"));
    primary.wait_to_say("a stream has started");
    primary.signal(Signal::TERM);
    primary.assert_exits(0, "");

    let said = primary.said();
    let (counts, shown): (Vec<_>, Vec<_>) = said
        .lines()
        .filter(|line| line.contains("a connection") && !line.contains("authentication"))
        .partition(|line| line.contains("repeats of an event were left out"));
    assert!(shown.len() < 100, "{said}");
    assert_eq!(shown.len() + counts.into_iter().map(count_in).sum::<usize>(), 1000, "{said}");
}

#[test]
fn a_stuck_stderr_keeps_no_command_from_exiting_with_its_error() {
    let (dir, (_unread, full)) = (tempdir().unwrap(), full_pipe());
    let processes = [
        ("primary --dir p --promote", 1),
        ("standby --dir a --name a --primary nonsense", 2),
        ("cat nothing --follow", 1),
        ("inspect nothing", 1),
        ("rewind nothing --to 0/0", 1),
        ("status nonsense", 2),
        ("policy nonsense", 2),
        ("pg-wait one two --policy a", 2),
        ("load --dir nothing", 1),
        ("no-such-command", 2),
        ("policy postgres://u:x@127.0.0.1 postgres://u:x@127.0.0.1", 2),
    ]
    .map(|(line, code)| {
        let mut command = command(&dir, line);
        command.env("RUST_LOG", "commitwait=loud");
        (line, code, Process::start_with(&mut command, |c| c.stderr(full.try_clone().unwrap())))
    });
    for (line, code, mut process) in processes {
        assert_eq!(process.wait().code(), Some(code), "{line}");
    }
}

#[test]
fn a_stuck_stdout_holds_up_no_shutdown() {
    let (dir, (_unread, full)) = (tempdir().unwrap(), full_pipe());
    let start = |line: &str, pipe: &PipeWriter| {
        Process::start_with(&mut command(&dir, line), |c| c.stdout(pipe.try_clone().unwrap()))
    };
    let mut load = start("load --in-memory -c 1 -d 10ms", &full);
    wait_for_handlers(load.child.id());

    let primaries = [("p", LISTEN), ("q", "--durability=local")].map(|(log, flags)| {
        let (reader, writer) = io::pipe().unwrap();
        let mut primary = start(&format!("primary --dir {log} --policy= {flags}"), &writer);
        primary.flood();
        wait_until("its stdout is full", || !has_room(&writer));
        (log, primary, reader)
    });
    let line = format!("standby --dir a --name a --primary {}", primaries[0].1.url());
    let (_unread, writer) = io::pipe().unwrap();
    let mut standby = start(&format!("{line} --show-lsn"), &writer);
    wait_until("its stdout is full", || !has_room(&writer));

    [&load, &standby, &primaries[0].1, &primaries[1].1].iter().for_each(|p| p.signal(Signal::TERM));
    for (log, mut primary, reader) in primaries {
        primary.assert_exits(3, "stdout is not being read");
        let printed = io::read_to_string(reader).unwrap();
        assert!(printed.ends_with('\n') && stored_ends(&dir, log).starts_with(&printed));
        let unreported = format!("lines {} to ", printed.lines().count() + 1);
        assert!(primary.said().contains(&unreported), "{}", primary.said());
        assert!(stdout(&mut command(&dir, &format!("inspect {log}"))).contains("primary, closed"));
    }
    standby.assert_exits(0, "");
    load.assert_exits(1, "interrupted, and not done after 7s");
}

#[test]
fn a_commit_that_no_standby_has_applied_ends_the_primary_and_is_not_printed() {
    let (dir, (_unread, full)) = (tempdir().unwrap(), full_pipe());
    let flags = "--policy a --durability remote_apply --no-send-early";
    let line = format!("primary --dir p {flags} {LISTEN}");
    let mut primary = Process::start(&mut command(&dir, &line));
    let line = format!("standby --dir a --name a --primary {}", primary.url());
    let stuck = Process::start_with(&mut command(&dir, &line), |c| c.stdout(full));
    stuck.wait_to_say("streaming");
    primary.send("never applied");
    wait_until("the standby has stored it", || !stored_ends(&dir, "a").is_empty());
    drop(stuck);
    stdout(&mut command(&dir, &format!("trim a --force --to {}", stored_ends(&dir, "a").trim())));

    let _standby = Process::start(&mut command(&dir, &line));
    primary.assert_exits(3, "begins after this position");
    assert_eq!(primary.printed(), "");
}

#[test]
fn closed_streams_end_no_command_badly_and_nothing_is_written_into_the_log() {
    let dir = tempdir().unwrap();
    for script in [r#""$@" <&-"#, r#"echo one | "$@" >&- 2>&-"#, r#""$@" <&- >&- 2>&-"#] {
        stdout(
            wrapped(&["sh", "-c", script, "sh"], &dir, "primary --dir p").env("RUST_LOG", "debug"),
        );
    }
    assert_eq!(stdout(&mut command(&dir, "cat p")), "one\n");

    let broken = || io::pipe().unwrap().1;
    let mut primary = command(&dir, "primary --dir p");
    let mut primary = Process::start_with(primary.env("RUST_LOG", "debug"), |c| c.stderr(broken()));
    primary.send("two");
    primary.wait_to_print(1);
    primary.signal(Signal::TERM);
    primary.assert_exits(0, "");

    let mut primary = command(&dir, "primary --dir p");
    let mut primary = Process::start_with(&mut primary, |c| c.stdout(broken()));
    primary.flood();
    primary.assert_exits(1, "cannot print commits");
}
