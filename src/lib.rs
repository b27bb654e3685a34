//! Warren: a masterless message broker cluster.

pub mod cli;

pub mod message;

pub mod protocol;
