//! How values are written to disk and to peers: a version byte, then MessagePack.
//!
//! Fields are named, so a reader skips those it doesn't know. An added field needs only a
//! `#[serde(default)]`; the version changes when a meaning does.

use std::io;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

/// Holds a typical record or message without growing.
const FIRST_CAPACITY: usize = 256;

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = Vec::with_capacity(FIRST_CAPACITY);
    bytes.push(VERSION);
    rmp_serde::encode::write_named(&mut bytes, value).expect("plain data encodes into memory");
    bytes.into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match bytes {
        [VERSION, rest @ ..] => rmp_serde::from_slice(rest).map_err(malformed),
        [version, ..] => Err(malformed(format!("unknown format version {version}"))),
        [] => Err(malformed("no data")),
    }
}

pub(crate) fn malformed(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}
