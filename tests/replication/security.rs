//! Passwords and TLS, from end to end.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;

use commitwait::replication::{Client, Durability, ErrorKind, Listen, Primary, Standby, Url};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::{NamedTempFile, tempdir};
use tracing::instrument::WithSubscriber;

use crate::node::{Node, command, stderr, stdout};
use crate::support::PATIENCE;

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

#[test]
fn only_a_listener_that_makes_every_local_user_an_admin_warns() {
    let dir = tempdir().unwrap();
    let closed = "primary --dir p --policy a --listen 127.0.0.1:0";
    let open = format!("{closed} --allow-no-password");
    assert!(Node::start(&dir, &open).says("every local user").contains("--admin-password-file"));

    for (line, password) in
        [(closed, None), (&open, Some(("COMMITWAIT_ADMIN_PASSWORD", "hunter3")))]
    {
        let guarded = Node::spawn(command(&dir, line).envs(password));
        let _standby =
            Node::start(&dir, &format!("standby --dir a --name a --primary {}", guarded.url()));
        // The warning would be the next line after the address.
        assert!(!guarded.says("").contains("every local user"));
    }
}

#[test]
fn a_bad_password_file_is_wrong_usage_and_a_pipe_is_read_once() {
    let dir = tempdir().unwrap();
    let primary = secure_primary(dir.path(), "a");
    let url = format!("{}?sslrootcert=ours-ca.crt", primary.url());
    fs::write(dir.path().join("long"), "x".repeat(4097)).unwrap();
    let standby = format!("standby --dir a --name a --primary {url} --password-file");
    for line in [
        &format!("status {url} --password-file"),
        &standby,
        "primary --dir a --policy a --listen 127.0.0.1:0 --admin-password-file",
    ] {
        let said = stderr(&mut command(&dir, &format!("{line} long")), 2);
        assert_eq!(said, "error: cannot take a password from long: it is over 4096 bytes\n");
    }

    let (pipe, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, b"hunter2\n").unwrap();
    drop(writer);
    let mut standby = command(&dir, &format!("{standby} /dev/stdin"));
    let mut standby =
        standby.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    primary.commit("x");
    standby.kill().and_then(|()| standby.wait()).unwrap();
}

#[test]
fn of_several_hosts_one_that_answers_is_taken() {
    let dir = tempdir().unwrap();
    let primary = Node::start(&dir, "primary --dir p --policy a --listen 127.0.0.1:0");
    // A port that is bound and not listening refuses connections, and nobody else can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = closed.local_addr().unwrap();
    let line = format!("status postgres://{closed},127.0.0.1:{}", primary.port);
    assert!(stdout(&mut command(&dir, &line)).starts_with("primary of log"));
    let said = stderr(&mut command(&dir, &format!("status postgres://{closed},{closed}")), 1);
    assert_eq!(said.matches("cannot reach").count(), 2, "{said}");
}

/// What `work` returns, and the one event that it must emit.
async fn with_event<T>(work: impl Future<Output = T>) -> (T, String) {
    let file = NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap()).finish();
    let (result, events) =
        (work.with_subscriber(subscriber).await, fs::read_to_string(file).unwrap());
    assert_eq!(events.lines().count(), 1, "{events}");
    (result, events)
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_are_reloaded_all_or_none_and_streams_stay_up() {
    let dir = tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    let copy = |from: &str, to: &str| _ = fs::copy(path(from), path(to)).unwrap();
    let url = |address, root: &str| -> Url {
        format!("postgres://{address}?sslrootcert={}", path(root).display()).parse().unwrap()
    };
    let install = |name: &str| {
        certificates(dir.path(), name);
        for end in [".crt", ".key", "-ca.crt"] {
            copy(&format!("{name}{end}"), &format!("live{end}"));
        }
        fs::write(path("password"), name).unwrap();
        fs::write(path("admin"), format!("{name} admin")).unwrap();
    };
    let listen = |listen: Listen| {
        let listen = listen.tls(path("live.crt"), path("live.key"));
        listen.password_file(path("password")).admin_password_file(path("admin"))
    };
    let admits = async |address, name: &str| {
        let url = url(address, &format!("{name}-ca.crt"));
        let admin = url.clone().or_user("admin").or_password(format!("{name} admin"));
        let admin = Client::connect(&admin).await.is_ok();
        assert_eq!(Client::connect(&url.or_password(name)).await.is_ok(), admin);
        admin
    };
    // The socket outlives each primary, so that nothing else can hold its port during a restart.
    let socket = Listen::on_socket(TcpListener::bind("127.0.0.1:0").unwrap());
    let open = || {
        let builder = Primary::builder(path("p")).policy("a".parse().unwrap());
        builder.listen(listen(socket.clone())).open()
    };

    install("old");
    let primary = open().await.unwrap();
    let first = primary.local_addr().unwrap();
    let upstream = url(first, "live-ca.crt").or_password_file(path("password"));
    let standby =
        Standby::builder(path("a"), upstream, "a").listen(listen(Listen::on("127.0.0.1:0")));
    let standby = standby.open().await.unwrap();
    let second = standby.local_addr().unwrap();
    let commit = async |primary: &Primary| {
        tokio::select! {
            commit = primary.commit("x", Durability::On) => commit.unwrap(),
            stopped = tokio::time::timeout(PATIENCE, standby.stopped()) => panic!("{stopped:?}"),
        }
    };
    commit(&primary).await;

    for (bad, text) in
        [("live.crt", ""), ("live.key", "old.key"), ("password", ""), ("admin", "password")]
    {
        install("new");
        fs::write(path(bad), fs::read(path(text)).unwrap_or_default()).unwrap();
        let outcomes = [
            with_event(primary.reload_credentials()).await,
            with_event(standby.reload_credentials()).await,
        ];
        for (reloaded, event) in outcomes {
            assert_eq!(reloaded.unwrap_err().kind(), ErrorKind::Invalid, "{bad}");
            assert!(event.contains("ERROR") && event.contains("cannot reload"), "{event}");
        }
        assert!(admits(first, "old").await && admits(second, "old").await, "{bad}");
    }
    install("new");
    fs::write(path("live-ca.crt"), "").unwrap();
    with_event(standby.reload_credentials()).await.0.unwrap_err();
    assert!(admits(second, "old").await);

    // The standby has yet to learn of the new credentials, so only its old stream can acknowledge.
    let (reloaded, event) = with_event(primary.reload_credentials()).await;
    assert!(reloaded.is_ok() && event.contains("INFO") && event.contains("reloaded"), "{event}");
    assert!(admits(first, "new").await && !admits(first, "old").await);
    commit(&primary).await;

    copy("new-ca.crt", "live-ca.crt");
    with_event(standby.reload_credentials()).await.0.unwrap();
    assert!(admits(second, "new").await && !admits(second, "old").await);

    // It connects again with what it has reloaded, although one of its files is bad by then.
    fs::write(path("live-ca.crt"), "").unwrap();
    primary.shutdown().await.unwrap();
    let primary = open().await.unwrap();
    commit(&primary).await;

    // It also reads its files for each connection, with no reload. It trusts both roots, because
    // it may reach the old primary once more while that shuts down.
    certificates(dir.path(), "live");
    let roots = ["new-ca.crt", "live-ca.crt"].map(|root| fs::read(path(root)).unwrap());
    fs::write(path("live-ca.crt"), roots.concat()).unwrap();
    primary.shutdown().await.unwrap();
    commit(&open().await.unwrap()).await;
}
