//! The `warren` command.
