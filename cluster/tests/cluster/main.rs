//! Whole nodes, through the public API: simulated from a seed, and once over real sockets.

mod application;
mod chaos;
mod disks;
mod joining;
mod links;
mod replication;
mod sockets;
mod world;
