//! Connection settings, with `psql` as the oracle: given the same URL, environment and home
//! directory, the monitor connects where `psql` does, and nowhere else.

use std::fs;
use std::process::Command;

use crate::harness::*;
use crate::support::{Certificates, Programs, Server};

/// What becomes of a row. Where the monitor is refused, its error must hold the text.
#[derive(Clone, Copy)]
enum Outcome {
    Connects,
    Refused(&'static str),
    /// `psql` connects, but the monitor cannot honour the setting.
    Unsupported(&'static str),
}
use Outcome::{Connects, Refused, Unsupported};

/// Words of the form `VARIABLE=value` for the environment, and then the URL's parameters.
type Row = (&'static str, Outcome);

const WITHOUT_TLS: &[Row] = &[
    ("", Connects),
    ("PGREQUIRESSL=1", Refused("does not support TLS")),
    ("PGREQUIRESSL=0", Connects),
    ("PGREQUIRESSL=1 PGSSLMODE=prefer", Connects),
    ("PGREQUIRESSL=1 sslmode=disable", Connects),
    ("ssl=true", Refused("does not support TLS")),
    ("ssl=false", Refused("\"ssl\"")),
    ("requiressl=1", Refused("does not support TLS")),
    ("PGSSLMODE=require requiressl=0", Connects),
    ("sslmode=", Refused("sslmode")),
    ("PGSSLMODE=", Refused("sslmode")),
    ("sslmode=DISABLE", Refused("sslmode")),
    ("channel_binding=", Refused("channel_binding")),
    ("PGCHANNELBINDING=require", Refused("channel binding")),
    ("PGGSSENCMODE=require", Refused("gssencmode")),
    ("gssencmode=disable krbsrvname=x gsslib=gssapi sslcompression=1 sslpassword=x", Connects),
    ("connect_timeout=", Refused("connect_timeout")),
    ("PGCONNECT_TIMEOUT=soon", Refused("connect_timeout")),
    ("connect_timeout=-1 keepalives=-1 tcp_user_timeout=9000", Connects),
    ("keepalives_idle=9 keepalives_interval=9 keepalives_count=9", Connects),
    ("PGTARGETSESSIONATTRS=standby", Refused("target_session_attrs")),
    ("target_session_attrs=read-only", Refused("target_session_attrs")),
    ("target_session_attrs=read-write client_encoding=LATIN1", Connects),
    ("ssl_min_protocol_version=TLSv2", Refused("ssl_min_protocol_version")),
    ("PGSSLMAXPROTOCOLVERSION=TLSv1.1", Refused("ssl_max_protocol_version")),
    ("PGREQUIREPEER=someone", Connects),
    ("PGOPTIONS=--no_such_setting=1", Refused("no_such_setting")),
    ("application_name=%zz", Refused("malformed")),
    ("application_name=%00", Refused("malformed")),
    ("replication=database", Unsupported("replication")),
    ("service=none", Refused("service")),
    ("PGSERVICE=strict", Refused("does not support TLS")),
    ("PGSERVICE=strict sslmode=prefer", Connects),
    ("PGSSLMODE=require service=plain", Connects),
    ("PGSERVICEFILE=missing service=plain", Refused("missing")),
    ("service=broken", Refused("line 8")),
    // With no user and no `USER`, the password file is searched for the process's own.
    ("user=", Connects),
    ("PGPASSFILE=missing user=", Refused("password")),
];

/// The server has a version 1 certificate for `db.test`, and stops at TLS 1.2.
const WITH_TLS: &[Row] = &[
    ("", Connects),
    ("ssl=true", Connects),
    ("requiressl=1 sslsni=0", Connects),
    ("sslmode=disable", Refused("no encryption")),
    ("PGSSLMINPROTOCOLVERSION=TLSv1.3", Refused("TLS")),
    ("ssl_min_protocol_version=tlsv1.2 ssl_max_protocol_version=TLSv1.2", Connects),
    ("PGSSLMODE=verify-full sslmode= sslrootcert=other.crt", Refused("sslmode")),
    ("sslmode=prefer sslrootcert=other.crt", Refused("UnknownIssuer")),
    ("sslmode=require sslrootcert=missing", Connects),
    ("sslmode=verify-ca sslrootcert=missing", Refused("missing")),
    ("sslmode=verify-ca", Refused("sslrootcert")),
    ("sslmode=verify-ca sslrootcert=root.crt host=wrong.test", Connects),
    ("sslmode=verify-ca sslrootcert=middle.crt", Refused("UnknownIssuer")),
    ("sslmode=verify-ca sslrootcert=expired.crt", Refused("invalid peer certificate")),
    ("sslmode=verify-full sslrootcert=root.crt", Connects),
    ("sslmode=verify-full sslrootcert=root.crt host=wrong.test", Refused("NotValidForName")),
    ("sslmode=verify-full sslrootcert=root.crt host=", Refused("host")),
    ("HOME=trusting sslmode=verify-full", Connects),
    ("HOME=revoking sslmode=verify-full", Refused("Revoked")),
    ("HOME=revoking sslmode=require", Refused("Revoked")),
    ("HOME=revoking sslmode=verify-full sslcrl=clean.crl", Connects),
    ("HOME=trusting PGSSLCRL=revoked.crl", Refused("Revoked")),
    ("HOME=trusting sslcrl=middle-revoked.crl", Refused("Revoked")),
    ("HOME=trusting sslcrl=root-clean.crl", Refused("UnknownRevocationStatus")),
    ("HOME=trusting sslcrl=missing", Connects),
    ("HOME=trusting sslcrldir=lists", Connects),
    ("HOME=trusting PGSSLCRLDIR=trusting", Refused("UnknownRevocationStatus")),
    ("sslcert=missing", Connects),
    ("user=holder sslcert=holder.crt sslkey=holder.key", Connects),
    ("user=holder sslcert=holder.crt sslkey=public.key", Refused("0600")),
    ("user=holder sslcert=holder.crt sslkey=other.key", Refused("other.key")),
];

/// These need `psql` 18, and the same server.
const NEWER: &[Row] = &[
    ("sslmode=require sslnegotiation=direct", Connects),
    ("PGSSLNEGOTIATION=direct", Refused("sslnegotiation")),
    ("SSL_CERT_FILE=root.crt sslrootcert=system", Connects),
    ("SSL_CERT_FILE=other.crt sslrootcert=system", Refused("UnknownIssuer")),
    ("SSL_CERT_FILE=root.crt sslrootcert=system sslmode=require", Refused("verify-full")),
    ("PGSSLCERTMODE=disable user=holder sslcert=holder.crt sslkey=holder.key", Refused("cert")),
    ("PGSSLCERTMODE=require", Refused("sslcertmode")),
    ("PGREQUIREAUTH=scram-sha-256", Refused("require_auth")),
    ("require_auth=none", Unsupported("require_auth")),
    ("PGLOADBALANCEHOSTS=sometimes", Refused("load_balance_hosts")),
    ("load_balance_hosts=random max_protocol_version=latest gssdelegation=0", Connects),
    ("PGMINPROTOCOLVERSION=3.2", Unsupported("min_protocol_version")),
    ("sslkeylogfile=keys", Unsupported("sslkeylogfile")),
];

#[test]
fn real_postgres_the_monitor_connects_where_psql_does() {
    each_version(async |programs| {
        let mut server = primary(programs);
        prepare(&server);
        server.sql("SELECT pg_reload_conf()");
        let _standby = server.standby("a", server.port());
        let mut wrong = disagreements(programs, &server, WITHOUT_TLS);

        server.write(
            "pg_hba.conf",
            "host replication all 127.0.0.1/32 trust
             hostssl all postgres 127.0.0.1/32 trust
             hostssl all holder 127.0.0.1/32 cert",
        );
        server.configure("ssl = on\nssl_ca_file = 'root.crt'");
        server.configure("ssl_max_protocol_version = 'TLSv1.2'");
        server.stop();
        server.start();
        wrong.extend(disagreements(programs, &server, WITH_TLS));
        if programs.major_version() >= 18 {
            wrong.extend(disagreements(programs, &server, NEWER));
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    });
}

/// Makes the roles and the files that the rows name. The data directory is the default home too.
fn prepare(server: &Server) {
    let dir = server.data();
    let mut passwords = String::new();
    let own_name = Programs::output(Command::new("id").arg("-un"));
    for user in [&own_name, "nobody", "holder"].into_iter().filter(|user| *user != "postgres") {
        server.sql(&format!("DROP ROLE IF EXISTS \"{user}\""));
        server.sql(&format!("CREATE ROLE \"{user}\" LOGIN PASSWORD 'hunter2' IN ROLE pg_monitor"));
        passwords += &format!("db.test:*:*:{user}:hunter2\n");
    }
    server.write(".pgpass", &passwords);
    server.write(
        "pg_hba.conf",
        "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256",
    );
    server.write(
        ".pg_service.conf",
        "[strict]\n# A comment.\n sslmode=require\r\n\n[plain]\nsslmode=disable\n[broken]\nssl mode\n",
    );

    let certificates = Certificates(&dir);
    certificates.self_signed("root", "root");
    certificates.self_signed("other", "other");
    certificates.openssl("x509 -in root.crt -signkey root.key -days -1 -out expired.crt");
    certificates.issue("middle", "middle", "root", "basicConstraints=CA:TRUE");
    certificates.issue("server", "db.test", "middle", "");
    certificates.issue("holder", "holder", "root", "");
    certificates.revoke("root-clean.crl", "root", &[]);
    certificates.revoke("root-revoking.crl", "root", &["middle"]);
    certificates.revoke("middle-clean.crl", "middle", &[]);
    certificates.revoke("middle-revoking.crl", "middle", &["server"]);
    certificates.join("server", &["server", "middle"]);
    for (file, parts) in [
        ("clean.crl", &["root-clean.crl", "middle-clean.crl"][..]),
        ("revoked.crl", &["root-clean.crl", "middle-revoking.crl"]),
        ("middle-revoked.crl", &["root-revoking.crl", "middle-clean.crl"]),
        ("lists/root.crl", &["root-clean.crl"]),
        ("lists/middle.crl", &["middle-clean.crl"]),
        ("trusting/.postgresql/root.crt", &["root.crt"]),
        ("revoking/.postgresql/root.crt", &["root.crt"]),
        ("revoking/.postgresql/root.crl", &["revoked.crl"]),
        ("public.key", &["holder.key"]),
    ] {
        let text: String = parts.iter().map(|p| fs::read_to_string(dir.join(p)).unwrap()).collect();
        fs::create_dir_all(dir.join(file).parent().unwrap()).unwrap();
        fs::write(dir.join(file), text).unwrap();
    }
    certificates.openssl("rehash lists");
    Programs::output(Command::new("chmod").args(["644", "public.key"]).current_dir(&dir));
}

/// Runs `psql` and `commitwait pg-wait` on each row, and describes what went against it.
fn disagreements(programs: &Programs, server: &Server, rows: &[Row]) -> Vec<String> {
    let check = |&(row, outcome): &Row| {
        let (variables, parameters): (Vec<_>, Vec<_>) =
            row.split_whitespace().partition(|word| word.starts_with(char::is_uppercase));
        let (port, parameters) = (server.port(), parameters.join("&"));
        let url =
            format!("postgres://postgres@db.test:{port}/postgres?hostaddr=127.0.0.1&{parameters}");
        let run = |command: &mut Command| {
            let variables = variables.iter().filter_map(|word| word.split_once('='));
            command.env_clear().env("HOME", ".").envs(variables).current_dir(server.data());
            let output = command.output().unwrap();
            (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
        };
        let psql = run(programs.command("psql").args([&url, "-Xwc", "SELECT"]));
        let ours = run(&mut crate::command::command(&[&url, "--policy=a", "--timeout=30s"]));
        let agrees = match outcome {
            Connects => psql.0 && ours.0,
            Refused(text) => !psql.0 && !ours.0 && ours.1.contains(text),
            Unsupported(text) => psql.0 && !ours.0 && ours.1.contains(text),
        };
        (!agrees).then(|| format!("{row}: psql {psql:?}, ours {ours:?}"))
    };
    rows.iter().filter_map(check).collect()
}
