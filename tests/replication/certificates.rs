//! Which certificates a node serves and its clients accept, with `psql` as the oracle.

use std::path::Path;
use std::process::Command;

use crate::node::{Node, command, stderr, stdout};
use crate::support::{Certificates, Programs};

fn serve(dir: &Path, name: &str) -> Node {
    let tls = format!("--tls-cert {name}.crt --tls-key {name}.key");
    Node::start(dir, &format!("primary --dir p --policy a --listen 127.0.0.1:0 {tls}"))
}

fn psql(programs: &Programs, dir: &Path, url: &str) -> Command {
    let mut psql = programs.client("psql");
    psql.args([url, "-Xwc", "IDENTIFY_SYSTEM"]).current_dir(dir);
    psql
}

#[test]
fn real_postgres_a_client_accepts_the_certificates_that_psql_accepts() {
    let dir = Programs::temp_dir();
    let make = Certificates(dir.path());
    make.self_signed("root", "root");
    make.self_signed("own", "db.test");
    make.issue("middle", "middle", "root", "basicConstraints=CA:TRUE");
    let constraints = "basicConstraints=CA:TRUE\nnameConstraints=permitted;DNS:ours.test";
    make.issue("narrow", "narrow", "root", constraints);
    make.issue("signer", "signer", "root", "basicConstraints=CA:TRUE\nkeyUsage=digitalSignature");
    // It has the name of `root`, and another key.
    make.self_signed("lookalike", "root");
    for (name, common_name, issuer, extensions) in [
        ("v1", "DB.test", "root", ""),
        ("cn", "db.test", "root", "basicConstraints=CA:FALSE"),
        ("ip_in_cn", "127.0.0.1", "root", "subjectAltName=DNS:db.test"),
        ("ip_in_dns", "x", "root", "subjectAltName=DNS:127.0.0.1"),
        ("dns_hides_cn", "db.test", "root", "subjectAltName=DNS:other.test"),
        ("ip_hides_cn", "127.0.0.1", "root", "subjectAltName=IP:127.0.0.2"),
        ("ip_beside_cn", "db.test", "root", "subjectAltName=IP:127.0.0.1"),
        ("wild", "x", "root", "subjectAltName=DNS:*.test"),
        ("wild_cn", "*.db.test", "root", ""),
        ("for_clients", "db.test", "root", "extendedKeyUsage=clientAuth"),
        ("expired", "db.test", "root", ""),
        ("alone", "db.test", "middle", ""),
        ("chained", "db.test", "middle", ""),
        ("under_leaf", "db.test", "cn", ""),
        ("under_signer", "db.test", "signer", ""),
        ("inside", "db.ours.test", "narrow", ""),
        ("outside", "db.test", "narrow", ""),
    ] {
        make.issue(name, common_name, issuer, extensions);
        if issuer != "root" && name != "alone" {
            make.join(name, &[name, issuer]);
        }
    }
    make.openssl(
        "x509 -req -in expired.csr -days -1 -CA root.crt -CAkey root.key -out expired.crt",
    );
    make.openssl("req -new -x509 -nodes -text -out rsa.crt -keyout rsa.key -subj /CN=db.test");
    make.join("both", &["root", "middle"]);
    make.revoke("revoking.crl", "root", &["v1"]);
    make.revoke("lookalike.crl", "lookalike", &[]);
    make.revoke("middle_crl.crt", "middle", &[]);
    make.revoke("root_crl.crt", "root", &["middle"]);
    make.join("revoking_middle", &["root_crl", "middle_crl"]);
    make.revoke("current.crt", "root", &["v1"]);
    std::fs::write(dir.path().join("index"), "").unwrap();
    make.openssl(
        "ca -config ca.cnf -cert root.crt -keyfile root.key -gencrl -out future.crt \
         -crl_lastupdate 21000101000000Z -crl_nextupdate 21000102000000Z",
    );
    make.join("with_future", &["current", "future"]);

    for (served, host, trust, accepted) in [
        ("own", "db.test", "own.crt", true),
        ("own", "other.test", "own.crt", false),
        ("own", "db.test", "rsa.crt", false),
        ("rsa", "db.test", "rsa.crt", true),
        ("v1", "db.test", "root.crt", true),
        ("v1", "db.test", "root.crt&ssl_max_protocol_version=TLSv1.2", true),
        ("v1", "db.test", "lookalike.crt", false),
        ("v1", "db.test", "v1.crt", false),
        ("v1", "db.test", "root.crt&sslcrl=revoking.crl", false),
        ("v1", "db.test", "root.crt&sslcrl=lookalike.crl", false),
        ("v1", "db.test", "root.crt&sslcrl=with_future.crt", false),
        ("cn", "db.test", "root.crt&sslcrl=with_future.crt", true),
        ("cn", "db.test", "root.crt&sslcrl=revoking.crl", true),
        ("ip_in_cn", "127.0.0.1", "root.crt", true),
        ("ip_in_dns", "127.0.0.1", "root.crt", true),
        ("dns_hides_cn", "db.test", "root.crt", false),
        ("ip_hides_cn", "127.0.0.1", "root.crt", false),
        ("ip_beside_cn", "db.test", "root.crt", true),
        ("ip_beside_cn", "127.0.0.1", "root.crt", true),
        ("wild", "db.test", "root.crt", true),
        ("wild", "a.db.test", "root.crt", false),
        ("wild_cn", "a.db.test", "root.crt", true),
        ("wild_cn", "db.test", "root.crt", false),
        ("for_clients", "db.test", "root.crt", false),
        ("expired", "db.test", "root.crt", false),
        ("alone", "db.test", "root.crt", false),
        ("alone", "db.test", "both.crt", true),
        ("chained", "db.test", "root.crt", true),
        ("chained", "db.test", "both.crt&sslcrl=revoking_middle.crt", false),
        ("under_leaf", "db.test", "root.crt", false),
        ("under_leaf", "db.test", "cn.crt", false),
        ("under_signer", "db.test", "root.crt", false),
        ("inside", "db.ours.test", "root.crt", true),
        ("outside", "db.test", "root.crt", false),
    ] {
        let node = serve(dir.path(), served);
        let url = format!(
            "postgres://u@{host}:{}?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={trust}",
            node.port
        );
        let oracles = Programs::all().into_iter().map(|programs| psql(&programs, dir.path(), &url));
        for mut client in oracles.chain([command(&dir, &format!("status {url}"))]) {
            let output = client.output().unwrap();
            assert_eq!(output.status.success(), accepted, "{served}: {client:?}: {output:?}");
        }
    }
}

#[test]
fn every_sslmode_with_tls_checks_the_name_and_the_system_may_give_the_roots() {
    let dir = Programs::temp_dir();
    Certificates(dir.path()).self_signed("own", "db.test");
    Certificates(dir.path()).self_signed("other", "db.test");
    let node = serve(dir.path(), "own");
    let status = |query: &str| command(&dir, &format!("status {}?{query}", node.url()));
    for mode in ["require", "verify-ca", "verify-full"] {
        let said = stderr(&mut status(&format!("sslmode={mode}&sslrootcert=own.crt")), 1);
        assert!(said.contains("NotValidForName"), "{said}");
    }
    let mut system = status("hostaddr=127.0.0.1&host=db.test&sslrootcert=system");
    assert!(stderr(system.env("SSL_CERT_FILE", "other.crt"), 1).contains("TLS failed"));
    stdout(system.env("SSL_CERT_FILE", "own.crt").env("PGSSLMODE", "disable"));
}

#[test]
fn real_postgres_a_direct_handshake_needs_tls_and_its_protocol_name() {
    let dir = Programs::temp_dir();
    Certificates(dir.path()).self_signed("own", "127.0.0.1");
    let direct = "sslmode=verify-full&sslrootcert=own.crt&sslnegotiation=direct";
    let node = serve(dir.path(), "own");
    let url = format!("{}?{direct}", node.url());
    for programs in Programs::all().iter().filter(|programs| programs.major_version() >= 17) {
        Programs::output(&mut psql(programs, dir.path(), &url));
    }
    let _standby = Node::start(&dir, &format!("standby --dir a --name a --primary {url}"));
    node.commit(&"large enough to fill a socket ".repeat(100_000));

    let address = format!("127.0.0.1:{}", node.port);
    for (alpn, reason) in [(&[][..], "needs the ALPN protocol"), (&["-alpn", "h2"], "protocol")] {
        let mut client = Command::new("openssl");
        client.args(["s_client", "-quiet", "-connect", &address]).args(alpn).output().unwrap();
        assert!(node.says("TLS failed").contains(reason));
    }

    let plain = Node::start(&dir, "primary --dir q --policy a --listen 127.0.0.1:0");
    let said = stderr(&mut command(&dir, &format!("status {}?{direct}", plain.url())), 1);
    assert!(said.contains("check that it has TLS"), "{said}");
    plain.says("has no TLS");
}
