//! Finds certificates and keys in PEM text, however it was saved. No error quotes the text.

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PemError {
    #[error("it holds no certificate: expected PEM text with a BEGIN CERTIFICATE line")]
    NoCertificate,
    #[error("it holds no private key: expected PEM text with a BEGIN PRIVATE KEY line")]
    NoKey,
    #[error("the key is encrypted; decrypt it with `openssl pkey -in OLD -out NEW`")]
    Encrypted,
    #[error("it is not UTF-8 text; convert a DER, PKCS#12 or UTF-16 file to PEM")]
    NotText,
    #[error("it is cut short: a BEGIN line has no END line")]
    CutShort,
    #[error("what follows a BEGIN line is not base64")]
    Damaged,
}

impl From<pem::Error> for PemError {
    fn from(error: pem::Error) -> Self {
        match error {
            pem::Error::MissingSectionEnd { .. } | pem::Error::IllegalSectionStart { .. } => {
                Self::CutShort
            }
            _ => Self::Damaged,
        }
    }
}

/// At least one, in the order of the file.
pub fn certificates(file: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let text = tidy(file)?;
    let found = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()?;

    match found.is_empty() {
        true => Err(PemError::NoCertificate),
        false => Ok(found),
    }
}

/// The first key in PKCS#8, PKCS#1 or SEC1 form.
pub fn private_key(file: &[u8]) -> Result<PrivateKeyDer<'static>, PemError> {
    match PrivateKeyDer::from_pem_slice(tidy(file)?.as_bytes()) {
        Err(pem::Error::NoItemsFound) => Err(PemError::NoKey),
        found => Ok(found?),
    }
}

/// Undoes what editors, pasting and `cat` do: byte-order marks, indents, and a missing line break
/// between two files.
fn tidy(file: &[u8]) -> Result<String, PemError> {
    if file.contains(&0) {
        return Err(PemError::NotText);
    }

    let text = String::from_utf8_lossy(file).replace('\u{feff}', "");
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(PemError::Encrypted);
    }

    if text.matches("-----BEGIN").count() > text.matches("-----END").count() {
        return Err(PemError::CutShort);
    }

    let text = text.replace("-----BEGIN", "\n-----BEGIN");
    let lines: Vec<_> = text.split(['\r', '\n']).map(str::trim).collect();
    Ok(lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "-----BEGIN CERTIFICATE-----\nAQID\nBAUG\n-----END CERTIFICATE-----\n";

    #[test]
    fn text_is_read_however_it_was_saved() {
        let saved = [
            ONE.replace('\n', "\r\n"),
            ONE.replace('\n', "\r"),
            ONE.replace('\n', " \t\n    "),
            ONE.replace('\n', "\n\n"),
            ONE.trim_end().into(),
            format!("\u{feff}{ONE}"),
            format!("Bag Attributes\n  friendlyName: é\n{ONE}"),
        ];

        for text in saved {
            let found = certificates(text.repeat(2).as_bytes()).unwrap();
            let expected = CertificateDer::from(vec![1, 2, 3, 4, 5, 6]);
            assert_eq!(found, [expected.clone(), expected], "{text:?}");
        }
    }

    #[test]
    fn chain_that_ends_inside_a_certificate_is_refused() {
        for length in "-----BEGIN".len()..ONE.len() - 1 {
            let text = format!("{ONE}{}", &ONE[..length]);
            assert!(certificates(text.as_bytes()).is_err(), "{text:?}");
        }
    }

    #[test]
    fn each_mistake_has_its_own_cause() {
        let damaged = ONE.replace("AQID", "A?ID");

        assert_eq!(certificates(b""), Err(PemError::NoCertificate));
        assert_eq!(certificates(b"-\0-\0"), Err(PemError::NotText));
        assert_eq!(certificates(damaged.as_bytes()), Err(PemError::Damaged));
        assert_eq!(private_key(ONE.as_bytes()), Err(PemError::NoKey));
    }
}
