//! The messages of SCRAM-SHA-256 (RFC 5802 and RFC 7677), for both ends, without channel binding.
//!
//! ring does the key derivation, the signing and the comparisons in constant time.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::digest::{SHA256, digest};
use ring::{hmac, pbkdf2};

use crate::replication::error::{ErrorKind, Result};

pub(crate) const MECHANISM: &str = "SCRAM-SHA-256";
/// The number of iterations that PostgreSQL uses by default.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// The most work that a server may ask of a client.
const ITERATIONS_MAX: u32 = 100_000;

/// Random text for a nonce or a salt.
pub(crate) fn nonce() -> Result<String> {
    let mut bytes = [0; 18];
    getrandom::fill(&mut bytes).map_err(|error| {
        ErrorKind::Unavailable.error(format_args!("the system gave no random numbers: {error}"))
    })?;
    Ok(BASE64.encode(bytes))
}

/// The three keys that RFC 5802 derives from a password.
struct Keys {
    client: hmac::Tag,
    stored: hmac::Key,
    server: hmac::Key,
}

impl Keys {
    fn derive(password: &str, salt: &[u8], iterations: NonZeroU32) -> Keys {
        // As in PostgreSQL, a password that SASLprep refuses is used as it is.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let (mut salted, algorithm) = ([0; 32], pbkdf2::PBKDF2_HMAC_SHA256);
        pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let client = hmac::sign(&key(&salted), b"Client Key");
        let server = key(hmac::sign(&key(&salted), b"Server Key").as_ref());
        Keys { client, stored: key(digest(&SHA256, client.as_ref()).as_ref()), server }
    }

    /// Turns the client's signature into its proof, or its proof back into its signature.
    fn xor_client_key(&self, bytes: &[u8; 32]) -> Vec<u8> {
        bytes.iter().zip(self.client.as_ref()).map(|(byte, key)| byte ^ key).collect()
    }
}

/// A password as a server holds it.
pub(crate) struct Secret {
    salt: Vec<u8>,
    keys: Keys,
}

impl Secret {
    pub(crate) fn new(password: &str, salt: Vec<u8>) -> Secret {
        Secret { keys: Keys::derive(password, &salt, ITERATIONS), salt }
    }

    /// Answers the client's first message, unless that is malformed.
    pub(crate) fn challenge(&self, first: &[u8], nonce: &str) -> Option<Challenge<'_>> {
        let (header, bare) = str::from_utf8(first).ok()?.split_at_checked(3)?;
        let [_user, client_nonce] = attributes(bare, ["n=", "r="])?;
        let nonce = format!("{client_nonce}{nonce}");
        let message = format!("r={nonce},s={},i={ITERATIONS}", BASE64.encode(&self.salt));
        let (binding, transcript) = (BASE64.encode(header), format!("{bare},{message}"));
        let challenge = Challenge { keys: &self.keys, message, binding, nonce, transcript };
        matches!(header, "n,," | "y,,").then_some(challenge)
    }
}

/// A server's side of an exchange, once it has had the client's first message.
pub(crate) struct Challenge<'a> {
    pub(crate) message: String,
    keys: &'a Keys,
    binding: String,
    nonce: String,
    transcript: String,
}

impl Challenge<'_> {
    /// Returns the server's last message, if the client's proves that it knows the password.
    pub(crate) fn verify(self, last: &[u8]) -> Option<String> {
        let (unproven, proof) = str::from_utf8(last).ok()?.rsplit_once(",p=")?;
        if attributes(unproven, ["c=", "r="])? != [&self.binding, &self.nonce] {
            return None;
        }
        let transcript = format!("{},{unproven}", self.transcript);
        let signature = self.keys.xor_client_key(&BASE64.decode(proof).ok()?.try_into().ok()?);
        hmac::verify(&self.keys.stored, transcript.as_bytes(), &signature).ok()?;
        Some(format!("v={}", BASE64.encode(hmac::sign(&self.keys.server, transcript.as_bytes()))))
    }
}

/// A client's first message. PostgreSQL takes the user from the startup message instead.
pub(crate) fn first_message(nonce: &str) -> String {
    format!("n,,n=,r={nonce}")
}

/// A client's side of an exchange, once it has had the server's challenge.
pub(crate) struct Proof {
    pub(crate) message: String,
    keys: Keys,
    transcript: String,
}

impl Proof {
    /// Answers the challenge to the first message with `nonce`, unless it is malformed.
    pub(crate) fn new(password: &str, nonce: &str, challenge: &[u8]) -> Option<Proof> {
        let challenge = str::from_utf8(challenge).ok()?;
        let [nonces, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
        let iterations: NonZeroU32 = iterations.parse().ok()?;
        if !nonces.starts_with(nonce) || iterations.get() > ITERATIONS_MAX {
            return None;
        }
        let keys = Keys::derive(password, &BASE64.decode(salt).ok()?, iterations);
        let unproven = format!("c={},r={nonces}", BASE64.encode("n,,"));
        let transcript = format!("n=,r={nonce},{challenge},{unproven}");
        let signature = hmac::sign(&keys.stored, transcript.as_bytes());
        let proof = BASE64.encode(keys.xor_client_key(signature.as_ref().try_into().ok()?));
        Some(Proof { message: format!("{unproven},p={proof}"), keys, transcript })
    }

    /// Checks that the server's last message proves that it knows the password too.
    pub(crate) fn verify(self, last: &[u8]) -> Option<()> {
        let [signature] = attributes(str::from_utf8(last).ok()?, ["v="])?;
        let signature = BASE64.decode(signature).ok()?;
        hmac::verify(&self.keys.server, self.transcript.as_bytes(), &signature).ok()
    }
}

/// The values of the attributes that a message must start with. Any others are extensions.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(part, name)| part.strip_prefix(name));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_repeats_the_example_of_rfc_7677_and_refuses_any_change_to_it() {
        let secret = Secret::new("pencil", BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
        let (first, nonce) = ("n,,n=user,r=rOprNGfwEbeRWgbNEkqO", "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let last = format!(
            "c=biws,r=rOprNGfwEbeRWgbNEkqO{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
        );
        let answer = |first: &[u8], last: &[u8]| secret.challenge(first, nonce)?.verify(last);
        let expected = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert_eq!(answer(first.as_bytes(), last.as_bytes()).unwrap(), expected);

        let both = [first, &last].concat().into_bytes();
        for i in 0..both.len() {
            let mut changed = both.clone();
            changed[i] ^= 1;
            assert_eq!(answer(&changed[..first.len()], &changed[first.len()..]), None, "{i}");
            assert_eq!(answer(first.as_bytes(), &last.as_bytes()[..i % last.len()]), None, "{i}");
        }
        assert_eq!(answer(first.replacen('n', "y", 1).as_bytes(), last.as_bytes()), None);
    }

    #[test]
    fn the_client_believes_only_a_server_that_knows_the_password() {
        // SASLprep drops the soft hyphen.
        let secret = Secret::new("pen\u{AD}cil", b"salt".to_vec());
        let challenge = secret.challenge(first_message("ours").as_bytes(), "theirs").unwrap();
        let message = challenge.message.clone();
        let proof = |challenge: &str| Proof::new("pencil", "ours", challenge.as_bytes());
        let last = challenge.verify(proof(&message).unwrap().message.as_bytes()).unwrap();
        assert!(proof(&message).unwrap().verify(last.as_bytes()).is_some());

        for last in ["v=", "e=other-error", &format!("v={}", BASE64.encode([0; 32]))] {
            assert!(proof(&message).unwrap().verify(last.as_bytes()).is_none(), "{last}");
        }
        for (from, to) in [("ours", "other"), ("4096", "0"), ("4096", "100001")] {
            assert!(proof(&message.replace(from, to)).is_none(), "{to}");
        }
    }
}
