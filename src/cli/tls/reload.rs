//! Loads a node's TLS files, and again when they change or on SIGHUP. Files that can't be used
//! never replace those in use.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use warren_cluster::host::Host;

use super::files::{FileError, Named};
use crate::cli::Failure;
use crate::cli::settings::TlsSettings;
use crate::protocol::tls::{Credentials, Part, Tls};

/// Contents are compared, not times or inodes, so any way of replacing a file is noticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Files that have changed must stay the same for this long, or they are still being written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

#[derive(PartialEq, Eq)]
struct Contents {
    chain: Vec<u8>,
    key: Vec<u8>,
    authorities: Option<Vec<u8>>,
}

type Reading = Result<Contents, FileError>;

#[derive(Clone)]
struct Files {
    settings: Arc<TlsSettings>,
    host: Host,
}

/// Call this inside an actix `System`, which then keeps the credentials up to date.
pub fn start(settings: &TlsSettings, host: &Host) -> Result<Tls, Failure> {
    let hangup = signal(SignalKind::hangup())?;
    let files = Files {
        settings: settings.clone().into(),
        host: host.clone(),
    };

    let reading = files.read();
    let tls = Tls::new(files.load(&reading)?, settings.user_field);
    actix::spawn(files.follow(tls.clone(), reading, hangup));
    Ok(tls)
}

impl Files {
    async fn follow(self, tls: Tls, mut last: Reading, mut hangup: Signal) -> io::Result<()> {
        loop {
            let is_asked = timeout(CHECK_INTERVAL, hangup.recv()).await.is_ok();
            let reading = self.read_aside().await?;

            if !is_asked {
                if reading == last {
                    continue;
                }
                sleep(SETTLING_TIME).await;
                if reading != self.read_aside().await? {
                    continue;
                }
            }

            match self.load(&reading) {
                Ok(credentials) => {
                    tls.replace(credentials);
                    tracing::info!("reloaded the TLS files");
                }
                Err(error) => tracing::warn!(%error, "keeping the TLS files that are in use"),
            }
            last = reading;
        }
    }

    async fn read_aside(&self) -> io::Result<Reading> {
        let files = self.clone();
        self.host.unblock(move || Ok(files.read())).await
    }

    fn read(&self) -> Reading {
        let has_authorities = self.settings.ca_file.is_some();

        Ok(Contents {
            chain: self.file(Part::Certificate).read()?,
            key: self.file(Part::Key).read()?,
            authorities: has_authorities
                .then(|| self.file(Part::Authorities).read())
                .transpose()?,
        })
    }

    fn load(&self, reading: &Reading) -> Result<Credentials, FileError> {
        let contents = reading.as_ref().map_err(Clone::clone)?;
        let credentials = Credentials::new(
            &contents.chain,
            &contents.key,
            contents.authorities.as_deref(),
            self.settings.requires_certificate,
        )
        .map_err(|error| self.file(error.part).error(error.cause))?;

        let (subject, (end, expires)) = (credentials.subject(), credentials.expiry());
        match end < self.host.clock.now() {
            true => tracing::warn!(subject, expires, "the TLS certificate has expired"),
            false => tracing::info!(subject, expires, "read the TLS certificate"),
        }
        Ok(credentials)
    }

    fn file(&self, part: Part) -> Named<'_> {
        let settings = &*self.settings;
        let (setting, path) = match (part, &settings.key_file, &settings.ca_file) {
            (Part::Key, Some(path), _) => ("tls_key_file", path),
            (Part::Authorities, _, Some(path)) => ("tls_ca_file", path),
            _ => ("tls_certificate_file", &settings.certificate_file),
        };
        Named { setting, path }
    }
}
