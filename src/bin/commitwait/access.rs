//! The flags for listening and for connecting. No password is ever a flag's value, where other
//! users could see it, or appears in a message.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use commitwait::replication::{Client, Error, ErrorKind, Listen, Url};

use crate::failure::Failure;

pub const PASSWORD: &str = "COMMITWAIT_PASSWORD";
const ADMIN_PASSWORD: &str = "COMMITWAIT_ADMIN_PASSWORD";
const FILE_BYTES_MAX: u64 = 4096;

#[derive(clap::Args)]
pub struct ListenArgs {
    /// Serve the log to standbys and other clients
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// A file with the standbys' password [default: $COMMITWAIT_PASSWORD]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// A file with the password for changing the policy [default: $COMMITWAIT_ADMIN_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "listen")]
    admin_password_file: Option<PathBuf>,

    /// Listen beyond loopback even with no password, so that anyone can read and acknowledge
    #[arg(long, requires = "listen")]
    allow_no_password: bool,

    /// Require TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,

    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The most connections at once
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_connections: usize,
}

impl ListenArgs {
    pub fn listen(&self) -> Result<Option<Listen>, Failure> {
        let Some(address) = &self.listen else { return Ok(None) };
        let mut listen = Listen::on(address)
            .allow_no_password(self.allow_no_password)
            .max_connections(self.max_connections);
        if let Some(password) = password(self.password_file.as_deref(), &[PASSWORD])? {
            listen = listen.password(password);
        }
        if let Some(password) = password(self.admin_password_file.as_deref(), &[ADMIN_PASSWORD])? {
            listen = listen.admin_password(password);
        }
        if let Some((certificates, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            listen = listen.tls(certificates, key);
        }
        Ok(Some(listen))
    }
}

#[derive(clap::Args)]
pub struct ConnectArgs {
    /// The node, as postgres://[USER:PASSWORD@]HOST:PORT[?sslrootcert=FILE]
    url: String,

    /// A file with the password [default: $COMMITWAIT_PASSWORD, or $COMMITWAIT_ADMIN_PASSWORD to
    /// change the policy; or else $PGPASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl ConnectArgs {
    /// Connects, and gives `work` the connection.
    pub fn run<T>(
        &self,
        as_admin: bool,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Failure> {
        let file = self.password_file.as_deref();
        let url = match as_admin {
            true => locate(&self.url, file, ADMIN_PASSWORD)?.or_user(Listen::ADMIN_USER),
            false => url(&self.url, file)?,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let variable = if as_admin { ADMIN_PASSWORD } else { PASSWORD };
        let connected = runtime.block_on(Client::connect(&url));
        let mut client = connected.map_err(|error| refusal(error, variable))?;
        Ok(runtime.block_on(work(&mut client))?)
    }
}

/// Adds to a refused login where the command takes its password from.
pub fn refusal(error: Error, variable: &str) -> Failure {
    if error.kind() == ErrorKind::Denied && error.to_string().contains("password") {
        return Failure::Failed(format!("{error} (pass --password-file, or set {variable})"));
    }
    error.into()
}

/// The server at `text`, with the standbys' password if there is one.
pub fn url(text: &str, password_file: Option<&Path>) -> Result<Url, Failure> {
    locate(text, password_file, PASSWORD)
}

fn locate(text: &str, file: Option<&Path>, variable: &str) -> Result<Url, Failure> {
    // Not parsed by clap, whose errors quote the argument.
    let url = text.parse::<Url>().map_err(|error| Failure::Usage(error.to_string()))?;
    Ok(password(file, &[variable, "PGPASSWORD"])?.into_iter().fold(url, Url::or_password))
}

fn password(file: Option<&Path>, variables: &[&str]) -> Result<Option<String>, Failure> {
    let Some(file) = file else {
        let Some((name, value)) =
            variables.iter().find_map(|name| Some((name, std::env::var_os(name)?)))
        else {
            return Ok(None);
        };
        let not_text = |_| Failure::Usage(format!("{name} is not UTF-8 text"));
        return value.into_string().map(Some).map_err(not_text);
    };
    let unusable = |reason: &dyn std::fmt::Display| {
        Failure::Usage(format!("cannot take a password from {}: {reason}", file.display()))
    };
    let mut text = String::new();
    let read = File::open(file).and_then(|f| f.take(FILE_BYTES_MAX + 1).read_to_string(&mut text));
    if read.map_err(|error| unusable(&error))? as u64 > FILE_BYTES_MAX {
        return Err(unusable(&format_args!("it is over {FILE_BYTES_MAX} bytes")));
    }
    only_line(&text).map(|line| Some(line.to_owned())).map_err(|reason| unusable(&reason))
}

/// What an editor may have put around the password is not part of it.
fn only_line(text: &str) -> Result<&str, &'static str> {
    match text.trim_start_matches('\u{FEFF}').trim_matches(['\r', '\n']) {
        "" => Err("it is empty"),
        line if line.contains(['\r', '\n']) => Err("it has more than one line"),
        line if line.contains('\0') => Err("it is not UTF-8 text"),
        line => Ok(line),
    }
}

#[cfg(test)]
mod tests {
    use super::only_line;

    #[test]
    fn a_password_file_may_come_from_any_editor() {
        for text in ["s3 cret", "s3 cret\n", "s3 cret\r\n\r\n", "\u{FEFF}s3 cret\r", "\ns3 cret"] {
            assert_eq!(only_line(text), Ok("s3 cret"), "{text:?}");
        }
        assert!(["", "\n", "a\nb", "a\0b\0"].iter().all(|text| only_line(text).is_err()));
    }
}
