//! Whom a command trusts when it reaches a node over TLS, and what it shows for itself.

use std::io;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::Socket;
use super::files::Named;
use crate::cli::Failure;
use crate::protocol::tls::{Part, certified_key, provider, roots};

/// Where Debian, Red Hat, and Alpine or macOS keep the authorities that the system trusts.
const SYSTEM_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct ClientOptions {
    /// The authorities that may have signed the server's certificate [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca_file: Option<PathBuf>,

    /// A certificate to show to the server
    #[arg(long, global = true, value_name = "FILE")]
    tls_certificate_file: Option<PathBuf>,

    /// Its key [default: in the certificate's file]
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        requires = "tls_certificate_file"
    )]
    tls_key_file: Option<PathBuf>,
}

/// Secures connections to one host.
#[derive(Clone)]
pub struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl ClientOptions {
    /// `host` is as a URL has it: a name, or an address with brackets around IPv6.
    pub fn connector(&self, host: &str) -> Result<Connector, Failure> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);

        let config = match self.identity()? {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(identity)),
            None => builder.with_no_client_auth(),
        };
        Ok(Connector {
            config: config.into(),
            name: host.trim_matches(['[', ']']).to_owned().try_into()?,
        })
    }

    fn roots(&self) -> Result<RootCertStore, Failure> {
        let mut bundles = SYSTEM_BUNDLES.iter().map(PathBuf::from);
        let path = self.tls_ca_file.clone();
        let path = path.or_else(|| bundles.find(|bundle| bundle.exists()));

        let file = Named {
            setting: "--tls-ca-file",
            path: &path.ok_or("this system has no bundle of authorities; give --tls-ca-file")?,
        };
        Ok(roots(&file.read()?).map_err(|error| file.error(error.cause))?)
    }

    fn identity(&self) -> Result<Option<SingleCertAndKey>, Failure> {
        let Some(path) = &self.tls_certificate_file else {
            return Ok(None);
        };
        let chain = Named {
            setting: "--tls-certificate-file",
            path,
        };
        let key = self.tls_key_file.as_ref().map_or(chain, |path| Named {
            setting: "--tls-key-file",
            path,
        });

        match certified_key(&chain.read()?, &key.read()?) {
            Ok(certified) => Ok(Some(certified.into())),
            Err(error) if error.part == Part::Key => Err(key.error(error.cause).into()),
            Err(error) => Err(chain.error(error.cause).into()),
        }
    }
}

impl Connector {
    /// Does the handshake, within the stream's own timeouts.
    pub(super) fn secure(&self, mut stream: TcpStream) -> io::Result<Socket> {
        let session = ClientConnection::new(self.config.clone(), self.name.clone());
        let mut session = session.map_err(io::Error::other)?;

        while session.is_handshaking() {
            session.complete_io(&mut stream)?;
        }
        Ok(Socket::secured(stream, session))
    }
}
