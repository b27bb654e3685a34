//! The user that a certificate names. Names are spelt as RabbitMQ spells them, so that imported
//! users log in.

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{Any, Decode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

pub type Certificate = CertificateInner<Raw>;

const COMMON_NAME: &str = "2.5.4.3";

/// Any other attribute is named by its number.
const ATTRIBUTE_NAMES: &[(&str, &str)] = &[
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
];

/// The part of a certificate that is the user's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserField {
    DistinguishedName,
    CommonName,
    /// This and the next two are the first subject alternative name of their kind.
    Dns,
    Email,
    Uri,
}

/// A certificate that the handshake has verified.
#[derive(Clone, Debug)]
pub struct ClientCertificate {
    /// `None` if it lacks the field.
    pub user: Option<Box<str>>,
}

impl ClientCertificate {
    pub(super) fn read(der: &[u8], field: UserField) -> Self {
        let user = parse(der).and_then(|certificate| match field {
            UserField::DistinguishedName => distinguished_name(&certificate),
            UserField::CommonName => common_name(&certificate),
            UserField::Dns | UserField::Email | UserField::Uri => {
                alternative_name(&certificate, field)
            }
        });

        Self {
            user: user.filter(|user| !user.is_empty()).map(Into::into),
        }
    }
}

pub fn parse(der: &[u8]) -> Option<Certificate> {
    Certificate::from_der(der).ok()
}

/// Most specific part first, as in RFC 4514.
pub fn distinguished_name(certificate: &Certificate) -> Option<String> {
    let mut parts = Vec::new();
    for part in certificate.tbs_certificate().subject().iter_rdn() {
        let attributes: Option<Vec<_>> = part.iter().map(spell).collect();
        parts.push(attributes?.join("+"));
    }

    parts.reverse();
    Some(parts.join(","))
}

/// Several are joined by commas.
fn common_name(certificate: &Certificate) -> Option<String> {
    let attributes = certificate.tbs_certificate().subject().iter();
    let names: Option<Vec<_>> = attributes
        .filter(|attribute| attribute.oid == const { ObjectIdentifier::new_unwrap(COMMON_NAME) })
        .map(|attribute| text(&attribute.value))
        .collect();
    Some(names?.join(","))
}

fn alternative_name(certificate: &Certificate, field: UserField) -> Option<String> {
    let (_, SubjectAltName(names)) = certificate.tbs_certificate().get_extension().ok()??;

    names.into_iter().find_map(|name| match (field, name) {
        (UserField::Dns, GeneralName::DnsName(name))
        | (UserField::Email, GeneralName::Rfc822Name(name))
        | (UserField::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(name.to_string()),
        _ => None,
    })
}

fn spell(attribute: &AttributeTypeAndValue) -> Option<String> {
    let number = attribute.oid.to_string();
    let known = ATTRIBUTE_NAMES.iter().find(|(known, _)| *known == number);
    let name = known.map_or(&*number, |(_, name)| name);

    Some(format!("{name}={}", escape(&text(&attribute.value)?)))
}

/// Never lossy, or two subjects could name one user.
fn text(value: &Any) -> Option<String> {
    let bytes = value.value();

    match value.tag() {
        Tag::Utf8String
        | Tag::PrintableString
        | Tag::Ia5String
        | Tag::NumericString
        | Tag::VisibleString => String::from_utf8(bytes.into()).ok(),
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let (pairs, []) = bytes.as_chunks() else {
                return None;
            };
            let units = pairs.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).map(Result::ok).collect()
        }
        _ => None,
    }
}

/// Bytes that are not printable ASCII are written in hexadecimal.
fn escape(value: &str) -> String {
    let mut escaped = String::new();

    for (index, letter) in value.bytes().map(char::from).enumerate() {
        let is_special = match letter {
            '"' | '+' | ',' | ';' | '<' | '>' | '\\' => true,
            '#' => index == 0,
            ' ' => index == 0 || index + 1 == value.len(),
            _ => false,
        };

        if letter.is_ascii_control() || !letter.is_ascii() {
            escaped += &format!("\\{:02X}", u32::from(letter));
        } else {
            escaped.extend(is_special.then_some('\\'));
            escaped.push(letter);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_cannot_pass_for_further_attributes() {
        assert_eq!(escape("a,O=b+c\\"), "a\\,O=b\\+c\\\\");
        assert_eq!(escape("# a#\0 "), "\\# a#\\00\\ ");
    }

    #[test]
    fn old_encodings_are_decoded_and_broken_ones_name_nobody() {
        let read = |tag, bytes: &[u8]| text(&Any::new(tag, bytes).unwrap());

        assert_eq!(read(Tag::BmpString, b"\0a\0\xe9").unwrap(), "aé");
        assert_eq!(read(Tag::TeletexString, b"a\xe9").unwrap(), "aé");
        assert_eq!(read(Tag::BmpString, b"\0a\0"), None);
        assert_eq!(read(Tag::Utf8String, b"a\xe9"), None);
    }
}
