//! AMQP 0-9-1 on the wire, for both ends of a connection.
//! Decoding borrows from the input and never panics. Encoding appends to a buffer.

mod content;
mod field;
mod frame;
mod method;
#[cfg(test)]
mod tests;

pub use content::{BASIC_CLASS, ContentHeader, body_frame_header, write_body};
pub use frame::{
    FRAME_END, FRAME_HEADER_SIZE, FRAME_OVERHEAD, Frame, FrameError, FrameKind, PROTOCOL_HEADER,
    write_heartbeat,
};
pub use method::{Method, MethodError};
