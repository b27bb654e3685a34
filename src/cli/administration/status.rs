//! `warren status`: a cluster's nodes, and its mirrored queues with their leaders and lag.

use serde_json::Value;

use super::api::{Api, Connection};
use super::terminal::{escape, say, table};
use crate::broker::operations::{ClusterStatus, NodeStatus, QueueStatus, ReplicaStatus};
use crate::cli::{Failure, report};

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON, as GET /api/cluster returns it
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection: Connection,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let api = Api::new(&options.connection)?;
    if options.json {
        return say(ascii_json(&api.get("/api/cluster")?));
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
        let names = escape(&status.unanswered.join(", "));
        report(format_args!("warning: no full answer from {names}"));
    }
    Ok(())
}

/// JSON escapes only some of the characters that a terminal acts on. This escapes them all.
fn ascii_json(value: &Value) -> String {
    let mut text = String::new();

    for unit in format!("{value:#}").encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => text.push(byte.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    text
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
