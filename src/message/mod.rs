//! The one message type, and the header values that it carries.

mod properties;
mod value;
pub(crate) mod wire;

pub use properties::Properties;
pub use value::{Table, Value};
pub use wire::DecodeError;
