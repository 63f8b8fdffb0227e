//! Encrypted and authenticated connections.

use commitwait::postgres::{ErrorKind, Monitor};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::*;
use crate::support::Server;

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(mut params: CertificateParams) -> CertifiedIssuer<'static, KeyPair> {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Writes `file.crt` and `file.key`.
fn issue(server: &Server, file: &str, name: &str, issuer: &CertifiedIssuer<'_, KeyPair>) {
    let key = KeyPair::generate().unwrap();
    server.write(&format!("{file}.crt"), &params(name).signed_by(&key, issuer).unwrap().pem());
    server.write(&format!("{file}.key"), &key.serialize_pem());
}

fn restart(server: &mut Server) {
    server.stop();
    server.start();
}

#[test]
fn real_postgres_tls_checks_what_sslmode_asks_for() {
    each_version(async |programs| {
        let mut server = primary(programs);
        let (port, dir) = (server.port(), server.data().display().to_string());
        let outcome = async |settings: &str| {
            let settings = settings.replace("DIR", &dir);
            let text = format!(
                "hostaddr=127.0.0.1 host=db.test port={port} dbname=postgres user=postgres {settings}"
            );
            let connected = Monitor::connect(&text).await;
            assert!(!format!("{connected:?}").contains("hunter"));
            connected.map(drop).map_err(|error| error.kind())
        };
        let rejected = Err(ErrorKind::Denied);
        assert_eq!(outcome("sslmode=require").await, rejected);

        server.sql(
            "CREATE ROLE secret LOGIN PASSWORD 'hunter2' IN ROLE pg_monitor;
             CREATE ROLE holder LOGIN IN ROLE pg_monitor;
             CREATE ROLE clear LOGIN IN ROLE pg_monitor",
        );
        let root = authority(params("root"));
        server.write("root.crt", &root.pem());
        server.write("other.crt", &authority(params("other")).pem());
        issue(&server, "server", "db.test", &root);
        issue(&server, "client", "holder", &root);
        server.write("pgpass", &format!("db.test:{port}:*:secret:hunter2"));
        server.write(
            "pg_hba.conf",
            "hostssl all postgres 127.0.0.1/32 trust
             hostssl all secret 127.0.0.1/32 scram-sha-256
             hostssl all holder 127.0.0.1/32 cert
             hostnossl all clear 127.0.0.1/32 trust",
        );
        server.configure("ssl = on\nssl_ca_file = 'root.crt'");
        restart(&mut server);

        // A statement is prepared only on a connection that is known to be direct.
        let monitor = Monitor::connect(&format!("{}?sslmode=require", server.url())).await.unwrap();
        server.wait_for("bool_or(query LIKE 'EXECUTE commitwait%') FROM pg_stat_activity");
        drop(monitor);

        for (settings, expected) in [
            ("", Ok(())),
            ("user=clear", Ok(())),
            ("user=clear sslmode=require", rejected),
            ("user=clear sslnegotiation=direct", Err(ErrorKind::Invalid)),
            ("sslmode=disable", rejected),
            ("sslmode=allow", Ok(())),
            ("sslmode=require", Ok(())),
            ("sslmode=require sslrootcert=DIR/other.crt", rejected),
            ("sslmode=verify-ca sslrootcert=DIR/root.crt host=wrong.test", Ok(())),
            ("sslmode=verify-ca sslrootcert=DIR/other.crt", rejected),
            ("sslmode=verify-full sslrootcert=DIR/root.crt", Ok(())),
            ("sslmode=verify-full sslrootcert=DIR/root.crt host=wrong.test", rejected),
            ("sslmode=verify-full sslrootcert=DIR/other.crt", rejected),
            ("user=secret password=hunter2 channel_binding=require", Ok(())),
            ("user=secret password=hunter3", rejected),
            ("user=secret passfile=DIR/pgpass", Ok(())),
            ("user=secret", rejected),
            ("user=holder sslcert=DIR/client.crt sslkey=DIR/client.key", Ok(())),
            ("user=holder", rejected),
        ] {
            assert_eq!(outcome(settings).await, expected, "{settings}");
        }

        // The system's roots and the password, both by way of the environment.
        let url =
            format!("hostaddr=127.0.0.1 host=db.test port={port} user=secret dbname=postgres");
        // Once it has connected, the command ends at once with this token of another cluster.
        let args = [&*url, "--policy=a", "--token=1:00000001:0/1:1", "--timeout=30s"];
        for (roots, code) in [("root.crt", 3), ("other.crt", 1)] {
            let mut command = crate::command::command(&args);
            command.env("PGPASSWORD", "hunter2").env("PGSSLROOTCERT", "system");
            let output = command.env("SSL_CERT_FILE", server.data().join(roots)).output().unwrap();
            assert_eq!(output.status.code(), Some(code), "{output:?}");
        }

        // A self-signed certificate may be its own root, but not once it has expired.
        for (year, expected) in [(4000, Ok(())), (2000, rejected)] {
            let mut params = params("db.test");
            params.not_after = rcgen::date_time_ymd(year, 1, 1);
            let own = authority(params);
            server.write("server.crt", &own.pem());
            server.write("server.key", &own.key().serialize_pem());
            restart(&mut server);
            assert_eq!(outcome("sslmode=verify-full sslrootcert=DIR/server.crt").await, expected);
            assert_eq!(outcome("sslmode=verify-full sslrootcert=DIR/root.crt").await, rejected);
        }
    });
}

#[test]
fn real_postgres_the_second_try_of_a_weak_sslmode_is_heard_too() {
    each_version(async |programs| {
        let mut server = primary(programs);
        server.sql(
            "CREATE ROLE secret LOGIN PASSWORD 'hunter2' IN ROLE pg_monitor;
             CREATE ROLE crowded LOGIN CONNECTION LIMIT 0 IN ROLE pg_monitor",
        );
        issue(&server, "server", "db.test", &authority(params("root")));
        server.write(
            "pg_hba.conf",
            "hostnossl all secret 127.0.0.1/32 scram-sha-256
             hostnossl all,replication all 127.0.0.1/32 trust",
        );
        server.configure("ssl = on");
        restart(&mut server);
        let url = server.url();
        let error = async |login| Monitor::connect(&format!("{url}?{login}")).await.unwrap_err();

        // A shortage of connections passes, so it must not end the waits.
        assert_eq!(error("user=crowded").await.kind(), ErrorKind::Unavailable);
        let message = error("user=secret&password=hunter3").await.to_string();
        assert!(message.contains("password authentication failed"), "{message}");

        let _standby = server.standby("a", server.port());
        let (code, _, said) = crate::command::pg_wait(&[&url, "--policy=a", "--timeout=30s"]);
        assert!(code == 0 && said.contains("connected without TLS"), "{said}");
    });
}
