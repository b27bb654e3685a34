//! TLS 1.3 between nodes. Every node derives the same Ed25519 key from the shared secret, shows it
//! as a raw public key (RFC 7250), and accepts only a peer that signs the handshake with it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName,
    Error, PeerIncompatible, ServerConfig, SignatureScheme,
};
use tokio::io::BufReader;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::Secret;
use crate::host::Stream;

/// On its own, rustls would ask the socket for 4 KiB at a time.
const READ_BUFFER_SIZE: usize = 128 << 10;

/// The PKCS #8 encoding of an Ed25519 key, up to its 32-byte seed (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub(crate) type SecureStream = TlsStream<BufReader<Box<dyn Stream>>>;

pub(crate) struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Tls {
    pub fn new(secret: &Secret) -> Result<Tls, Error> {
        // Deprecated for its lack of post-quantum key exchange. The other provider needs more
        // than a bare Rust toolchain to build.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());

        let private = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &secret.key("links")].concat());
        let private = provider.key_provider.load_private_key(private.into())?;
        let public = private.public_key().map(|public| public.to_vec());
        let public = public.ok_or(Error::General("the link key has no public half".into()))?;

        let key = Arc::new(CertifiedKey::new(vec![public.clone().into()], private));
        let verifier = Arc::new(SameKey {
            public,
            algorithms: provider.signature_verification_algorithms,
        });

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                key.clone(),
            )));
        client.resumption = Resumption::disabled();

        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        server.send_tls13_tickets = 0;

        Ok(Tls {
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
        })
    }

    pub async fn connect(&self, stream: Box<dyn Stream>, peer: IpAddr) -> io::Result<SecureStream> {
        let stream = self.connector.connect(peer.into(), buffered(stream));
        Ok(unlimited(stream.await?.into()))
    }

    pub async fn accept(&self, stream: Box<dyn Stream>) -> io::Result<SecureStream> {
        let stream = self.acceptor.accept(buffered(stream));
        Ok(unlimited(stream.await?.into()))
    }
}

fn buffered(stream: Box<dyn Stream>) -> BufReader<Box<dyn Stream>> {
    BufReader::with_capacity(READ_BUFFER_SIZE, stream)
}

/// Lets a whole batch reach the socket in one call. The link bounds its batches itself.
fn unlimited(mut stream: SecureStream) -> SecureStream {
    match &mut stream {
        TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(None),
        TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(None),
    }

    stream
}

/// Whether a handshake failed because one side, either one, turned down the other's key.
pub(crate) fn is_wrong_secret(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(Error::InvalidCertificate(_) | Error::AlertReceived(AlertDescription::AccessDenied))
    )
}

#[derive(Debug)]
struct SameKey {
    public: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check_key(&self, shown: &[u8]) -> Result<(), Error> {
        let refusal = CertificateError::ApplicationVerificationFailure;
        (shown == self.public).then_some(()).ok_or(refusal.into())
    }
}

/// The methods that rustls asks of both kinds of verifier.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _message: &[u8],
            _key: &CertificateDer<'_>,
            _signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = self.public.as_slice().into();
            verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key)
            .map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key)
            .map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
