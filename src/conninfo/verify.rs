//! Checks a server's certificate as libpq does. webpki builds and checks the chain.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, UnixTime,
};
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use webpki::{EndEntityCert, ExpirationPolicy, KeyUsage, RevocationOptionsBuilder};

use super::certificate::{Certificate, RevocationList, Rewritten};
use super::tls::Rules;

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without it the connection is encrypted, but the server could be anyone.
    pub(super) trust: Option<Trust>,
    pub(super) check_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    pub(super) roots: Vec<CertificateDer<'static>>,
    /// If this is set, each certificate of a chain needs a current list from its issuer.
    pub(super) revocations: Option<Vec<RevocationList>>,
    pub(super) rules: Rules,
}

impl Trust {
    /// Whether a chain from `leaf` may end in `root`.
    fn is_anchor(&self, root: &CertificateDer<'_>, leaf: &[u8], now: UnixTime) -> bool {
        // An intermediate that ended a chain would escape its issuer's revocation list.
        let takes_any = self.rules == Rules::Explicit && self.revocations.is_none();
        let is_fit = |parsed: Certificate| {
            Ok((takes_any || (parsed.is_self_issued() && parsed.is_valid_at(now)?))
                && (**root == *leaf || parsed.may_issue()?))
        };
        Certificate::parse(root).and_then(is_fit) == Ok(true)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let certificate = Certificate::parse(der).map_err(bad_encoding)?;
        let name = name.to_str();
        let host = if trust.rules == Rules::Libpq { &name } else { name.trim_end_matches('.') };
        let leaf = certificate.for_webpki(self.check_name.then_some(host)).map_err(bad_encoding)?;

        // The other certificates of the root file may complete the chain that the server sent.
        let (anchors, others): (Vec<_>, Vec<_>) =
            trust.roots.iter().partition(|root| trust.is_anchor(root, der, now));
        let anchors: Vec<_> =
            anchors.into_iter().flat_map(webpki::anchor_from_trusted_cert).collect();
        // webpki does not look at an intermediate's key usage.
        let may_issue = |der: &&CertificateDer<'_>| {
            Certificate::parse(der).and_then(|parsed| parsed.may_issue()) == Ok(true)
        };
        let intermediates: Vec<_> =
            intermediates.iter().chain(others).filter(may_issue).cloned().collect();

        // A list that is dated in the future must not hide the one that is in force.
        let revocations = trust.revocations.iter().flatten();
        let revocations = revocations.filter(|list| list.issued.as_secs() <= now.as_secs());
        let lists: Vec<_> = revocations.clone().map(|revocation| &revocation.list).collect();
        let revocation = trust.revocations.as_ref().map(|_| RevocationOptionsBuilder::new(&lists));
        let revocation = revocation
            .transpose()
            .map_err(|_| CertificateError::UnknownRevocationStatus)?
            .map(|options| options.with_expiration_policy(ExpirationPolicy::Enforce).build());

        let rewritten: Vec<_> = revocations.map(|list| &list.rewritten).chain([&leaf]).collect();
        let algorithms = self.algorithms.all.iter();
        let algorithms: Vec<_> = algorithms
            .map(|&algorithm| OverOriginal { algorithm, rewritten: &rewritten })
            .collect();
        let algorithms: Vec<_> = algorithms.iter().map(|algorithm| algorithm as _).collect();

        let (leaf_der, usage) = (CertificateDer::from(&*leaf.der), KeyUsage::server_auth());
        EndEntityCert::try_from(&leaf_der)
            .map_err(bad_encoding)?
            .verify_for_usage(&algorithms, &anchors, &intermediates, now, usage, revocation, None)
            .map_err(refusal)?;
        if trust.rules == Rules::Libpq && !certificate.may_serve().map_err(bad_encoding)? {
            return Err(CertificateError::InvalidPurpose.into());
        }
        if self.check_name && !certificate.names(host).map_err(bad_encoding)? {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, &for_webpki(der)?, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, &for_webpki(der)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// A signature algorithm that checks a rewritten body's signature against the original body.
#[derive(Debug)]
struct OverOriginal<'a> {
    algorithm: &'static dyn SignatureVerificationAlgorithm,
    rewritten: &'a [&'a Rewritten],
}

impl SignatureVerificationAlgorithm for OverOriginal<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let rewritten = self.rewritten.iter().find(|rewritten| rewritten.body == message);
        let message = rewritten.map_or(message, |rewritten| &rewritten.signed);
        self.algorithm.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

fn for_webpki(der: &[u8]) -> Result<CertificateDer<'static>, Error> {
    let rewritten = Certificate::parse(der).and_then(|certificate| certificate.for_webpki(None));
    Ok(rewritten.map_err(bad_encoding)?.der.into())
}

fn bad_encoding<E>(_: E) -> Error {
    CertificateError::BadEncoding.into()
}

fn refusal(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::CertRevoked => CertificateError::Revoked,
        webpki::Error::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }
        }
        error => CertificateError::Other(OtherError(Arc::new(error))),
    }
}
