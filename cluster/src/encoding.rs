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

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        kept: u8,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        #[serde(default)]
        added: u8,
        kept: u8,
    }

    #[test]
    fn added_field_is_survived_both_ways_but_a_new_version_is_refused() {
        let (old, new) = (Old { kept: 1 }, New { added: 0, kept: 1 });
        assert_eq!(decode::<Old>(&encode(&new)).unwrap(), old);
        assert_eq!(decode::<New>(&encode(&old)).unwrap(), new);

        let mut later = encode(&old).to_vec();
        later[0] += 1;
        assert!(decode::<Old>(&later).is_err());
    }
}
