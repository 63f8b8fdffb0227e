//! SIGHUP, which makes a node read its certificate and its passwords again.

use tempfile::tempdir;

use super::*;
use crate::node::stderr;
use crate::security::certificates;

#[test]
fn a_hangup_serves_new_credentials_keeps_streams_up_and_ignores_a_bad_file() {
    let dir = tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
    let install = |name: &str| {
        certificates(dir.path(), name);
        for suffix in ["crt", "key"] {
            let [from, to] = [name, "node"].map(|name| dir.path().join(format!("{name}.{suffix}")));
            fs::copy(from, to).unwrap();
        }
        write("password", name);
    };
    let status = |node: &Process, root: &str, password: &str| {
        let line = format!("status {}?sslrootcert={root}-ca.crt", node.url());
        let mut status = command(&dir, &line);
        status.env("PGPASSWORD", password);
        status
    };

    install("old");
    let flags = format!("{LISTEN} --password-file password --tls-cert node.crt --tls-key node.key");
    let primary =
        Process::start(&mut command(&dir, &format!("primary --dir p --policy a {flags}")));
    let url = format!("{}?sslrootcert=old-ca.crt", primary.url());
    let line = format!("standby --dir a --name a --primary {url} {flags}");
    let standby = Process::start(&mut command(&dir, &line));
    primary.send("one");
    primary.wait_to_print(1);

    let hang_up = |event: &str, times: usize| {
        for node in [&primary, &standby] {
            node.signal(Signal::HUP);
            wait_until(event, || node.said().matches(event).count() == times);
            stdout(&mut status(node, "new", "new"));
            assert!(stderr(&mut status(node, "old", "new"), 1).contains("TLS failed"));
            assert!(stderr(&mut status(node, "new", "old"), 1).contains("authentication failed"));
        }
    };
    install("new");
    hang_up("the credentials are reloaded", 1);
    write("password", "");
    hang_up("cannot reload the credentials", 1);
    write("password", "newer");
    write("node.crt", "half of a certificate");
    hang_up("cannot reload the credentials", 2);

    primary.send("two");
    primary.wait_to_print(2);
    assert_eq!(primary.said().matches("a stream has started").count(), 1);
}
