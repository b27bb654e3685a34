//! TLS from the command's side: a node's files and their reloading, and clients' connections.

mod client;
mod files;
mod reload;
mod socket;

pub use self::client::{ClientOptions, Connector};
pub use self::reload::start;
pub use self::socket::Socket;
