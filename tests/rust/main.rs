//! The Rust integration tests. They share one binary, because linking is most of their cost.

mod lapin_client;
mod node;
mod simulation;
