//! What can go wrong, by operation.

use std::io;
use std::net::SocketAddr;

use thiserror::Error;

use crate::NodeId;

#[derive(Debug, Error)]
pub enum StartError {
    #[error("cannot open the cluster port {address}: {cause}")]
    PortBusy {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error("joining a cluster needs its secret")]
    JoinWithoutSecret,
    #[error("the cluster address {0:?} is not of the form host:port")]
    BadAddress(String),
    #[error("cannot read the stored cluster state: {0}")]
    Unreadable(io::Error),
    #[error("cannot store the cluster state: {0}")]
    Store(io::Error),
    #[error("cannot set up the cluster's encryption or threads: {0}")]
    Setup(io::Error),
    #[error("the cluster was already started")]
    AlreadyStarted,
}

/// Why this node will never be ready.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum Refused {
    #[error("the cluster has forgotten this node; start it with an empty data directory")]
    Forgotten,
    #[error("a running node is already named {0:?}; choose another --name")]
    NameInUse(String),
    #[error("{0} is in another cluster; correct --join, or join with an empty data directory")]
    OtherCluster(String),
    #[error("cannot store the cluster state: {0}")]
    Store(String),
    #[error("the node was stopped before it was ready")]
    Left,
}

#[derive(Debug, Error)]
pub enum ForgetError {
    #[error("node {0} has never joined this cluster")]
    Unknown(NodeId),
    #[error("node {0} is up; stop it first")]
    Up(NodeId),
    #[error("cannot store the roster: {0}")]
    Store(#[from] io::Error),
}

/// The link closed before the answer came. The peer may or may not have acted on the request.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the link to the peer closed")]
pub struct LinkClosed;
