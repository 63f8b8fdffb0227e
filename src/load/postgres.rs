//! Connections for a load on PostgreSQL.

use deadpool_postgres::Manager;

use crate::postgres::{Error, find_primary};

/// Returns a manager for a pool of direct connections to the primary among the hosts of `conninfo`.
///
/// The string is read as by [`Monitor::connect`](crate::postgres::Monitor::connect), with libpq's
/// environment, password file and TLS settings, so that a load needs only one.
///
/// # Errors
///
/// As for `Monitor::connect`, and with the kind `Invalid` if a pooler is in the way.
pub async fn postgres_manager(conninfo: &str) -> Result<Manager, Error> {
    let (session, tls) = find_primary(conninfo).await?;
    if session.is_pooled() {
        return Err(Error::config(
            "the connection seems to go through a pooler; the load has a pool of its own, so \
             connect to the server itself",
        ));
    }
    Ok(Manager::new(session.config.clone(), tls))
}
