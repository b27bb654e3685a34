//! Direct reply-to. A requester's replies go through a transient queue that the catalog does not
//! list. Its address names the node, so any node finds it with no lookup.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use warren_cluster::NodeId;

use super::{Client, Counts, Error, QueueEntry};
use crate::queue::QueueId;

/// The name that a requester consumes from, and the start of every address.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

const TOKEN_SIZE: usize = 16;

/// The top two bits of a reply queue's id. Those of a declared queue start with a one.
const ID_PREFIX: u64 = 0b01;

pub fn is_reply_queue(id: QueueId) -> bool {
    id.0 >> 62 == ID_PREFIX
}

impl Client {
    pub(super) fn start_reply_queue(&self) -> Arc<QueueEntry> {
        let (node, mut token) = (self.broker.cluster.node_id(), [0; TOKEN_SIZE]);
        self.broker.host.random.fill(&mut token);

        let parts = [&node.0.to_be_bytes()[..], &token].map(|part| URL_SAFE_NO_PAD.encode(part));
        let queue = self.reply_queue(&format!("{REPLY_TO}.{}", parts.join(".")), node, &token);
        self.broker.homes.start(&self.broker, &queue);
        queue
    }

    /// The queue that an address leads to, if it is one. That queue may be gone.
    pub(super) fn find_reply_queue(&self, address: &str) -> Option<Arc<QueueEntry>> {
        let parts = address.strip_prefix(REPLY_TO)?.strip_prefix('.')?;
        let (node, token) = parts.split_once('.')?;

        let node = URL_SAFE_NO_PAD.decode(node).ok()?.try_into().ok()?;
        let token = URL_SAFE_NO_PAD.decode(token).ok()?;
        Some(self.reply_queue(address, NodeId(u64::from_be_bytes(node)), &token))
    }

    /// The id depends on the vhost, so an address is of no use in another.
    fn reply_queue(&self, address: &str, node: NodeId, token: &[u8]) -> Arc<QueueEntry> {
        let hash = digest(&SHA256, &[&self.vhost.0.to_be_bytes()[..], token].concat());
        let bits = hash
            .as_ref()
            .first_chunk()
            .map_or(0, |it| u64::from_be_bytes(*it));

        let id = QueueId(ID_PREFIX << 62 | bits >> 2);
        QueueEntry::unlisted(id, self.vhost, address.into(), node).into()
    }

    /// Declaring an address tells whether its requester is still there. `None` for other names.
    pub async fn declare_reply_queue(&self, name: &str) -> Result<Option<Counts>, Error> {
        match name.strip_prefix(REPLY_TO).map(str::as_bytes) {
            Some([]) => {}
            Some([b'.', ..]) => {
                let queue = self.find_reply_queue(name);
                let queue = queue.ok_or_else(|| Error::NotFound(self.queue_resource(name)))?;
                self.count(&queue).await?;
            }
            _ => return Ok(None),
        }

        Ok(Some(Counts {
            consumers: 1,
            ..Counts::default()
        }))
    }
}
