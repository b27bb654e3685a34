//! The one message type, and the header values that it carries.

mod batch;
mod properties;
mod value;
pub(crate) mod wire;

pub use batch::{Batch, BatchBuilder, Format, MalformedBatch, Message, PartialMessage};
pub use properties::Properties;
pub use value::{Table, Value};
pub use wire::DecodeError;
