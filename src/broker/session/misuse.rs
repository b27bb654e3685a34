//! What a client can get wrong in a message or on a channel. The texts are RabbitMQ's.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misuse {
    #[error("channel is not transactional")]
    NotTransactional,
}
