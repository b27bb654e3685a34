//! AMQP 0-9-1, as RabbitMQ speaks it.

mod actor;
mod channel;
pub mod codec;
mod connection;
mod exception;
mod handshake;
mod incoming;
mod methods;
mod outgoing;

use std::sync::Arc;
use std::time::Duration;

pub use self::actor::serve;
pub use self::handshake::COMPATIBLE_PRODUCT;

pub struct Config {
    /// What the server proposes. The client decides.
    pub heartbeat: Duration,
    pub busy_poll: bool,
    pub message_size_max: usize,
    pub node_name: Arc<str>,
    /// The listener, as a connection's name gives it.
    pub host: Arc<str>,
    pub port: u16,
    pub has_tls: bool,
}
