//! Wire protocols. Each only translates to and from `broker`.

pub mod amqp;
mod listener;
mod mailbox;
pub mod tls;
mod wire;

pub use self::listener::{Admission, Entrance, Peer};
