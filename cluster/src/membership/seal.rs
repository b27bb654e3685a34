//! Datagrams under ChaCha20-Poly1305. The cluster id is the associated data, so two clusters with
//! one secret still can't hear each other.
//!
//! ```text
//! | random nonce, 12 bytes | encrypted datagram | tag, 16 bytes |
//! ```

use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use crate::encoding::{decode, encode};
use crate::host::Random;
use crate::id::ClusterId;
use crate::{Boot, NodeId, Secret};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Datagram {
    pub node: NodeId,
    pub boot: Boot,
    /// Counts the boot's datagrams, so that a replayed one is no sign of life.
    pub number: u64,
    pub payload: Bytes,
}

pub(super) struct Seal(LessSafeKey);

impl Seal {
    pub fn new(secret: &Secret) -> Seal {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &secret.key("datagrams"));
        Seal(LessSafeKey::new(key.expect("the cipher takes 32 bytes")))
    }

    pub fn close(&self, cluster: ClusterId, datagram: &Datagram, random: &dyn Random) -> Vec<u8> {
        let mut nonce = [0; NONCE_LEN];
        random.fill(&mut nonce);

        let mut sealed = Vec::from(encode(datagram));
        let unique = Nonce::assume_unique_for_key(nonce);
        self.0
            .seal_in_place_append_tag(unique, Aad::from(cluster.0.to_be_bytes()), &mut sealed)
            .expect("a datagram is far below the cipher's limit");

        [&nonce[..], &sealed].concat()
    }

    pub fn open(&self, cluster: ClusterId, bytes: &mut [u8]) -> Option<Datagram> {
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let cluster = Aad::from(cluster.0.to_be_bytes());

        decode(self.0.open_in_place(nonce, cluster, sealed).ok()?).ok()
    }
}
