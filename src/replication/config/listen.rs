//! Where a node listens, and who may connect.

use std::fmt;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::password::Password;

/// Where a node listens, and who may connect.
///
/// ```
/// use commitwait::replication::Listen;
///
/// let on_this_machine = Listen::on("127.0.0.1:6000");
/// let on_the_network = Listen::on("10.0.0.1:6000")
///     .password("for standbys")
///     .admin_password("for operators")
///     .tls("server.crt", "server.key");
/// ```
///
/// With no [password](Listen::password), a node must listen on loopback, and lets in only its own
/// user, root, and whoever has the admin password. Only Linux can tell who connects, so elsewhere it
/// needs a password or [`allow_no_password`](Listen::allow_no_password).
///
/// Files are read when the node starts, and again by
/// [`reload_credentials`](crate::replication::Primary::reload_credentials).
#[derive(Clone)]
#[must_use]
pub struct Listen {
    pub(crate) address: String,
    /// A socket to use in place of binding `address`, which then only describes it.
    pub(crate) socket: Option<Arc<TcpListener>>,
    pub(crate) password: Option<Password>,
    pub(crate) admin_password: Option<Password>,
    pub(crate) tls: Option<(PathBuf, PathBuf)>,
    pub(crate) allow_no_password: bool,
    pub(crate) max_connections: usize,
    pub(crate) handshake_timeout: Duration,
}

impl Listen {
    /// The user who logs in with the [admin password](Listen::admin_password).
    pub const ADMIN_USER: &str = "admin";

    /// Listens on `HOST:PORT`. Port 0 takes a free one.
    pub fn on(address: impl ToString) -> Listen {
        Listen {
            address: address.to_string(),
            socket: None,
            password: None,
            admin_password: None,
            tls: None,
            allow_no_password: false,
            max_connections: 256,
            handshake_timeout: Duration::from_secs(10),
        }
    }

    /// Accepts on a socket that is listening already, such as one from a service manager.
    ///
    /// The socket is made non-blocking. It stays open for as long as the node or a clone of this
    /// value has it, so a clone can serve a node that is opened again.
    pub fn on_socket(socket: TcpListener) -> Listen {
        let address = socket.local_addr().map_or("the given socket".to_owned(), |a| a.to_string());
        Listen { socket: Some(Arc::new(socket)), ..Listen::on(address) }
    }

    /// The password that allows streaming, voting, slots and status, under any user name. It is
    /// checked with SCRAM-SHA-256, and never crosses the network.
    pub fn password(mut self, password: impl Into<String>) -> Listen {
        self.password = Some(Password::Text(password.into()));
        self
    }

    /// Takes the [password](Listen::password) from a file of one line and at most 4,096 bytes.
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Listen {
        self.password = Some(Password::file(path.into()));
        self
    }

    /// The password of the user `admin`, who may also change the policy. It must differ from the
    /// other.
    pub fn admin_password(mut self, password: impl Into<String>) -> Listen {
        self.admin_password = Some(Password::Text(password.into()));
        self
    }

    /// Takes the [admin password](Listen::admin_password) from a file of one line and at most
    /// 4,096 bytes.
    pub fn admin_password_file(mut self, path: impl Into<PathBuf>) -> Listen {
        self.admin_password = Some(Password::file(path.into()));
        self
    }

    /// Requires TLS, with the certificate chain and the private key in these PEM files.
    pub fn tls(mut self, certificates: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Listen {
        self.tls = Some((certificates.into(), key.into()));
        self
    }

    /// Lets anyone in if there is no [password](Listen::password), on any address. Whoever can
    /// connect can then read the log, and acknowledge commits under any standby's name. On loopback
    /// with no admin password, they have the admin's rights too.
    pub fn allow_no_password(mut self, allow: bool) -> Listen {
        self.allow_no_password = allow;
        self
    }

    /// The most connections at once: from 1 to 1024, by default 256.
    pub fn max_connections(mut self, connections: usize) -> Listen {
        self.max_connections = connections;
        self
    }

    /// How long a connection may take to log in, by default 10 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Listen {
        self.handshake_timeout = timeout;
        self
    }
}

impl fmt::Debug for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listen").field("address", &self.address).finish_non_exhaustive()
    }
}
