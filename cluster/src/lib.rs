//! Membership, peer links and a leaderless replicated map. Knows nothing of messages or queues.
//!
//! [`Cluster`] is the way in. It calls back into an [`Application`], keeps what must last in a
//! [`Store`], and reaches its machine only through a [`host::Host`].

mod application;
mod cluster;
mod config;
mod encoding;
mod error;
mod facts;
mod founding;
pub mod group;
pub mod host;
mod id;
mod ledger;
mod link;
mod map;
mod membership;
mod node;
mod roster;

pub use application::{Application, Change, EntryState, Event, Write};
pub use cluster::Cluster;
pub use config::{Config, Secret};
pub use error::{ForgetError, LinkClosed, Refused, StartError};
pub use id::{Boot, LinkId, NodeId};
pub use ledger::{Store, Stored};
pub use link::{Frame, Lane, Link};
pub use node::NameGuard;
pub use roster::Member;
