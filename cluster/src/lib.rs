//! Membership, peer links and a leaderless replicated map. Knows nothing of messages or queues.

pub mod host;
