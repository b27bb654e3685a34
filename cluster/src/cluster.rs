//! One node's handle on its cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::encoding::encode;
use crate::host::Host;
use crate::node::Node;
use crate::{
    Application, Boot, Config, ForgetError, Link, Member, NameGuard, NodeId, Refused, StartError,
    Store, Stored, Write,
};

/// Clones are the same node. Its tasks run until [`Cluster::leave`].
#[derive(Clone)]
pub struct Cluster(Arc<Node>);

impl Cluster {
    /// Loads the node's identity and map, and stores its new boot. Touches no network.
    pub async fn open(
        config: Config,
        host: Host,
        store: Arc<dyn Store>,
        stored: Stored,
    ) -> Result<Cluster, StartError> {
        let node = Node::open(config, host, store, stored).await?;
        Ok(Cluster(Arc::new(node)))
    }

    /// Gives the stored map to the application, opens the cluster port, and starts to join.
    pub async fn start(&self, application: Arc<dyn Application>) -> Result<(), StartError> {
        self.0.start(application).await
    }

    /// Waits until this node has founded or joined a cluster, met a majority of the roster, and
    /// caught up.
    pub async fn ready(&self) -> Result<(), Refused> {
        self.0.outcome.wait().await.clone()
    }

    /// The names or addresses that keep this node from being ready, or `None` once it is.
    pub fn awaited(&self) -> Option<Vec<String>> {
        (!self.0.is_ready()).then(|| self.0.view.read().awaited.clone())
    }

    /// How many durable writes the peer that is furthest ahead has more, going by gossip.
    pub fn lag(&self) -> u64 {
        self.0.lag()
    }

    pub fn node_id(&self) -> NodeId {
        self.0.id
    }

    pub fn boot(&self) -> Boot {
        self.0.boot
    }

    /// The roster, by member number.
    pub fn members(&self) -> Vec<Member> {
        self.0.view.read().members()
    }

    /// The nodes whose names other nodes have taken over, with those names. They may still return.
    pub fn succeeded(&self) -> BTreeMap<NodeId, String> {
        self.0.view.read().succeeded.clone()
    }

    pub fn forgotten(&self) -> BTreeSet<NodeId> {
        self.0.view.read().forgotten.clone()
    }

    /// True of this node too.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.0.view.read().up.contains(&node)
    }

    /// The link to a peer, from its `LinkUp` until its `LinkDown`.
    pub fn link(&self, node: NodeId) -> Option<Link> {
        self.0.view.read().links.get(&node).cloned()
    }

    /// Makes the writes as one. Returns when they are stored, applied here, and applied on every
    /// peer that is up. A peer that takes over two seconds has its link reset instead.
    ///
    /// The first poll sets all this in motion, and dropping the future undoes none of it. After an
    /// error, the writes are in effect but may not outlive this boot.
    pub async fn write(&self, writes: Vec<Write>) -> io::Result<()> {
        self.0.write(writes.into()).await
    }

    /// Waits for other holders of the name, on any node, and for their writes to be applied here.
    ///
    /// It gives up waiting after five seconds, and nodes that can't reach each other don't wait
    /// for each other. So it makes a clash rare, not impossible.
    pub async fn lock(&self, name: &[u8]) -> NameGuard {
        self.0.lock(name).await
    }

    /// Tells the other nodes something about this one, until it stops. A key and its value may
    /// hold 16 KiB together.
    pub fn set_fact(&self, key: &str, value: &str) {
        self.0.set_fact(key, value);
    }

    /// What a node that is up, or this one, last said about itself.
    pub fn fact(&self, node: NodeId, key: &str) -> Option<String> {
        self.0.view.read().fact(node, key).map(str::to_owned)
    }

    /// Takes a node that is down, or has been succeeded, off the roster and refuses it for ever.
    pub async fn forget(&self, node: NodeId) -> Result<(), ForgetError> {
        self.0.forget(node).await
    }

    /// Stands for every record that the [`Store`] was given before this call.
    pub fn snapshot(&self) -> Bytes {
        encode(&self.0.snapshot())
    }

    /// Sends what is queued, tells the peers that this node is down, and closes its links and port.
    pub async fn leave(&self) {
        self.0.leave().await;
    }
}
