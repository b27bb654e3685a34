//! Declaring, binding and deleting. A change is answered once every node that is up has it.

mod bindings;
mod equivalence;
mod exchanges;
mod home;
mod placement;
mod queue_type;
mod queues;
mod removal;

pub use self::bindings::{BindingEnds, Target};
pub use self::exchanges::ExchangeDeclaration;
pub use self::home::Operation;
pub use self::queues::QueueDeclaration;
use super::{Client, Error};
use crate::message::Table;

const RESERVED_PREFIX: &str = "amq.";

/// Accepted, so that applications can declare what they always do, but not acted on.
const IDLE_ARGUMENTS: &[&str] = &[
    "alternate-exchange",
    "x-dead-letter-exchange",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-single-active-consumer",
];

fn warn_of_idle_arguments(name: &str, arguments: &Table) {
    for argument in IDLE_ARGUMENTS {
        if arguments
            .get(argument)
            .is_some_and(|value| value.as_bool() != Some(false))
        {
            tracing::warn!(
                ?name,
                argument,
                "this argument is not supported, and has no effect"
            );
        }
    }
}

fn check_name(kind: &'static str, name: &str) -> Result<(), Error> {
    match name.starts_with(RESERVED_PREFIX) {
        true => Err(Error::ReservedName {
            kind,
            name: name.into(),
        }),
        false => Ok(()),
    }
}

impl Client {
    /// Keeps two nodes from creating one name at the same time.
    async fn lock_name(&self, kind: &str, name: &str) -> warren_cluster::NameGuard {
        let key = crate::storage::encode(&(kind, self.vhost, name));
        self.broker.cluster.lock(&key).await
    }
}
