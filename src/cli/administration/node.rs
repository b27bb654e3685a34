//! `warren node`: list, drain, forget and recover. Whatever can lose data is shown first, and then
//! only what was shown is confirmed.

use serde_json::json;

use super::Verb;
use super::api::{Api, Request};
use super::listing::{Column, View, bytes, milliseconds, plain};
use crate::broker::operations::{Drained, Forgetting, QueueLabel, QueueRecovery, Recovery};
use crate::cli::Failure;
use crate::cli::terminal::{confirm, counted, escape, say, table};

const COLUMNS: &[Column] = &[
    ("NAME", "name", plain),
    ("RUNNING", "running", plain),
    ("ZONE", "zone", plain),
    ("VERSION", "warren_version", plain),
    ("UPTIME", "uptime", milliseconds),
    ("CONNECTIONS", "sockets_used", plain),
    ("MEMORY", "mem_used", bytes),
    ("DISK-FREE", "disk_free", bytes),
    ("MEMORY-ALARM", "mem_alarm", plain),
    ("DISK-ALARM", "disk_free_alarm", plain),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, with their memory, disk and alarms
    List(View),

    /// Move a node's leaderships to other nodes, and keep them away until it restarts
    Drain {
        /// The node's name
        name: String,

        /// Let the node lead again
        #[arg(long)]
        undo: bool,
    },

    /// Remove a node that is down for good, and delete the queues that only it holds
    Forget {
        /// The node's name
        name: String,

        /// Don't ask
        #[arg(long)]
        yes: bool,
    },

    /// Restart mirrored queues whose majority is lost for good. This can lose confirmed messages
    Recover {
        /// Don't ask
        #[arg(long)]
        yes: bool,
    },
}

impl Verb for Command {
    fn run(self, api: &Api) -> Result<(), Failure> {
        match self {
            Self::List(view) => view.list(api, Request::get(["nodes"]), COLUMNS),
            Self::Drain { name, undo } => drain(api, &name, undo),
            Self::Forget { name, yes } => forget(api, &name, yes),
            Self::Recover { yes } => recover(api, yes),
        }
    }
}

fn drain(api: &Api, node: &str, undo: bool) -> Result<(), Failure> {
    let request = json!({ "node": node, "undo": undo });
    let Drained { draining, leaders } = api.post("/api/cluster/drain", &request)?;
    let name = escape(node);

    match (undo, draining, leaders) {
        (true, false, _) => say(format_args!("{name} may lead queues again.")),
        (true, true, _) => Err(format!("{name} is stopping, and stays drained").into()),
        (false, false, _) => Err(format!("the drain of {name} was undone meanwhile").into()),
        (false, true, 0) => say(format_args!("{name} is drained: it leads no queue.")),
        (false, true, _) => Err(format!(
            "{name} is draining, but still leads {}, for want of a replica that is up to date on \
             a node that is not draining",
            queues(leaders)
        )
        .into()),
    }
}

fn forget(api: &Api, node: &str, is_confirmed: bool) -> Result<(), Failure> {
    const PATH: &str = "/api/cluster/forget";
    let plan: Forgetting = api.post(PATH, &json!({ "node": node }))?;

    let subject = match plan.successor_stays {
        true => format!("the former disk of {}", escape(node)),
        false => escape(node),
    };
    if plan.queues.is_empty() {
        say(format_args!("No queue lives only on {subject}."))?;
    } else {
        say(format_args!(
            "Forgetting {subject} deletes these queues and their messages:\n\n{}\n",
            queue_table(&plan.queues)
        ))?;
    }
    if !plan.stranded.is_empty() {
        say(format_args!(
            "Without {subject} these have no majority, and stay stopped until you run\n\
             `warren node recover`:\n\n{}\n",
            queue_table(&plan.stranded)
        ))?;
    }
    if !is_confirmed {
        confirm(&format!("Forget {subject} for good?"))?;
    }

    let ids: Vec<_> = plan.queues.iter().map(|queue| &queue.id).collect();
    let done: Forgetting = api.post(PATH, &json!({ "node": node, "confirm": ids }))?;
    let deleted = queues(done.queues.len());
    say(format_args!("Forgot {subject}, and deleted {deleted}."))
}

fn queue_table(queues: &[QueueLabel]) -> String {
    let row = |queue: &QueueLabel| [queue.vhost.clone(), queue.name.clone()];
    table(["VHOST", "QUEUE"], queues.iter().map(row))
}

fn recover(api: &Api, is_confirmed: bool) -> Result<(), Failure> {
    const PATH: &str = "/api/cluster/recover";
    let plan: Recovery = api.post(PATH, &json!({}))?;

    let titles = ["VHOST", "QUEUE", "SURVIVOR", "MESSAGES"];
    say(format_args!(
        "These queues have lost their majority:\n\n{}\n",
        table(titles, plan.queues.iter().map(recovery_row))
    ))?;

    let recoverable = plan.queues.iter().filter(|it| it.survivor.is_some());
    let ids: Vec<_> = recoverable.map(|it| &it.queue.id).collect();
    let stranded = plan.queues.len() - ids.len();

    if !ids.is_empty() {
        say(
            "Each restarts from its survivor. Confirmed messages that had not reached the survivor\n\
             are lost, and acknowledged ones may be delivered again. Every other replica is erased,\n\
             also on a node that returns later.",
        )?;
        if !plan.down.is_empty() {
            let down = escape(&plan.down.join(", "));
            say(format_args!(
                "Go on only if these are gone for good: {down}."
            ))?;
        }
        if !is_confirmed {
            confirm(&format!("Recover {}?", queues(ids.len())))?;
        }

        let done: Recovery = api.post(PATH, &json!({ "confirm": ids }))?;
        let recovered = done.queues.iter().filter(|it| it.survivor.is_some());
        let count = recovered.count();
        say(format_args!("Recovered {}.", queues(count)))?;

        if count < ids.len() {
            return Err("the cluster has changed meanwhile; run this again".into());
        }
        if !done.down.is_empty() {
            say("Next, run `warren node forget` for each node that is gone.")?;
        }
    }

    match stranded {
        0 => Ok(()),
        _ => Err(format!("no replica is left to recover {} from", queues(stranded)).into()),
    }
}

fn recovery_row(QueueRecovery { queue, survivor }: &QueueRecovery) -> [String; 4] {
    let (node, messages) = match survivor {
        Some(survivor) => (survivor.node.clone(), survivor.messages.to_string()),
        None => ("-".into(), "-".into()),
    };
    [queue.vhost.clone(), queue.name.clone(), node, messages]
}

fn queues(count: usize) -> String {
    counted(count as u64, "queue")
}
