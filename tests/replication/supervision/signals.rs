//! What SIGTERM, SIGINT and SIGHUP do to each command.

use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;

use tempfile::tempdir;

use super::*;

#[test]
fn a_busy_primary_stops_reading_and_prints_exactly_what_it_stored() {
    for (flags, signal) in [
        ("--policy=".to_owned(), Signal::TERM),
        ("--durability off".to_owned(), Signal::INT),
        (format!("--policy= {LISTEN}"), Signal::TERM),
        (format!("--policy a {LISTEN}"), Signal::TERM),
        (format!("--policy a --durability apply {LISTEN}"), Signal::INT),
    ] {
        let dir = tempdir().unwrap();
        let mut primary = Process::start(&mut command(&dir, &format!("primary --dir p {flags}")));
        let standby = flags.contains("--policy a").then(|| {
            let line = format!("standby --dir a --name a --primary {}", primary.url());
            Process::start(&mut command(&dir, &line))
        });
        primary.flood();
        primary.wait_to_print(10_000);
        primary.signal(signal);
        primary.assert_exits(0, "");
        assert!(primary.printed() == stored_ends(&dir, "p"), "{flags}");
        assert!(standby.is_none() || primary.printed() == stored_ends(&dir, "a"), "{flags}");
    }
}

#[test]
fn commits_that_are_printed_after_the_log_has_closed_are_all_printed() {
    let (dir, (reader, full)) = (tempdir().unwrap(), full_pipe());
    let mut primary =
        Process::start_with(&mut command(&dir, "primary --dir p"), |c| c.stdout(full));
    (0..1000).for_each(|_| primary.send("a line"));
    let inspect = || command(&dir, "inspect p").output().unwrap().stdout;
    let shows = |words| String::from_utf8_lossy(&inspect()).contains(words);
    wait_until("they are stored", || shows(" 1000 good records"));
    primary.signal(Signal::TERM);
    wait_until("the log is closed", || shows("primary, closed"));
    assert_eq!(io::read_to_string(reader).unwrap().trim_start(), stored_ends(&dir, "p"));
    primary.assert_exits(0, "");
}

#[test]
fn with_no_standby_the_outcome_is_unknown_and_a_second_signal_ends_the_wait() {
    let dir = tempdir().unwrap();
    let [mut patient, mut hurried] = ["p", "q"].map(|log| {
        let line = format!("primary --dir {log} --policy a {LISTEN}");
        let primary = Process::start(&mut command(&dir, &line));
        primary.send("one\ntwo");
        primary
    });
    for primary in [&patient, &hurried] {
        primary.wait_to_say("commits are blocked");
        primary.signal(Signal::TERM);
    }
    wait_until("it exits", || {
        hurried.signal(Signal::INT);
        hurried.child.try_wait().unwrap().is_some()
    });
    hurried.assert_exits(3, "outcome unknown: interrupted twice; lines 1 to 2 may be committed");
    patient.assert_exits(3, "outcome unknown");
    assert_eq!(patient.printed() + &hurried.printed(), "");
}

#[test]
fn an_idle_primary_needs_no_standby_to_stop_even_if_its_log_has_records() {
    let dir = tempdir().unwrap();
    make_log(&dir, "p");
    let line = format!("primary --dir p --policy a {LISTEN}");
    let mut primary = Process::start(&mut command(&dir, &line));
    primary.url();
    primary.signal(Signal::TERM);
    primary.assert_exits(0, "");
    assert!(!primary.said().contains("before every standby"), "{}", primary.said());
}

#[test]
fn a_hangup_ends_no_node() {
    let dir = tempdir().unwrap();
    let mut alone = Process::start(&mut command(&dir, "primary --dir q"));
    let line = format!("primary --dir p --policy a {LISTEN}");
    let mut primary = Process::start(&mut command(&dir, &line));
    let line = format!("standby --dir a --name a --primary {}", primary.url());
    let mut standby = Process::start(&mut command(&dir, &line));
    for lines in 1..=2 {
        [&alone, &primary].iter().for_each(|node| node.send("a line"));
        [&alone, &primary, &standby].iter().for_each(|node| node.wait_to_print(lines));
        [&alone, &primary, &standby].iter().for_each(|node| node.signal(Signal::HUP));
    }
    for node in [&mut alone, &mut primary, &mut standby] {
        node.signal(Signal::TERM);
        node.assert_exits(0, "");
    }
}

/// Commands that block: on a server that never answers, or on a stdout that is full.
fn blocking_commands(dir: &Path, silent: &TcpListener) -> [String; 7] {
    make_log(dir, "p");
    make_log(dir, "r");
    let url = format!("postgres://u@{}", silent.local_addr().unwrap());
    [
        format!("status {url}"),
        format!("policy {url} a"),
        format!("pg-wait {url}/db --policy a --timeout 1h"),
        "cat p".to_owned(),
        "cat p --follow".to_owned(),
        "inspect p".to_owned(),
        "rewind r --to 0/40000018".to_owned(),
    ]
}

#[test]
fn a_command_with_nothing_to_finish_is_killed_by_the_signal() {
    let (dir, (_unread, full)) = (tempdir().unwrap(), full_pipe());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for line in blocking_commands(dir.path(), &silent) {
        let mut command = command(&dir, &line);
        let mut process =
            Process::start_with(&mut command, |c| c.stdout(full.try_clone().unwrap()));
        // The command starts its first thread before it decides which signals to catch, and its
        // main thread then sleeps only where the command blocks.
        let task = format!("/proc/{}/task", process.child.id());
        let stat = format!("{task}/{}/stat", process.child.id());
        wait_until("it blocks", || {
            fs::read_dir(&task).unwrap().count() > 1
                && fs::read_to_string(&stat).unwrap().contains(") S ")
        });
        process.signal(Signal::TERM);
        assert_eq!(process.wait().signal(), Some(Signal::TERM.as_raw()), "{line}");
    }
}

#[test]
fn as_pid_1_every_command_obeys_both_signals() {
    let (dir, (_unread, full)) = (tempdir().unwrap(), full_pipe());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let blocking = blocking_commands(dir.path(), &silent);
    let standby =
        format!("standby --dir a --name a --primary postgres://{}", silent.local_addr().unwrap());
    let orderly =
        [("primary --dir q", 0), (&*standby, 0), ("load --in-memory -c 1 -R 10 -d 1h", 1)];

    for signal in [Signal::TERM, Signal::INT] {
        let killed = 128 + signal.as_raw();
        for (line, code) in blocking.iter().map(|line| (&**line, killed)).chain(orderly) {
            let unshare = ["unshare", "--map-root-user", "--pid", "--kill-child"];
            let mut process = Process::start_with(&mut wrapped(&unshare, &dir, line), |c| {
                if code == killed { c.stdout(full.try_clone().unwrap()) } else { c }
            });
            let children = format!("/proc/{0}/task/{0}/children", process.child.id());
            let child = || fs::read_to_string(&children).unwrap().trim().parse::<u32>();
            wait_until("the container has started", || child().is_ok());
            let pid = child().unwrap();
            wait_for_handlers(pid);
            kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
            assert_eq!(process.wait().code(), Some(code), "{line}: {}", process.said());
        }
    }
}
