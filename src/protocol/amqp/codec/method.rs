//! Every method that RabbitMQ knows, each defined by one row of a table.
//!
//! ```text
//! class: u16 | method: u16 | fields in the order of the row
//! ```

use super::field::{FieldReader, FieldWriter};
use super::frame::{FrameKind, write_framed};
use crate::message::{DecodeError, Table};

/// Why a method frame's payload can't be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MethodError {
    #[error("unknown method {method} of class {class}")]
    Unknown { class: u16, method: u16 },
    /// The ids are zero if the payload is too short to hold them.
    #[error("method {method} of class {class} is malformed: {cause}")]
    Malformed {
        class: u16,
        method: u16,
        cause: DecodeError,
    },
}

macro_rules! field_type {
    ($life:lifetime, bit) => {
        bool
    };
    ($life:lifetime, short_string) => {
        &$life[u8]
    };
    ($life:lifetime, long_string) => {
        &$life[u8]
    };
    ($life:lifetime, table) => {
        Table
    };
    ($life:lifetime, $integer:ident) => {
        $integer
    };
}

macro_rules! reserved_value {
    (bit) => {
        &false
    };
    (short_string) => {
        b""
    };
    (long_string) => {
        b""
    };
    (u16) => {
        &0
    };
}

/// A row is the ids, the name and the variant. Types in brackets are reserved fields, which
/// stand before or after the others: they are skipped when read and empty when written.
macro_rules! methods {
    ($(
        $class:literal $method:literal $name:literal $variant:ident
        $([$($before:ident),*])?
        $({ $($field:ident: $type:ident),* } $([$($after:ident),*])?)?;
    )*) => {
        /// One method. Strings borrow from the frame, and need not be UTF-8.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Method<'a> {
            $(
                #[doc = concat!("`", $name, "`")]
                $variant $({ $($field: field_type!('a, $type)),* })?,
            )*
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            // Inlined, so that the caller's `match` on the result merges with the one here.
            #[inline(always)]
            pub fn decode(payload: &'a [u8]) -> Result<Self, MethodError> {
                let Some((&[a, b, c, d], fields)) = payload.split_first_chunk() else {
                    let cause = DecodeError::Truncated;
                    return Err(MethodError::Malformed { class: 0, method: 0, cause });
                };
                let (class, method) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
                let malformed = |cause| MethodError::Malformed { class, method, cause };

                let mut reader = FieldReader::new(fields);
                let decoded = match (class, method) {
                    $(($class, $method) => {
                        $($(reader.$before().map_err(malformed)?;)*)?
                        $(
                            $(let $field = reader.$type().map_err(malformed)?;)*
                            $($(reader.$after().map_err(malformed)?;)*)?
                        )?
                        Self::$variant $({ $($field),* })?
                    })*
                    _ => return Err(MethodError::Unknown { class, method }),
                };

                reader.finish().map_err(malformed)?;
                Ok(decoded)
            }

            /// The class id and the method id.
            #[inline]
            pub fn id(&self) -> (u16, u16) {
                match self {
                    $(Self::$variant { .. } => ($class, $method),)*
                }
            }

            /// The name in the specification, such as `queue.declare`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            /// Appends a whole frame. A short string that is too long is cut to fit.
            // Inlined, so that a caller who names the variant gets only that variant's code.
            #[inline(always)]
            pub fn write_frame(&self, channel: u16, output: &mut Vec<u8>) {
                write_framed(FrameKind::Method, channel, output, #[inline(always)] |output| {
                    let mut writer = FieldWriter::new(output);

                    match self {
                        $(Self::$variant $({ $($field),* })? => {
                            writer.u32(&($class << 16 | $method));
                            $($(writer.$before(reserved_value!($before));)*)?
                            $(
                                $(writer.$type($field);)*
                                $($(writer.$after(reserved_value!($after));)*)?
                            )?
                        })*
                    }
                });
            }

            /// One of each method, with fields drawn from `source`.
            #[cfg(test)]
            pub(super) fn samples(source: &mut super::tests::Source<'a>) -> Vec<Self> {
                vec![$(Self::$variant $({ $($field: source.$type()),* })?),*]
            }
        }
    };
}

methods! {
    10 10 "connection.start" ConnectionStart {
        version_major: u8, version_minor: u8, server_properties: table,
        mechanisms: long_string, locales: long_string
    };
    10 11 "connection.start-ok" ConnectionStartOk {
        client_properties: table, mechanism: short_string, response: long_string,
        locale: short_string
    };
    10 20 "connection.secure" ConnectionSecure { challenge: long_string };
    10 21 "connection.secure-ok" ConnectionSecureOk { response: long_string };
    10 30 "connection.tune" ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 31 "connection.tune-ok" ConnectionTuneOk {
        channel_max: u16, frame_max: u32, heartbeat: u16
    };
    10 40 "connection.open" ConnectionOpen { virtual_host: short_string } [short_string, bit];
    10 41 "connection.open-ok" ConnectionOpenOk [short_string];
    10 50 "connection.close" ConnectionClose {
        reply_code: u16, reply_text: short_string, class_id: u16, method_id: u16
    };
    10 51 "connection.close-ok" ConnectionCloseOk;
    10 60 "connection.blocked" ConnectionBlocked { reason: short_string };
    10 61 "connection.unblocked" ConnectionUnblocked;
    10 70 "connection.update-secret" ConnectionUpdateSecret {
        new_secret: long_string, reason: short_string
    };
    10 71 "connection.update-secret-ok" ConnectionUpdateSecretOk;

    20 10 "channel.open" ChannelOpen [short_string];
    20 11 "channel.open-ok" ChannelOpenOk [long_string];
    20 20 "channel.flow" ChannelFlow { active: bit };
    20 21 "channel.flow-ok" ChannelFlowOk { active: bit };
    20 40 "channel.close" ChannelClose {
        reply_code: u16, reply_text: short_string, class_id: u16, method_id: u16
    };
    20 41 "channel.close-ok" ChannelCloseOk;

    30 10 "access.request" AccessRequest {
        realm: short_string, exclusive: bit, passive: bit, active: bit, write: bit, read: bit
    };
    30 11 "access.request-ok" AccessRequestOk { ticket: u16 };

    40 10 "exchange.declare" ExchangeDeclare [u16] {
        exchange: short_string, kind: short_string, passive: bit, durable: bit, auto_delete: bit,
        internal: bit, no_wait: bit, arguments: table
    };
    40 11 "exchange.declare-ok" ExchangeDeclareOk;
    40 20 "exchange.delete" ExchangeDelete [u16] {
        exchange: short_string, if_unused: bit, no_wait: bit
    };
    40 21 "exchange.delete-ok" ExchangeDeleteOk;
    40 30 "exchange.bind" ExchangeBind [u16] {
        destination: short_string, source: short_string, routing_key: short_string, no_wait: bit,
        arguments: table
    };
    40 31 "exchange.bind-ok" ExchangeBindOk;
    40 40 "exchange.unbind" ExchangeUnbind [u16] {
        destination: short_string, source: short_string, routing_key: short_string, no_wait: bit,
        arguments: table
    };
    40 51 "exchange.unbind-ok" ExchangeUnbindOk;

    50 10 "queue.declare" QueueDeclare [u16] {
        queue: short_string, passive: bit, durable: bit, exclusive: bit, auto_delete: bit,
        no_wait: bit, arguments: table
    };
    50 11 "queue.declare-ok" QueueDeclareOk {
        queue: short_string, message_count: u32, consumer_count: u32
    };
    50 20 "queue.bind" QueueBind [u16] {
        queue: short_string, exchange: short_string, routing_key: short_string, no_wait: bit,
        arguments: table
    };
    50 21 "queue.bind-ok" QueueBindOk;
    50 30 "queue.purge" QueuePurge [u16] { queue: short_string, no_wait: bit };
    50 31 "queue.purge-ok" QueuePurgeOk { message_count: u32 };
    50 40 "queue.delete" QueueDelete [u16] {
        queue: short_string, if_unused: bit, if_empty: bit, no_wait: bit
    };
    50 41 "queue.delete-ok" QueueDeleteOk { message_count: u32 };
    50 50 "queue.unbind" QueueUnbind [u16] {
        queue: short_string, exchange: short_string, routing_key: short_string, arguments: table
    };
    50 51 "queue.unbind-ok" QueueUnbindOk;

    60 10 "basic.qos" BasicQos { prefetch_size: u32, prefetch_count: u16, global: bit };
    60 11 "basic.qos-ok" BasicQosOk;
    60 20 "basic.consume" BasicConsume [u16] {
        queue: short_string, consumer_tag: short_string, no_local: bit, no_ack: bit,
        exclusive: bit, no_wait: bit, arguments: table
    };
    60 21 "basic.consume-ok" BasicConsumeOk { consumer_tag: short_string };
    60 30 "basic.cancel" BasicCancel { consumer_tag: short_string, no_wait: bit };
    60 31 "basic.cancel-ok" BasicCancelOk { consumer_tag: short_string };
    60 40 "basic.publish" BasicPublish [u16] {
        exchange: short_string, routing_key: short_string, mandatory: bit, immediate: bit
    };
    60 50 "basic.return" BasicReturn {
        reply_code: u16, reply_text: short_string, exchange: short_string,
        routing_key: short_string
    };
    60 60 "basic.deliver" BasicDeliver {
        consumer_tag: short_string, delivery_tag: u64, redelivered: bit, exchange: short_string,
        routing_key: short_string
    };
    60 70 "basic.get" BasicGet [u16] { queue: short_string, no_ack: bit };
    60 71 "basic.get-ok" BasicGetOk {
        delivery_tag: u64, redelivered: bit, exchange: short_string, routing_key: short_string,
        message_count: u32
    };
    60 72 "basic.get-empty" BasicGetEmpty [short_string];
    60 80 "basic.ack" BasicAck { delivery_tag: u64, multiple: bit };
    60 90 "basic.reject" BasicReject { delivery_tag: u64, requeue: bit };
    60 100 "basic.recover-async" BasicRecoverAsync { requeue: bit };
    60 110 "basic.recover" BasicRecover { requeue: bit };
    60 111 "basic.recover-ok" BasicRecoverOk;
    60 120 "basic.nack" BasicNack { delivery_tag: u64, multiple: bit, requeue: bit };

    85 10 "confirm.select" ConfirmSelect { no_wait: bit };
    85 11 "confirm.select-ok" ConfirmSelectOk;

    90 10 "tx.select" TxSelect;
    90 11 "tx.select-ok" TxSelectOk;
    90 20 "tx.commit" TxCommit;
    90 21 "tx.commit-ok" TxCommitOk;
    90 30 "tx.rollback" TxRollback;
    90 31 "tx.rollback-ok" TxRollbackOk;
}
