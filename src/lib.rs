//! Warren: a masterless message broker cluster.

pub mod broker;
pub mod cli;
pub mod exchange;
pub mod http;
pub mod log;
pub mod message;
pub mod protocol;
pub mod queue;
pub mod storage;
