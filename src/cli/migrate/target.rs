//! The cluster that is migrated to.

use std::thread;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::SourceQueue;
use super::terms::Terms;
use crate::cli::Failure;
use crate::cli::administration::api::{Api, ApiError, BROWSED_MAX, Request};
use crate::cli::amqp::Delivery;

/// For a queue that has just been declared, or is electing a leader.
const START_PATIENCE: Duration = Duration::from_secs(10);
const START_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Target {
    pub api: Api,
}

/// A queue that is running.
pub struct Standing {
    pub messages: u64,
    pub terms: Terms,
}

#[derive(Deserialize)]
struct Shown {
    messages: Option<u64>,
    problems: Vec<Problem>,
    #[serde(flatten)]
    terms: Terms,
}

#[derive(Deserialize)]
struct Problem {
    code: String,
    text: String,
}

#[derive(Deserialize)]
struct Glimpse {
    payload_bytes: u64,
}

#[derive(Deserialize)]
struct Stored {
    stored: Vec<bool>,
}

impl Target {
    pub fn new(api: Api) -> Result<Self, Failure> {
        if api.get::<Value>("/api/overview")?["product_name"] != "Warren" {
            return Err(format!("--url must be a Warren node, and {} is none", api.address).into());
        }

        let caller: Value = api.get("/api/whoami")?;
        let tags = caller["tags"].as_array();
        match tags.is_some_and(|tags| tags.iter().any(|tag| tag == "administrator")) {
            true => Ok(Self { api }),
            false => Err(format!("the user on {} must be an administrator", api.address).into()),
        }
    }

    pub fn has_client(&self, name: &str) -> Result<bool, Failure> {
        let request = Request::get(["connections"]).query("columns", "user_provided_name");
        let connections: Vec<Value> = self.api.read(&request)?;
        Ok(connections
            .iter()
            .any(|it| it["user_provided_name"] == name))
    }

    /// Fails if the queue could not confirm a message now.
    pub fn standing(&self, queue: &SourceQueue) -> Result<Standing, Failure> {
        let started = Instant::now();

        loop {
            let shown = match self.api.read::<Shown>(&request(queue)) {
                Err(error) if error.has_status(404) => Err("Warren has no such queue")?,
                other => other?,
            };
            let is_fatal =
                |it: &&Problem| matches!(&*it.code, "alarm" | "node_down" | "no_majority");
            if let Some(problem) = shown.problems.iter().find(is_fatal) {
                return Err(format!("on Warren: {}", problem.text).into());
            }

            let terms = shown.terms;
            match shown.messages {
                Some(messages) => return Ok(Standing { messages, terms }),
                None if started.elapsed() < START_PATIENCE => thread::sleep(START_POLL_INTERVAL),
                None => return Err("the queue does not answer on Warren".into()),
            }
        }
    }

    /// Adds up the bodies of the first `count` messages, since the API has no such total.
    pub fn size_of(&self, queue: &SourceQueue, count: u64) -> Result<u64, Failure> {
        let (mut seen, mut size) = (0, 0u64);

        while seen < count {
            let request = request(queue).under("messages").query("skip", seen);
            let request = request.query("count", BROWSED_MAX).query("truncate", 0);
            let page: Vec<Glimpse> = self.api.read(&request)?;
            if page.is_empty() {
                break;
            }

            seen += page.len() as u64;
            size = (page.iter()).fold(size, |sum, it| sum.saturating_add(it.payload_bytes));
        }
        Ok(size)
    }

    /// Returns which of them the queue has confirmed.
    pub fn store(&self, queue: &SourceQueue, batch: &[Delivery]) -> Result<Vec<bool>, ApiError> {
        let encode = |delivery: &Delivery| {
            json!({
                "exchange": String::from_utf8_lossy(&delivery.exchange),
                "routing_key": String::from_utf8_lossy(&delivery.routing_key),
                "amqp_properties": STANDARD.encode(&delivery.properties),
                "payload": STANDARD.encode(&delivery.body),
            })
        };
        let body = Value::from_iter([("messages", Value::from_iter(batch.iter().map(encode)))]);

        let request = request(queue).under("messages").post(&body);
        Ok(self.api.read::<Stored>(&request)?.stored)
    }
}

fn request(queue: &SourceQueue) -> Request {
    Request::get(["queues", &queue.vhost, &queue.name])
}
