//! Why a broker could not be talked to. No message here holds a password.

use std::io;
use std::time::Duration;

use crate::message::DecodeError;
use crate::protocol::amqp::codec::{FrameError, MethodError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid URL: {0}; expected amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST]")]
    Url(&'static str),
    #[error("{0}")]
    Tls(crate::cli::Failure),
    #[error("can't connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the broker refused: {code} {text}")]
    Refused { code: u16, text: String },
    #[error("the broker refused a message with basic.nack")]
    Nacked,
    #[error("the broker cancelled a consumer")]
    Cancelled,
    #[error("the broker closed the connection")]
    Disconnected,
    #[error("the broker stalled: no progress for {0:?}")]
    Stalled(Duration),
    #[error("the broker is blocking publishers: {0}")]
    Blocked(String),
    #[error("the broker does not speak AMQP 0-9-1 properly: {0}")]
    Protocol(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<FrameError> for Error {
    fn from(cause: FrameError) -> Self {
        Self::Protocol(cause.to_string())
    }
}

impl From<MethodError> for Error {
    fn from(cause: MethodError) -> Self {
        Self::Protocol(cause.to_string())
    }
}

impl From<DecodeError> for Error {
    fn from(cause: DecodeError) -> Self {
        Self::Protocol(cause.to_string())
    }
}
