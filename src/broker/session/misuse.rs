//! What a client can get wrong in a message or on a channel. The texts are RabbitMQ's.

use crate::broker::Resource;
use crate::message::InvalidExpiration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misuse {
    #[error("invalid expiration '{0}': {1}")]
    Expiration(String, InvalidExpiration),
    #[error("invalid message: {{unacceptable_type_in_header,\"{header}\",{kind}}}")]
    Copies {
        header: &'static str,
        kind: &'static str,
    },
    #[error("invalid arg 'x-priority' for {0}: \"expected integer, got {1}\"")]
    ConsumerPriority(Resource, &'static str),
    #[error("invalid arg 'x-stream-offset' for {0} of queue type rabbit_{1}_queue")]
    NoStream(Resource, &'static str),

    #[error("fast reply consumer does not exist")]
    NoReplyConsumer,
    #[error("reply consumer cannot acknowledge")]
    ReplyConsumerAcknowledges,
    #[error("reply consumer already set")]
    SecondReplyConsumer,

    #[error("channel is not transactional")]
    NotTransactional,
    #[error("cannot switch from confirm to tx mode")]
    ConfirmsToTransactions,
    #[error("cannot switch from tx to confirm mode")]
    TransactionsToConfirms,
    #[error("partial tx completion")]
    PartialCommit,
    #[error("transaction is larger than {0} bytes; commit more often")]
    TransactionTooLarge(usize),
    #[error("open transactions on this node hold more than {0} bytes; commit more often")]
    TransactionsTooLarge(usize),
}
