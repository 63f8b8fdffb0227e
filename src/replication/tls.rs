//! Sets up rustls from PEM files. This blocks.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::error::{Error, ErrorKind, Result};
use crate::crypto::provider;

pub(super) fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(unreadable("a private key", key))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(unusable)?).into())
}

/// A connector that trusts the certificates in `roots`, or else the system's.
pub(super) fn connector(roots: Option<&Path>) -> Result<TlsConnector> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(match roots {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    Ok(Arc::new(config.with_root_certificates(store).with_no_client_auth()).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .and_then(
            |all: Vec<_>| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) },
        )
        .map_err(unreadable("a certificate", path))
}

fn unreadable(what: &str, path: &Path) -> impl FnOnce(pem::Error) -> Error {
    let error =
        ErrorKind::Invalid.error(format_args!("cannot read {what} from {}", path.display()));
    |cause| error.caused_by(cause).advising("give a PEM file")
}

fn unusable(error: rustls::Error) -> Error {
    ErrorKind::Invalid
        .error("cannot set up TLS")
        .caused_by(error)
        .advising("check that the key is the certificate's")
}
