//! Certificates as people make them, with the `openssl` command.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::Programs;

/// A directory in which `NAME` stands for the files `NAME.crt` and `NAME.key`.
pub(crate) struct Certificates<'a>(pub(crate) &'a Path);

impl Certificates<'_> {
    /// Makes a self-signed certificate, which `openssl` marks as an authority.
    pub(crate) fn self_signed(&self, name: &str, common_name: &str) {
        self.request(name, common_name, &format!("-x509 -days 9 -out {name}.crt"));
    }

    /// Makes a certificate that `issuer` signs. With no `extensions`, OpenSSL 3.0 makes version 1.
    pub(crate) fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str) {
        self.request(name, common_name, &format!("-out {name}.csr"));
        fs::write(self.0.join("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.openssl(&format!(
            "x509 -req -in {name}.csr -days 9 -CA {issuer}.crt -CAkey {issuer}.key \
             -CAcreateserial -out {name}.crt {extensions}"
        ));
    }

    /// Writes to `file` a list in which `issuer` revokes `names`.
    pub(crate) fn revoke(&self, file: &str, issuer: &str, names: &[&str]) {
        let config = "[ca]\ndefault_ca = ours\n[ours]\ndatabase = index\ndefault_md = sha256\n";
        fs::write(self.0.join("ca.cnf"), config).unwrap();
        fs::write(self.0.join("index"), "").unwrap();
        let ca = format!("ca -config ca.cnf -cert {issuer}.crt -keyfile {issuer}.key");
        names.iter().for_each(|name| self.openssl(&format!("{ca} -revoke {name}.crt")));
        self.openssl(&format!("{ca} -gencrl -crldays 9 -out {file}"));
    }

    /// Writes the certificates of `parts` to `NAME.crt`.
    pub(crate) fn join(&self, name: &str, parts: &[&str]) {
        let read = |part| fs::read_to_string(self.0.join(format!("{part}.crt"))).unwrap();
        let text: String = parts.iter().map(read).collect();
        fs::write(self.0.join(format!("{name}.crt")), text).unwrap();
    }

    pub(crate) fn openssl(&self, line: &str) {
        Programs::output(Command::new("openssl").args(line.split_whitespace()).current_dir(self.0));
    }

    fn request(&self, name: &str, common_name: &str, more: &str) {
        self.openssl(&format!(
            "req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key \
             -subj /CN={common_name} {more}"
        ));
        Programs::hand_over(&self.0.join(format!("{name}.key")));
    }
}
