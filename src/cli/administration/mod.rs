//! The commands that administer a running cluster, through the HTTP port of any of its nodes.

mod api;
pub mod node;
pub mod status;
mod terminal;
