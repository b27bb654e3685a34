//! A certificate chain, its key and the authorities for clients, checked against each other.

use std::fmt::Display;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use x509_cert::der::Encode;

use super::certificate::{self, Certificate};
use super::pem;

/// Which file an error is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Certificate,
    Key,
    Authorities,
}

#[derive(Debug)]
pub struct CredentialsError {
    pub part: Part,
    pub cause: String,
}

impl Part {
    fn error(self, cause: impl Display) -> CredentialsError {
        CredentialsError {
            part: self,
            cause: cause.to_string(),
        }
    }
}

pub struct Credentials {
    pub(super) config: Arc<ServerConfig>,
    pub(super) key: Arc<CertifiedKey>,
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
    leaf: Certificate,
}

impl Credentials {
    /// Takes the contents of PEM files. Without `authorities`, no client is asked for a certificate.
    pub fn new(
        chain: &[u8],
        key: &[u8],
        authorities: Option<&[u8]>,
        requires_certificate: bool,
    ) -> Result<Self, CredentialsError> {
        let key = Arc::new(certified_key(chain, key)?);
        let leaf = key.end_entity_cert();
        let leaf = read(leaf.map_err(|error| Part::Certificate.error(error))?)?;

        let verifier = match authorities {
            Some(authorities) => client_verifier(roots(authorities)?, requires_certificate)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let resolver = Arc::new(SingleCertAndKey::from(key.clone()));
        let config = server_config(verifier.clone(), resolver);

        Ok(Self {
            config: config.map_err(|error| Part::Key.error(error))?.into(),
            key,
            verifier,
            leaf,
        })
    }

    pub fn subject(&self) -> String {
        certificate::distinguished_name(&self.leaf).unwrap_or_default()
    }

    /// The end of the certificate's validity, as a time and as text.
    pub fn expiry(&self) -> (SystemTime, String) {
        let end = self.leaf.tbs_certificate().validity().not_after;
        (end.to_system_time(), end.to_string())
    }
}

// Deprecated for its lack of post-quantum key exchange. The other provider needs more than a bare
// Rust toolchain to build.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The chain is led by the key's own certificate, wherever that stands in the file.
pub fn certified_key(chain: &[u8], key: &[u8]) -> Result<CertifiedKey, CredentialsError> {
    let mut chain = pem::certificates(chain).map_err(|error| Part::Certificate.error(error))?;
    let key = pem::private_key(key).map_err(|error| Part::Key.error(error))?;
    let key = provider().key_provider.load_private_key(key).map_err(|_| {
        Part::Key.error("the key is not RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519")
    })?;

    let public_key = key.public_key().map(|key| key.to_vec());
    let certificates = chain.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let own = certificates.iter().position(|certificate| {
        let certified = certificate.tbs_certificate().subject_public_key_info();
        certified.to_der().ok() == public_key
    });

    let own = own.ok_or_else(|| Part::Key.error("the key does not belong to the certificate"))?;
    chain[..=own].rotate_right(1);
    Ok(CertifiedKey::new(chain, key))
}

/// One certificate that can't be used spoils no others, since a system's bundle may hold such.
pub fn roots(authorities: &[u8]) -> Result<RootCertStore, CredentialsError> {
    let found = pem::certificates(authorities).map_err(|error| Part::Authorities.error(error))?;

    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(found) {
        (0, _) => Err(Part::Authorities.error("none of its certificates is valid X.509")),
        _ => Ok(roots),
    }
}

fn read(der: &CertificateDer) -> Result<Certificate, CredentialsError> {
    certificate::parse(der).ok_or_else(|| Part::Certificate.error("it is not valid X.509"))
}

fn client_verifier(
    roots: RootCertStore,
    requires_certificate: bool,
) -> Result<Arc<dyn ClientCertVerifier>, CredentialsError> {
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let built = match requires_certificate {
        true => builder.build(),
        false => builder.allow_unauthenticated().build(),
    };
    built.map_err(|error| Part::Authorities.error(error))
}

pub(super) fn server_config(
    verifier: Arc<dyn ClientCertVerifier>,
    resolver: Arc<dyn ResolvesServerCert>,
) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(resolver);

    // A resumed session would outlive its certificate, and an authority that has been removed.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}
