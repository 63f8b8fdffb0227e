//! The size of the files that connection settings name.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::assert_says;

const BYTES_MAX: u64 = 16 << 20;
const REFUSAL: &str = "over the limit of 16 MiB";

#[test]
fn a_file_of_settings_may_have_16_mib() {
    let dir = tempfile::tempdir().unwrap();
    let certificate = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap().cert;
    fs::write(dir.path().join("good"), certificate.pem()).unwrap();
    fs::create_dir(dir.path().join("lists")).unwrap();
    let file = File::create(dir.path().join("big")).unwrap();
    file.set_permissions(fs::Permissions::from_mode(0o600)).unwrap();
    fs::hard_link(dir.path().join("big"), dir.path().join("lists/0.r0")).unwrap();

    // Nothing listens on a port that is only bound.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("postgres://u@{}", socket.local_addr().unwrap());
    let primary = "primary --dir p --policy a --listen 127.0.0.1:0";
    let pg_wait = format!("pg-wait --policy a --timeout 60s {url}");
    // At the limit the file is read, and the command gets as far as its next error.
    for (line, variable, next_error) in [
        (format!("{primary} --tls-cert big --tls-key good"), None, "none was found"),
        (format!("{primary} --tls-cert good --tls-key big"), None, "none was found"),
        (format!("status {url}?sslrootcert=big"), None, "none was found"),
        (format!("status {url}?sslrootcert=good&sslcrl=big"), None, "none was found"),
        (format!("status {url}?sslrootcert=good&sslcrldir=lists"), None, "none was found"),
        (format!("status {url}?sslrootcert=good&sslcert=good&sslkey=big"), None, "none was found"),
        (format!("status {url}?sslrootcert=system"), Some("SSL_CERT_FILE"), "no root certificate"),
        (format!("{pg_wait}?service=s"), Some("PGSERVICEFILE"), "service is not defined"),
        (format!("{pg_wait}?passfile=big"), None, "refused"),
    ] {
        // The last file is sparse, and no machine could read it whole.
        for (bytes, words) in
            [(BYTES_MAX, next_error), (BYTES_MAX + 1, REFUSAL), (1 << 40, REFUSAL)]
        {
            file.set_len(bytes).unwrap();
            let mut command = Command::new(env!("CARGO_BIN_EXE_commitwait"));
            command.args(line.split(' ')).current_dir(&dir).env_clear().env("HOME", dir.path());
            let output = command.envs(variable.map(|name| (name, "big"))).output().unwrap();
            assert!(matches!(output.status.code(), Some(1 | 2)), "{line}: {output:?}");
            assert_says(String::from_utf8(output.stderr).unwrap(), words);
        }
    }
}
