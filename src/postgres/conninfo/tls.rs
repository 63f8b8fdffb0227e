//! libpq's TLS settings, in terms of rustls.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore};
use tokio_postgres::config::SslMode;

use super::Conninfo;
use crate::crypto::provider;
use crate::postgres::Error;

/// The values of `sslmode`, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Level {
    pub(super) fn of(conninfo: &Conninfo) -> Result<Level, Error> {
        let system_roots = conninfo.get("sslrootcert") == Some("system");
        let level = match conninfo.get("sslmode") {
            Some("verify-full") => Ok(Level::VerifyFull),
            None if system_roots => Ok(Level::VerifyFull),
            _ if system_roots => Err(Error::config(
                "anyone can get a certificate from the system's authorities, so \
                 sslrootcert=system needs sslmode=verify-full",
            )),
            Some("verify-ca") => Ok(Level::VerifyCa),
            Some("require") => Ok(Level::Require),
            Some("prefer") | None => Ok(Level::Prefer),
            Some("allow") => Ok(Level::Allow),
            Some("disable") => Ok(Level::Disable),
            Some(_) => Err(Error::config(
                "sslmode is disable, allow, prefer, require, verify-ca or verify-full",
            )),
        }?;
        if level < Level::Require && conninfo.get("sslnegotiation") == Some("direct") {
            return Err(Error::config(
                "sslnegotiation=direct must not fall back to plain text, so it needs sslmode=require \
                 or stronger",
            ));
        }
        Ok(level)
    }

    /// How to connect, and how to try again if that is rejected.
    pub(super) fn attempts(self) -> (SslMode, Option<SslMode>) {
        match self {
            Level::Disable => (SslMode::Disable, None),
            Level::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Level::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Level::Require | Level::VerifyCa | Level::VerifyFull => (SslMode::Require, None),
        }
    }
}

/// Reads the certificates and the key that `conninfo` names.
pub(super) fn config(conninfo: &Conninfo, level: Level) -> Result<ClientConfig, Error> {
    let provider = provider();
    let verifier = Verifier {
        trust: Trust::load(conninfo, level)?,
        check_name: level == Level::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::config(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));

    let certificate = file(conninfo, "sslcert", "postgresql.crt");
    let mut config = match certificate.filter(|_| level != Level::Disable) {
        None => builder.with_no_client_auth(),
        Some(certificate) => {
            let key = file(conninfo, "sslkey", "postgresql.key");
            let key = key.ok_or_else(|| Error::config("sslcert needs an sslkey"))?;
            // The parser's own message may quote the key.
            let der = PrivateKeyDer::from_pem_file(&key)
                .map_err(|_| unusable("sslkey", &key, "no unencrypted PEM key can be read"))?;
            builder
                .with_client_auth_cert(certificates("sslcert", &certificate)?, der)
                .map_err(|error| unusable("sslkey", &key, error))?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// The file that `key` names, or else the one in `~/.postgresql`, if that exists.
fn file(conninfo: &Conninfo, key: &str, default: &str) -> Option<PathBuf> {
    let default = || Some(conninfo.home.as_ref()?.join(".postgresql").join(default));
    conninfo.get(key).map(PathBuf::from).or_else(|| default().filter(|path| path.exists()))
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(key, path, "it has no PEM certificate")),
        found => found.map_err(|error| unusable(key, path, error)),
    }
}

fn unusable(key: &str, path: &Path, why: impl fmt::Display) -> Error {
    Error::config(format!("cannot use {key} {}: {why}", path.display()))
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// As in libpq, `require` checks the chain too if there is a root certificate.
    fn load(conninfo: &Conninfo, level: Level) -> Result<Option<Trust>, Error> {
        let path = file(conninfo, "sslrootcert", "root.crt").filter(|p| p != Path::new("system"));
        let certificates = match (level, path) {
            (Level::Disable | Level::Allow | Level::Prefer, _) | (Level::Require, None) => {
                return Ok(None);
            }
            (_, Some(path)) => certificates("sslrootcert", &path)?,
            (Level::VerifyFull, None) => rustls_native_certs::load_native_certs().certs,
            (Level::VerifyCa, None) => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err(Error::config(
                "there is no root certificate to verify the server with; set sslrootcert",
            ));
        }
        Ok(Some(Trust { roots, certificates }))
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without it the connection is encrypted, but the server could be anyone.
    trust: Option<Trust>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(Trust { roots, certificates }) = &self.trust {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)
            {
                // A self-signed certificate that is its own root is usually marked as an authority,
                // which libpq lets a server present. Its dates have been checked by this point.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                    if certificates.iter().any(|root| root == certificate) => {}
                chain => chain?,
            }
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
