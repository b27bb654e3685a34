//! The broker under test: its nodes' addresses and logins. Only host and port are ever displayed.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use super::connection::Connection;
use super::error::Error;
use crate::cli::tls::{ClientOptions, Connector};
use crate::protocol::amqp::codec::Method;

const DEFAULT_PORT: u16 = 5672;
const DEFAULT_TLS_PORT: u16 = 5671;
const DEFAULT_LOGIN: &str = "guest";

/// One node, and how to log in to it.
pub struct Node {
    /// `HOST:PORT`
    pub address: String,
    pub user: Vec<u8>,
    pub password: Vec<u8>,
    pub vhost: Vec<u8>,
    pub tls: Option<Connector>,
}

impl Node {
    fn parse(text: &str, tls: &ClientOptions) -> Result<Self, Error> {
        let url = Url::parse(text).map_err(|_| Error::Url("it can't be parsed"))?;
        let (default_port, tls) = match url.scheme() {
            "amqp" => (DEFAULT_PORT, None),
            "amqps" => (DEFAULT_TLS_PORT, Some(tls)),
            _ => return Err(Error::Url("the scheme must be amqp or amqps")),
        };

        // An unescaped `/`, `?` or `#` in a password would turn the text before it into a host.
        if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
            return Err(Error::Url("special characters must be percent-encoded"));
        }

        let host = url.host_str().ok_or(Error::Url("it has no host"))?;
        let decode = |part: &str, default: &str| match part {
            "" => default.into(),
            _ => percent_decode_str(part).collect(),
        };

        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(default_port)),
            user: decode(url.username(), DEFAULT_LOGIN),
            password: decode(url.password().unwrap_or_default(), DEFAULT_LOGIN),
            vhost: decode(url.path().strip_prefix('/').unwrap_or_default(), "/"),
            tls: tls
                .map(|tls| tls.connector(host))
                .transpose()
                .map_err(Error::Tls)?,
        })
    }
}

/// What a connection is for. When a workload is spread, each role has a node of its own.
#[derive(Clone, Copy)]
pub enum Role {
    Declare,
    Publish,
    Consume,
}

/// One node or a cluster.
pub struct Broker {
    /// Never empty.
    nodes: Vec<Node>,
    /// How long it may go without making progress.
    pub timeout: Duration,
}

impl Broker {
    /// Parses URLs separated by commas.
    pub fn parse(urls: &str, timeout: Duration, tls: &ClientOptions) -> Result<Self, Error> {
        let nodes = urls.split(',').map(|url| Node::parse(url, tls));
        let nodes = nodes.collect::<Result<_, _>>()?;
        Ok(Self { nodes, timeout })
    }

    pub fn can_spread(&self) -> bool {
        self.nodes.len() > Role::Consume as usize
    }

    /// A connection to the first node, without a channel.
    pub fn connect_idle(&self) -> Result<Connection, Error> {
        Connection::open(&self.nodes[0], self.timeout)
    }

    /// A connection with its channel open.
    pub fn connect(&self, role: Role, spread: bool) -> Result<Connection, Error> {
        let index = if spread {
            role as usize % self.nodes.len()
        } else {
            0
        };

        let mut connection = Connection::open(&self.nodes[index], self.timeout)?;
        connection.call(&Method::ChannelOpen)?;
        Ok(connection)
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.nodes[0].address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_parts_take_the_usual_defaults() {
        let node = Node::parse("amqp://localhost", &ClientOptions::default()).unwrap();

        assert_eq!(node.address, "localhost:5672");
        assert_eq!(
            [node.user, node.password, node.vhost],
            [&b"guest"[..], b"guest", b"/"]
        );
    }

    #[test]
    fn escapes_are_decoded() {
        let node = Node::parse(
            "amqp://a%40b:c%2C+d@[::1]:5700/%2Fx",
            &ClientOptions::default(),
        )
        .unwrap();

        assert_eq!(node.address, "[::1]:5700");
        assert_eq!(
            [node.user, node.password, node.vhost],
            [&b"a@b"[..], b"c,+d", b"/x"]
        );
    }

    #[test]
    fn password_is_never_shown() {
        let show = |urls| match Broker::parse(urls, Duration::ZERO, &ClientOptions::default()) {
            Ok(broker) => broker.to_string(),
            Err(error) => error.to_string(),
        };

        for urls in [
            "amqp://me:4711@localhost",
            "amqps://me:4711@localhost",
            "http://me:4711@localhost",
            "amqp://me:4711/x@localhost",
            "amqp://me:4711#x@localhost",
            "amqp://me:4711,x@localhost",
        ] {
            assert!(!show(urls).contains("4711"), "{urls}");
        }
    }
}
