//! `warren publish` and `warren consume`, which speak AMQP 0-9-1 to any broker.

pub mod consume;
pub mod publish;

use super::Failure;
use super::amqp::{Channel, Node};
use super::arguments::short_text;
use super::login::LoginOptions;
use super::tls::ClientOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
struct Connection {
    /// Any node's AMQP port, as amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST]
    #[arg(long, default_value = "amqp://127.0.0.1:5672")]
    url: String,

    /// The vhost [default: the URL's, or /]
    #[arg(long, value_parser = short_text)]
    vhost: Option<String>,

    #[command(flatten)]
    login: LoginOptions,

    #[command(flatten)]
    tls: ClientOptions,
}

impl Connection {
    fn open(&self, name: &str) -> Result<Channel, Failure> {
        let mut node = Node::parse(&self.url, &self.tls)?;
        node.login = self.login.apply_to(node.login)?;
        node.vhost = self.vhost.clone().map_or(node.vhost, Into::into);

        Ok(Channel::open(&node, name)?)
    }
}
