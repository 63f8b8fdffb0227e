//! The flags for listening and for connecting. No password is ever a flag's value, where other
//! users could see it, or appears in a message.

use std::path::{Path, PathBuf};

use commitwait::replication::{Client, Error, ErrorKind, Listen, Url};

use crate::failure::Failure;

pub const PASSWORD: &str = "COMMITWAIT_PASSWORD";
const ADMIN_PASSWORD: &str = "COMMITWAIT_ADMIN_PASSWORD";

#[derive(clap::Args)]
pub struct ListenArgs {
    /// Serve the log to standbys and other clients
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// A file with the standbys' password [default: $COMMITWAIT_PASSWORD]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// A file with the password for changing the policy and for take-overs [default: $COMMITWAIT_ADMIN_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "listen")]
    admin_password_file: Option<PathBuf>,

    /// With no password, let anyone read and acknowledge, and not only this user and root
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
        if let Some(file) = &self.password_file {
            listen = listen.password_file(file);
        } else if let Some(password) = password(&[PASSWORD])? {
            listen = listen.password(password);
        }
        if let Some(file) = &self.admin_password_file {
            listen = listen.admin_password_file(file);
        } else if let Some(password) = password(&[ADMIN_PASSWORD])? {
            listen = listen.admin_password(password);
        }
        if let Some((certificates, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            listen = listen.tls(certificates, key);
        }
        Ok(Some(listen))
    }

    /// The nodes at `text`, with this node's own admin password if there is one.
    pub fn admin_url(&self, text: &str) -> Result<Url, Failure> {
        let url = locate(text, self.admin_password_file.as_deref(), ADMIN_PASSWORD)?;
        Ok(url.or_user(Listen::ADMIN_USER))
    }
}

#[derive(clap::Args)]
pub struct ConnectArgs {
    /// The node, as postgres://[USER:PASSWORD@]HOST:PORT[?sslrootcert=FILE]
    url: String,

    /// A file with the password [default: $COMMITWAIT_PASSWORD, or $COMMITWAIT_ADMIN_PASSWORD to
    /// change the policy or take over; or else $PGPASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl ConnectArgs {
    pub fn has_several_hosts(&self) -> Result<bool, Failure> {
        // A URL prints as its hosts alone.
        Ok(url(&self.url, None)?.to_string().contains(','))
    }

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
        let result = runtime.block_on(async {
            let mut client = Client::connect(&url).await.map_err(|e| refusal(e, variable))?;
            Ok(work(&mut client).await?)
        });
        // Dropping the runtime would wait for a name lookup that has timed out.
        runtime.shutdown_background();
        result
    }
}

/// Adds to a refused login where the command takes its password from. A password file that cannot
/// be used is wrong usage.
pub fn refusal(error: Error, variable: &str) -> Failure {
    match (error.kind(), error.setting()) {
        (ErrorKind::Denied, Some("password")) => {
            Failure::Failed(format!("{error} (pass --password-file, or set {variable})"))
        }
        (ErrorKind::Invalid, Some("password_file")) => Failure::Usage(error.to_string()),
        _ => error.into(),
    }
}

/// The server at `text`, with the standbys' password if there is one.
pub fn url(text: &str, password_file: Option<&Path>) -> Result<Url, Failure> {
    locate(text, password_file, PASSWORD)
}

fn locate(text: &str, file: Option<&Path>, variable: &str) -> Result<Url, Failure> {
    // Not parsed by clap, whose errors quote the argument.
    let url = text.parse::<Url>().map_err(|error| Failure::Usage(error.to_string()))?;
    Ok(match file {
        Some(file) => url.or_password_file(file),
        None => password(&[variable, "PGPASSWORD"])?.into_iter().fold(url, Url::or_password),
    })
}

/// The value of the first of `variables` that is set.
fn password(variables: &[&str]) -> Result<Option<String>, Failure> {
    let set = variables.iter().find_map(|name| Some((name, std::env::var_os(name)?)));
    let Some((name, value)) = set else { return Ok(None) };
    value.into_string().map(Some).map_err(|_| Failure::Usage(format!("{name} is not UTF-8 text")))
}
