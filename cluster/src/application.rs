//! What the cluster tells the program that runs on it, and what that program may write.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::{Boot, Frame, Link, NodeId};

/// `apply` and `event` are called one at a time, under the map's lock. They may use links and ask
/// about members and facts, but must not poll a write or take a snapshot.
pub trait Application: Send + Sync {
    /// Changes to the map, in order, on the thread that made or received them. They count as
    /// applied when the returned future, if any, resolves.
    ///
    /// The first call has every stored entry that is present or buried. A change may repeat a
    /// key's state, and related keys may arrive in any order.
    fn apply(&self, changes: &[Change]) -> Option<BoxFuture<'static, ()>>;

    /// Called on the link's task, in the order of each lane.
    fn frame(&self, link: &Link, frame: Frame);

    /// Requests run concurrently, and to their end even if the link closes.
    fn request(&self, link: &Link, request: Bytes) -> BoxFuture<'static, Bytes>;

    fn event(&self, event: Event);
}

/// For one peer, a link's events lie between `NodeUp` and `NodeDown`, and links never overlap.
#[derive(Clone, Debug)]
pub enum Event {
    /// This node has caught up with the peer. Comes before any of the link's frames.
    LinkUp(Link),
    /// Comes after the link's last frame.
    LinkDown(Link),
    NodeUp(NodeId, Boot),
    /// Also comes between two boots of a node, however quickly it restarts.
    NodeDown(NodeId),
    /// Repeated at every start, for each node ever forgotten.
    NodeForgotten(NodeId),
    /// A node has joined, been succeeded or forgotten, or changed its seat.
    RosterChanged,
    /// A peer's facts have changed.
    FactsChanged(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: Bytes,
    pub state: EntryState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryState {
    Present(Bytes),
    /// Also the state of a transient entry whose node is down or has restarted.
    Removed,
    /// Removed for good.
    Buried,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Put {
        key: Bytes,
        value: Bytes,
    },
    Remove {
        key: Bytes,
    },
    /// Final: beats every put of the key, earlier or later, durable or transient.
    Bury {
        key: Bytes,
    },
    /// Belongs to this boot of this node, and touches no disk. A durable value hides it.
    PutTransient {
        key: Bytes,
        value: Bytes,
    },
    /// Removes this node's own transient entry, and leaves no tombstone.
    RemoveTransient {
        key: Bytes,
    },
}
