//! Turns a connection into a link, or into news of who is at an address.
//!
//! After TLS, both sides send a hello. Then each sends its verdict, the side that decides last.
//! Each of these messages follows its length, a `u32`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Node;
use super::admission::{Hello, Meeting, Refusal};
use crate::NodeId;
use crate::config::port_of;
use crate::encoding::{decode, encode, malformed};
use crate::host::Accepted;
use crate::link::Wire;
use crate::link::tls::{SecureStream, Tls, is_wrong_secret};

/// Ample for a few round trips on a loaded machine. A stranger holds its place no longer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);

/// A hello holds a version vector, and this is room for a million boots.
const MESSAGE_SIZE_MAX: usize = 16 << 20;

type Verdict = Result<(), Refusal>;

/// Who was at the other end.
pub(super) struct Met {
    pub node: NodeId,
    pub refusal: Option<Refusal>,
}

impl Node {
    pub(super) async fn call(self: &Arc<Self>, tls: &Tls, address: SocketAddr) -> Option<Met> {
        let handshake = async {
            let stream = self.host.network.connect(address).await?;
            let stream = tls.connect(stream, address.ip()).await?;
            self.shake_hands(stream, |_| address).await
        };

        self.limit_and_log(address, handshake).await
    }

    pub(super) async fn answer(self: &Arc<Self>, tls: &Tls, accepted: Accepted) {
        let Accepted { peer, open } = accepted;
        let address_of = |hello: &Hello| {
            let mut address = peer;
            address.set_port(port_of(&hello.address).unwrap_or_default());
            address
        };

        let handshake = async {
            let stream = tls.accept(open()?).await?;
            self.shake_hands(stream, address_of).await
        };
        self.limit_and_log(peer, handshake).await;
    }

    async fn limit_and_log(
        &self,
        address: SocketAddr,
        handshake: impl Future<Output = io::Result<Met>>,
    ) -> Option<Met> {
        let error = match timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(met)) => return Some(met),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };

        if is_wrong_secret(&error) {
            if self.may_complain("secret") {
                tracing::warn!(%address, "refused a link: the peer has a different cluster secret");
            }
        } else if error.kind() == io::ErrorKind::InvalidData && self.may_complain("handshake") {
            tracing::warn!(%address, %error, "refused a link: the handshake is malformed");
        } else {
            tracing::debug!(%address, %error, "no link");
        }
        None
    }

    async fn shake_hands(
        self: &Arc<Self>,
        mut stream: SecureStream,
        address_of: impl FnOnce(&Hello) -> SocketAddr,
    ) -> io::Result<Met> {
        // The caller speaks first: two large hellos sent at once could fill both sockets.
        let ours = self.hello();
        let theirs: Hello = if matches!(stream, SecureStream::Client(_)) {
            send(&mut stream, &ours).await?;
            receive(&mut stream).await?
        } else {
            let theirs = receive(&mut stream).await?;
            send(&mut stream, &ours).await?;
            theirs
        };

        let node = theirs.node;
        if (node, theirs.run) == (self.id, self.run) {
            let refusal = None;
            return Ok(Met { node, refusal });
        }

        self.handle_hello(&theirs);
        let meeting = Meeting {
            address: address_of(&theirs),
            ours,
            theirs,
        };
        let refusal = self.exchange_verdicts(stream, &meeting).await?.err();
        Ok(Met { node, refusal })
    }

    async fn exchange_verdicts(
        self: &Arc<Self>,
        mut stream: SecureStream,
        meeting: &Meeting,
    ) -> io::Result<Verdict> {
        let decides = meeting.is_ours_to_decide();
        let mut ours = self.judge(&self.state.lock(), meeting);
        if !decides {
            send(&mut stream, &ours).await?;
        }

        let theirs: Verdict = receive(&mut stream).await?;
        if ours.and(theirs).is_ok() {
            match self.admit(meeting).await {
                // Nothing is awaited from here on, so the deadline can't strand the link.
                Ok(link) => {
                    let preamble = if decides { framed(&ours) } else { Vec::new() };
                    self.spawn_here(self.clone().run_link(link, Wire::new(stream, preamble)));
                    return Ok(Ok(()));
                }
                Err(refusal) => ours = Err(refusal),
            }
        }

        if let Err(refusal) = ours {
            self.log_refusal(meeting, refusal, "refused a peer");
        }
        if let Err(refusal) = theirs {
            self.handle_refusal(meeting, refusal);
        }

        if decides {
            send(&mut stream, &ours).await?;
        }
        Ok(theirs.and(ours))
    }
}

fn framed(message: &impl Serialize) -> Vec<u8> {
    let bytes = encode(message);
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

async fn send(stream: &mut SecureStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&framed(message)).await?;
    stream.flush().await
}

async fn receive<T: DeserializeOwned>(stream: &mut SecureStream) -> io::Result<T> {
    let length = stream.read_u32().await? as usize;
    if length > MESSAGE_SIZE_MAX {
        return Err(malformed(format!("a handshake message of {length} bytes")));
    }

    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    decode(&bytes)
}
