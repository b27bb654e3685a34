//! The one message type, and the header values that it carries.
