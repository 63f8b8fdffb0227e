//! Reads certificates and revocation lists, and rewrites them into the form that webpki takes.
//!
//! webpki follows the rules of the public web. It refuses version 1 certificates and lists, and a
//! server's certificate that is marked as an authority, although PostgreSQL's manual makes all of
//! these. So webpki is given an equivalent [`Rewritten`] copy, and the copy's signature is checked
//! against the bytes that were really signed.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use rustls::pki_types::UnixTime;
use webpki::{CertRevocationList, OwnedCertRevocationList};
use x509_cert::der::asn1::{Any, Ia5String, OctetString};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{self, Decode, DecodeOwned, Encode, Tag, TagNumber, Tagged};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, CrlNumber, KeyUsage, SubjectAltName};
use x509_cert::name::Name;
use x509_cert::time::{Time, Validity};

/// A certificate or a revocation list whose signed part has been replaced.
#[derive(Debug)]
pub(super) struct Rewritten {
    pub(super) der: Vec<u8>,
    /// The part of `der` that webpki takes to be signed.
    pub(super) body: Vec<u8>,
    /// The part of the original that was signed.
    pub(super) signed: Vec<u8>,
}

/// The outer layer of a certificate or a revocation list: the body, an algorithm and a signature.
struct Envelope([Any; 3]);

impl Envelope {
    /// Returns the fields of the body too. They stay undecoded, so their bytes do not change.
    fn open(der: &[u8]) -> der::Result<(Envelope, Vec<Any>)> {
        let parts: [Any; 3] = exactly(Vec::from_der(der)?)?;
        let fields = parts[0].decode_as()?;
        Ok((Envelope(parts), fields))
    }

    fn rewrite(&self, fields: &Vec<Any>) -> der::Result<Rewritten> {
        let [signed, algorithm, signature] = self.0.clone();
        let der = vec![Any::encode_from(fields)?, algorithm, signature].to_der()?;
        Ok(Rewritten { der, body: fields.to_der()?, signed: signed.to_der()? })
    }
}

pub(super) struct Certificate {
    envelope: Envelope,
    /// The serial number, the algorithm, the issuer, the validity, the subject and the public key.
    fields: [Any; 6],
    extensions: Vec<Extension>,
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> der::Result<Certificate> {
        let (envelope, all) = Envelope::open(der)?;
        let (tagged, fields): (Vec<_>, _) =
            all.into_iter().partition(|field| field.tag().is_context_specific());
        let extensions = tagged.iter().filter(|field| field.tag() == explicit(3));
        let extensions = extensions.map(|field| Vec::<Extension>::from_der(field.value()));
        let extensions = extensions.collect::<der::Result<Vec<_>>>()?.concat();
        Ok(Certificate { envelope, fields: exactly(fields)?, extensions })
    }

    /// The same certificate in version 3, and not marked as an authority.
    ///
    /// `host` is added to its alternative names. The name constraints of its issuers then apply to
    /// the host, even if it was found in the common name.
    pub(super) fn for_webpki(&self, host: Option<&str>) -> der::Result<Rewritten> {
        let mut extensions = self.extensions.clone();
        extensions.retain(|extension| extension.extn_id != BasicConstraints::OID);
        if let Some(host) = host {
            let mut names = self.extension::<SubjectAltName>()?.unwrap_or_default();
            names.0.push(match host.parse::<IpAddr>() {
                Ok(address) => address.into(),
                Err(_) => GeneralName::DnsName(Ia5String::new(host)?),
            });
            extensions.retain(|extension| extension.extn_id != SubjectAltName::OID);
            extensions.push(extension(&names)?);
        }
        let mut fields = vec![Any::new(explicit(0), 2u8.to_der()?)?];
        fields.extend_from_slice(&self.fields);
        if !extensions.is_empty() {
            fields.push(Any::new(explicit(3), extensions.to_der()?)?);
        }
        self.envelope.rewrite(&fields)
    }

    /// Whether it is a certificate for `host`, by libpq's rules. The common name counts unless
    /// there is an alternative name of the host's own kind, a DNS name or an IP address.
    pub(super) fn names(&self, host: &str) -> der::Result<bool> {
        let address = host.parse::<IpAddr>().ok().map(GeneralName::from);
        let mut common_name_counts = true;
        for name in self.extension::<SubjectAltName>()?.unwrap_or_default().0 {
            match &name {
                GeneralName::DnsName(pattern) if matches(pattern.as_bytes(), host) => {
                    return Ok(true);
                }
                _ if address.as_ref() == Some(&name) => return Ok(true),
                GeneralName::DnsName(_) => common_name_counts &= address.is_some(),
                GeneralName::IpAddress(_) => common_name_counts &= address.is_none(),
                _ => {}
            }
        }
        let [.., subject, _] = &self.fields;
        let subject = Name::from_der(&subject.to_der()?)?;
        let name = subject.0.iter().flat_map(|part| part.0.iter()).find(|a| a.oid == COMMON_NAME);
        Ok(common_name_counts && name.is_some_and(|name| matches(name.value.value(), host)))
    }

    pub(super) fn is_self_issued(&self) -> bool {
        let [_, _, issuer, _, subject, _] = &self.fields;
        issuer == subject
    }

    pub(super) fn is_valid_at(&self, now: UnixTime) -> der::Result<bool> {
        let [_, _, _, validity, ..] = &self.fields;
        let Validity { not_before, not_after } = validity.decode_as()?;
        let period = not_before.to_unix_duration()..=not_after.to_unix_duration();
        Ok(period.contains(&Duration::from_secs(now.as_secs())))
    }

    /// Whether its extensions, if it has any, let it sign other certificates.
    pub(super) fn may_issue(&self) -> der::Result<bool> {
        Ok(self.extension::<BasicConstraints>()?.is_none_or(|constraints| constraints.ca)
            && self.extension::<KeyUsage>()?.is_none_or(|usage| usage.key_cert_sign()))
    }

    /// Whether its key usage, if it states one, lets a TLS server use it.
    pub(super) fn may_serve(&self) -> der::Result<bool> {
        Ok(self.extension::<KeyUsage>()?.is_none_or(|usage| {
            usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
        }))
    }

    fn extension<T: AssociatedOid + DecodeOwned>(&self) -> der::Result<Option<T>> {
        let found = self.extensions.iter().find(|extension| extension.extn_id == T::OID);
        found.map(|extension| T::from_der(extension.extn_value.as_bytes())).transpose()
    }
}

#[derive(Debug)]
pub(super) struct RevocationList {
    pub(super) list: CertRevocationList<'static>,
    pub(super) rewritten: Rewritten,
    /// When it was issued, as a Unix time.
    pub(super) issued: Duration,
}

impl RevocationList {
    /// Reads a list of either version. webpki needs version 2, and at least one extension.
    pub(super) fn parse(der: &[u8]) -> Result<RevocationList, Box<dyn Error>> {
        let (envelope, mut fields) = Envelope::open(der)?;
        if fields.first().is_some_and(|field| field.tag() != Tag::Integer) {
            fields.insert(0, Any::encode_from(&1u8)?);
        }
        if fields.last().is_some_and(|field| field.tag() != explicit(0)) {
            let number = extension(&CrlNumber(der::asn1::Uint::new(&[0])?))?;
            fields.push(Any::new(explicit(0), vec![number].to_der()?)?);
        }
        let issued = fields.get(3).ok_or("it has no date")?.to_der()?;
        let rewritten = envelope.rewrite(&fields)?;
        let list = OwnedCertRevocationList::from_der(&rewritten.der)?.into();
        Ok(RevocationList { list, rewritten, issued: Time::from_der(&issued)?.to_unix_duration() })
    }
}

/// Whether `pattern` is `host`, or is `*.` and what follows the host's first label.
fn matches(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain @ [_, ..]), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

fn extension<T: AssociatedOid + Encode>(value: &T) -> der::Result<Extension> {
    let extn_value = OctetString::new(value.to_der()?)?;
    Ok(Extension { extn_id: T::OID, critical: false, extn_value })
}

fn explicit(number: u8) -> Tag {
    TagNumber::new(number).context_specific(true)
}

fn exactly<const N: usize>(fields: Vec<Any>) -> der::Result<[Any; N]> {
    fields.try_into().map_err(|_| Tag::Sequence.length_error())
}
