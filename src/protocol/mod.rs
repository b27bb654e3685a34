//! Wire protocols. Each only translates to and from `broker`.

pub mod amqp;
