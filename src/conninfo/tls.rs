//! Sets up rustls, for clients and servers, from libpq's settings and PEM files. This blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, fs, io};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};

use super::certificate::{Certificate, RevocationList};
use super::verify::{Trust, Verifier};
use super::{Conninfo, Error, Result, file, invalid};

/// The name of PostgreSQL's protocol in a TLS handshake.
pub(crate) const ALPN: &[u8] = b"postgresql";

/// The values of `sslmode`, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What a client makes of the files that its settings name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rules {
    /// A missing file is passed over, and a chain must end in a valid, self-signed root.
    Libpq,
    /// Every named file must be usable, and a chain may end in any certificate of `sslrootcert`.
    Explicit,
}

impl Conninfo {
    /// The value of `sslmode`, which must go with the other TLS settings.
    pub(crate) fn ssl_mode(&self, default: SslMode) -> Result<SslMode> {
        let mode = match self.get("sslmode") {
            None if self.has_system_roots() => SslMode::VerifyFull,
            None => default,
            Some("disable") => SslMode::Disable,
            Some("allow") => SslMode::Allow,
            Some("prefer") => SslMode::Prefer,
            Some("require") => SslMode::Require,
            Some("verify-ca") => SslMode::VerifyCa,
            Some(_) => SslMode::VerifyFull,
        };
        if mode < SslMode::VerifyFull && self.has_system_roots() {
            return Err(Error::new(
                "anyone can get a certificate from the system's authorities, so \
                 sslrootcert=system needs sslmode=verify-full",
            ));
        }
        if mode < SslMode::Require && self.is_direct() {
            return Err(Error::new(
                "sslnegotiation=direct must not fall back to plain text, so it needs sslmode=require \
                 or stronger",
            ));
        }
        self.tls_versions().map(|_| mode)
    }

    /// Whether the TLS handshake starts at once, with no request before it.
    pub(crate) fn is_direct(&self) -> bool {
        self.get("sslnegotiation") == Some("direct")
    }

    /// Reads the certificates, the revocation lists and the key that a client needs for `mode`.
    pub(crate) fn client_config(&self, mode: SslMode, rules: Rules) -> Result<ClientConfig> {
        let provider = provider();
        let (trust, identity) = match mode {
            SslMode::Disable => (None, None),
            _ => (self.trust(mode, rules)?, self.client_identity(rules)?),
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trust, check_name: mode == SslMode::VerifyFull, algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.tls_versions()?)
            .map_err(Error::new)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![ALPN.to_vec()];
        config.enable_sni = self.settings.get("sslsni").is_none_or(|sni| sni.starts_with('1'));
        Ok(config)
    }

    fn has_system_roots(&self) -> bool {
        self.get("sslrootcert") == Some("system")
    }

    fn tls_versions(&self) -> Result<Vec<&'static SupportedProtocolVersion>> {
        let minor = |key, default| {
            let Some(value) = self.get(key) else { return Ok(default) };
            let names = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
            names.iter().position(|name| name.eq_ignore_ascii_case(value)).ok_or(invalid(key))
        };
        match (minor("ssl_min_protocol_version", 2)?, minor("ssl_max_protocol_version", 3)?) {
            (..=2, 3) => Ok(vec![&TLS13, &TLS12]),
            (..=2, 2) => Ok(vec![&TLS12]),
            (3, 3) => Ok(vec![&TLS13]),
            _ => Err(Error::new(
                "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3",
            )),
        }
    }

    /// As in libpq, even the weak modes check the chain if there is a root certificate.
    fn trust(&self, mode: SslMode, rules: Rules) -> Result<Option<Trust>> {
        let path = match self.has_system_roots() {
            true => None,
            false if mode >= SslMode::VerifyCa => self.tls_file("sslrootcert", "root.crt"),
            false => self.optional_file("sslrootcert", "root.crt", rules),
        };
        let roots = match (path, mode) {
            (Some(path), _) => read_pem("a certificate", &path)?,
            (None, SslMode::VerifyFull) => system_roots()?,
            (None, SslMode::VerifyCa) => Vec::new(),
            (None, _) => return Ok(None),
        };
        if roots.is_empty() {
            return Err(Error::new(
                "there is no root certificate to verify the server with; set sslrootcert",
            ));
        }
        Ok(Some(Trust { roots, revocations: self.revocations(rules)?, rules }))
    }

    /// The revocation lists, newest first, or `None` if revocation is not to be checked.
    fn revocations(&self, rules: Rules) -> Result<Option<Vec<RevocationList>>> {
        let mut paths = Vec::new();
        if self.get("sslcrl").is_some() || self.get("sslcrldir").is_none() {
            paths.extend(self.optional_file("sslcrl", "root.crl", rules));
        }
        if let Some(dir) = self.get("sslcrldir").map(Path::new) {
            let unreadable = |error| unreadable("revocation lists", dir, error);
            for entry in fs::read_dir(dir).map_err(unreadable)? {
                // `openssl rehash` names the lists HASH.r0, HASH.r1 and so on.
                let path = entry.map_err(unreadable)?.path();
                let number = path.extension().and_then(|end| end.to_str()?.strip_prefix('r'));
                if number.is_some_and(|number| number.parse::<u32>().is_ok()) {
                    paths.push(path);
                }
            }
        } else if paths.is_empty() {
            return Ok(None);
        }
        let (what, mut lists) = ("a revocation list", Vec::new());
        for path in paths {
            for der in read_pem::<CertificateRevocationListDer<'_>>(what, &path)? {
                lists.push(RevocationList::parse(&der).map_err(|e| unreadable(what, &path, e))?);
            }
        }
        lists.sort_by_key(|list| std::cmp::Reverse(list.issued));
        Ok(Some(lists))
    }

    fn client_identity(&self, rules: Rules) -> Result<Option<Arc<SingleCertAndKey>>> {
        if self.get("sslcertmode") == Some("disable") {
            return Ok(None);
        }
        let Some(chain) = self.optional_file("sslcert", "postgresql.crt", rules) else {
            return Ok(None);
        };
        let key = self.tls_file("sslkey", "postgresql.key");
        let key = key.ok_or_else(|| Error::new("sslcert needs an sslkey"))?;
        #[cfg(unix)]
        if let Ok(file) = fs::metadata(&key) {
            use std::os::unix::fs::MetadataExt;
            // As in libpq, root may let a group read its key.
            if file.mode() & if file.uid() == 0 { 0o037 } else { 0o077 } != 0 {
                return Err(Error::new(format_args!(
                    "others have access to the sslkey {}; give it the mode 0600",
                    key.display()
                )));
            }
        }
        identity(&chain, &key).map(Some)
    }

    /// The file that `key` names, or else the one in `~/.postgresql`, if that exists.
    fn tls_file(&self, key: &str, default: &str) -> Option<PathBuf> {
        let path = self.file(key, &format!(".postgresql/{default}"));
        path.filter(|path| self.get(key).is_some() || path.exists())
    }

    /// As [`Self::tls_file`], for a file that libpq does without if it is missing.
    fn optional_file(&self, key: &str, default: &str, rules: Rules) -> Option<PathBuf> {
        let path = self.tls_file(key, default)?;
        if rules == Rules::Libpq && matches!(path.try_exists(), Ok(false)) {
            tracing::warn!(?path, "a TLS file does not exist, and is ignored");
            return None;
        }
        Some(path)
    }
}

/// Reads a server's certificate chain and private key.
pub(crate) fn server_config(chain: &Path, key: &Path) -> Result<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(Error::new)?
        .with_no_client_auth()
        .with_cert_resolver(identity(chain, key)?);
    config.alpn_protocols = vec![ALPN.to_vec()];
    Ok(config)
}

/// Reads a certificate chain and its private key, and checks that they belong together.
fn identity(chain_file: &Path, key_file: &Path) -> Result<Arc<SingleCertAndKey>> {
    let chain: Vec<CertificateDer<'_>> = read_pem("a certificate", chain_file)?;
    let leaf = Certificate::parse(&chain[0]).and_then(|leaf| leaf.for_webpki(None));
    let leaf = leaf.map_err(|error| unreadable("a certificate", chain_file, error))?;
    let key = read_pem::<PrivateKeyDer<'_>>("an unencrypted private key", key_file)?.remove(0);
    let checked =
        CertifiedKey::from_der(vec![leaf.der.into()], key, &provider()).map_err(|error| {
            let key = key_file.display();
            Error::new(format_args!(
                "cannot set up TLS with {key}: {error}; check that the key is the certificate's"
            ))
        })?;
    Ok(Arc::new(CertifiedKey::new(chain, checked.key).into()))
}

fn system_roots() -> Result<Vec<CertificateDer<'static>>> {
    // The loader reads this file with no limit, and passes over one that it cannot read.
    if let Some(path) = env::var_os("SSL_CERT_FILE").map(PathBuf::from)
        && let Err(error) = file::read(&path)
        && error.kind() == io::ErrorKind::FileTooLarge
    {
        return Err(unreadable("a certificate", &path, error));
    }
    Ok(rustls_native_certs::load_native_certs().certs)
}

/// The items of one kind in a PEM file. There is at least one.
fn read_pem<T: PemObject>(what: &str, path: &Path) -> Result<Vec<T>> {
    let bytes = file::read(path).map_err(|error| unreadable(what, path, error))?;
    let bytes = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
    // The parser's own message may quote a key.
    match T::pem_slice_iter(bytes).collect::<Result<Vec<_>, _>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        _ => Err(unreadable(what, path, "none was found; give a PEM file")),
    }
}

fn unreadable(what: &str, path: &Path, why: impl fmt::Display) -> Error {
    Error::new(format_args!("cannot read {what} from {}: {why}", path.display()))
}

/// The provider that the process has installed, or else ring's.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds anywhere in seconds"
)]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}
