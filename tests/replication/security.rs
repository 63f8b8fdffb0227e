//! Passwords and TLS, from end to end.

use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::tempdir;

use crate::node::{Node, command, stderr, stdout};

/// Writes `NAME.crt` and `NAME.key` for 127.0.0.1, and `NAME-ca.crt`, which signed them.
pub(crate) fn certificates(dir: &Path, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let server =
        CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority);
    for (suffix, pem) in [
        ("-ca.crt", authority.pem()),
        (".crt", server.unwrap().pem()),
        (".key", key.serialize_pem()),
    ] {
        fs::write(dir.join(format!("{name}{suffix}")), pem).unwrap();
    }
}

pub(crate) fn secure_primary(dir: &Path, policy: &str) -> Node {
    certificates(dir, "ours");
    fs::write(dir.join("password"), "hunter2\r\n").unwrap();
    let line = "primary --dir p --segment-bytes 1MB --listen 127.0.0.1:0 --password-file password \
                --tls-cert ours.crt --tls-key ours.key --policy";
    Node::spawn(
        command(dir, &format!("{line} {policy}")).env("COMMITWAIT_ADMIN_PASSWORD", "hunter3"),
    )
}

#[test]
fn passwords_come_from_the_url_the_environment_or_a_file() {
    let dir = tempdir().unwrap();
    let primary = secure_primary(dir.path(), "ANY_3_(*)");
    let url = format!("{}?sslrootcert=ours-ca.crt", primary.url());
    let standby = |name: &str, url: &str| {
        command(&dir, &format!("standby --dir {name} --name {name} --primary {url}"))
    };
    let _standbys = [
        Node::spawn(&mut standby("a", &url.replace("//", "//a:hunter2@"))),
        Node::spawn(standby("b", &url).env("PGPASSWORD", "hunter2")),
        Node::spawn(standby("c", &url).args(["--password-file", "password"])),
    ];
    primary.commit(&"large enough to fill a socket ".repeat(100_000));

    let mut set = command(&dir, &format!("policy {url} a"));
    assert!(stderr(set.env("PGPASSWORD", "hunter2"), 1).contains("authentication failed"));
    let mut as_standby = command(&dir, &format!("policy {} a", url.replace("//", "//a:hunter2@")));
    assert!(stderr(&mut as_standby, 1).contains("only the user admin"));
    assert_eq!(stdout(set.env("COMMITWAIT_ADMIN_PASSWORD", "hunter3")), "FIRST 1 (a)\n");
}

#[test]
fn a_wrong_password_or_certificate_stops_a_standby_and_no_password_is_shown() {
    let dir = tempdir().unwrap();
    let primary = secure_primary(dir.path(), "a");
    certificates(dir.path(), "theirs");
    for (login, query, reason) in [
        ("a:hunter9@", "?sslrootcert=ours-ca.crt", "authentication failed"),
        ("", "?sslrootcert=ours-ca.crt", "none was given"),
        ("a:hunter2@", "?sslrootcert=theirs-ca.crt", "TLS failed"),
        ("a:hunter2@", "", "TLS is required"),
    ] {
        let line = format!(
            "standby --dir a --name a --primary postgres://{login}127.0.0.1:{}{query}",
            primary.port
        );
        let said = stderr(command(&dir, &line).env("RUST_LOG", "trace"), 1);
        assert!(said.contains(reason) && !said.contains("hunter"), "{said}");
    }
    assert!(!dir.path().join("a").exists());

    let plain = Node::start(&dir, "primary --dir q --policy a --listen 127.0.0.1:0");
    let said = stderr(&mut command(&dir, &format!("status {}?sslmode=require", plain.url())), 1);
    assert!(said.contains("has no TLS"), "{said}");
}
