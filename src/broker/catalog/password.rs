//! What is stored of a password: RabbitMQ's salted hash, and SCRAM verifiers.

use std::fmt;
use std::num::NonZeroU32;

use md5::{Digest, Md5};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use warren_cluster::host::Random;

const SALT_SIZE: usize = 4;
const SCRAM_SALT_SIZE: usize = 16;

/// The least that RFC 7677 allows, and what Kafka uses.
const SCRAM_ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// Bytes that no log may show.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<secret>")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    Sha256,
    Sha512,
    Md5,
}

impl Hashing {
    pub fn from_name(name: &str) -> Option<Self> {
        let all = [Self::Sha256, Self::Sha512, Self::Md5];
        all.into_iter().find(|hashing| hashing.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
        }
    }

    pub fn hash(self, password: &[u8], random: &dyn Random) -> Secret {
        let mut salt = [0; SALT_SIZE];
        random.fill(&mut salt);
        Secret(self.salted(&salt, password))
    }

    /// Does the same work whatever the answer. No hash fits the empty password.
    pub fn verify(self, hash: &[u8], password: &[u8]) -> bool {
        let salt = hash.get(..SALT_SIZE).unwrap_or(&[0; SALT_SIZE]);

        // Comparing the hashes' MACs is ring's way to compare in constant time.
        let key = hmac::Key::new(hmac::HMAC_SHA256, salt);
        let expected = hmac::sign(&key, hash);
        let is_equal = hmac::verify(&key, &self.salted(salt, password), expected.as_ref()).is_ok();
        is_equal && !password.is_empty()
    }

    fn salted(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let input = [salt, password].concat();

        match self {
            Self::Sha256 => [salt, digest::digest(&digest::SHA256, &input).as_ref()].concat(),
            Self::Sha512 => [salt, digest::digest(&digest::SHA512, &input).as_ref()].concat(),
            Self::Md5 => [salt, &Md5::digest(&input)[..]].concat(),
        }
    }
}

/// They can be made only while the password is at hand, which is when it is set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScramVerifiers {
    pub sha256: ScramVerifier,
    pub sha512: ScramVerifier,
}

/// What RFC 5802 has a server keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScramVerifier {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Secret,
    pub server_key: Secret,
}

impl ScramVerifiers {
    pub fn new(password: &[u8], random: &dyn Random) -> Self {
        let verifier = |derivation, mac| {
            let mut salt = [0; SCRAM_SALT_SIZE];
            random.fill(&mut salt);
            ScramVerifier::new(derivation, mac, &salt, password)
        };

        Self {
            sha256: verifier(pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            sha512: verifier(pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        }
    }
}

impl ScramVerifier {
    fn new(
        derivation: pbkdf2::Algorithm,
        mac: hmac::Algorithm,
        salt: &[u8],
        password: &[u8],
    ) -> Self {
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, SCRAM_ITERATIONS, salt, password, &mut salted);

        let key = hmac::Key::new(mac, &salted);
        let client_key = hmac::sign(&key, b"Client Key");
        let stored_key = digest::digest(mac.digest_algorithm(), client_key.as_ref());
        Self {
            salt: salt.into(),
            iterations: SCRAM_ITERATIONS.get(),
            stored_key: Secret(stored_key.as_ref().into()),
            server_key: Secret(hmac::sign(&key, b"Server Key").as_ref().into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    #[test]
    fn missing_hash_and_empty_password_never_fit() {
        let hashing = Hashing::Sha256;

        assert!(hashing.verify(&hashing.salted(b"salt", b"p"), b"p"));
        assert!(!hashing.verify(&hashing.salted(b"salt", b""), b""));
        assert!(!hashing.verify(b"", b"p") && !hashing.verify(b"sa", b"p"));
    }

    #[test]
    fn scram_verifier_checks_the_exchange_in_rfc_7677() {
        let (salt, nonce) = (
            "W22ZaJ0SNY7soEsUEjb6gQ==",
            "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0",
        );
        let said =
            format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s={salt},i=4096,c=biws,r={nonce}");
        let sign =
            |key: &Secret| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key.0), said.as_bytes());

        let salt = STANDARD.decode(salt).unwrap();
        let verifier = ScramVerifier::new(
            pbkdf2::PBKDF2_HMAC_SHA256,
            hmac::HMAC_SHA256,
            &salt,
            b"pencil",
        );
        assert_eq!(
            STANDARD.encode(sign(&verifier.server_key)),
            "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
        );

        let proof = STANDARD.decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let signature = sign(&verifier.stored_key);
        let pairs = proof.unwrap().into_iter().zip(signature.as_ref());
        let client_key: Vec<_> = pairs.map(|(one, other)| one ^ other).collect();
        assert_eq!(
            digest::digest(&digest::SHA256, &client_key).as_ref(),
            verifier.stored_key.0
        );
        assert!(format!("{verifier:?}").ends_with("server_key: <secret> }"));
    }
}
