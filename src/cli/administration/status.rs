//! `warren status`: a cluster's nodes, and its mirrored queues with their leaders and lag.

use super::Verb;
use super::api::Api;
use crate::broker::operations::{ClusterStatus, NodeStatus, QueueStatus, ReplicaStatus};
use crate::cli::Failure;
use crate::cli::terminal::{say, say_json, table, warn};

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON, as GET /api/cluster returns it
    #[arg(long)]
    json: bool,
}

impl Verb for Options {
    fn run(self, api: &Api) -> Result<(), Failure> {
        if self.json {
            return say_json(&api.get("/api/cluster")?);
        }

        let status: ClusterStatus = api.get("/api/cluster")?;
        let titles = ["NODE", "ZONE", "STATE", "LEADERS", "REPLICAS"];
        say(table(titles, status.nodes.iter().map(node_row)))?;

        if !status.queues.is_empty() {
            let titles = ["VHOST", "QUEUE", "LEADER", "MESSAGES", "REPLICAS"];
            say("")?;
            say(table(titles, status.queues.iter().map(queue_row)))?;
        }
        if !status.unanswered.is_empty() {
            let names = status.unanswered.join(", ");
            warn(format_args!("no full answer from {names}"));
        }
        Ok(())
    }
}

fn node_row(node: &NodeStatus) -> [String; 5] {
    let state = match (node.up, node.draining) {
        (false, _) => "down",
        (true, true) => "draining",
        (true, false) => "up",
    };

    [
        node.name.clone(),
        or_dash(node.zone.as_ref()),
        state.into(),
        or_dash(node.leaders),
        node.replicas.to_string(),
    ]
}

fn queue_row(queue: &QueueStatus) -> [String; 5] {
    let replicas: Vec<_> = queue.replicas.iter().map(replica_cell).collect();

    [
        queue.queue.vhost.clone(),
        queue.queue.name.clone(),
        or_dash(queue.leader.as_ref()),
        or_dash(queue.messages),
        replicas.join(", "),
    ]
}

/// A voter that is up and lacks nothing is just its node's name.
fn replica_cell(replica: &ReplicaStatus) -> String {
    let notes = [
        (!replica.up).then(|| "down".to_owned()),
        (!replica.voter).then(|| "learner".to_owned()),
        (replica.lag != Some(0)).then(|| match replica.lag {
            Some(lag) => format!("lag {lag}"),
            None => "lag unknown".to_owned(),
        }),
    ];

    let notes: Vec<_> = notes.into_iter().flatten().collect();
    match notes.is_empty() {
        true => replica.node.clone(),
        false => format!("{} ({})", replica.node, notes.join(", ")),
    }
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
