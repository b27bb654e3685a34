//! The AMQP 0-9-1 client of the commands that publish and consume.

mod channel;
mod connection;
mod error;
mod node;

pub use self::channel::{Channel, Confirms, Delivery, Depth, Event};
pub use self::connection::{CHANNEL, Connection, Incoming};
pub use self::error::Error;
pub use self::node::Node;
