//! `warren trace`: prints a trace's events as they happen. The trace ends soon after the command.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Verb;
use super::api::{Api, Request};
use super::listing::{exchange, items, payload, plain};
use super::object::{InVhost, Object};
use crate::cli::Failure;
use crate::cli::arguments::seconds;
use crate::cli::terminal::{counted, escape, escape_json, note, offer, warn};

/// Between polls that found nothing. Short, because a node keeps only so many events.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    Queue,
    Exchange,
}

#[derive(clap::Args)]
pub struct Options {
    /// What to follow
    subject: Subject,

    /// Its name
    name: String,

    #[command(flatten)]
    place: InVhost,

    /// Stop after this many events
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Stop after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// How much of each payload to show
    #[arg(long, value_name = "BYTES", default_value_t = 256)]
    truncate: usize,

    /// Print each event as a line of JSON, with the message's properties
    #[arg(long)]
    json: bool,
}

impl Verb for Options {
    fn run(self, api: &Api) -> Result<(), Failure> {
        let kind = match self.subject {
            Subject::Queue => "queue",
            Subject::Exchange => "exchange",
        };
        let (name, vhost) = (&self.name, &self.place.vhost);
        let subject = Object::new(
            format!("{kind} '{name}' in vhost '{vhost}'"),
            Request::get(["traces", vhost]),
        );

        let mut wish = json!({ kind: name, "truncate": self.truncate });
        let (started, mut shown) = (Instant::now(), 0);
        loop {
            let is_last = self.duration.is_some_and(|it| started.elapsed() >= it);
            let answer = subject.call(api, "trace", subject.request().post(&wish))?;
            if wish["id"].is_null() {
                note(format_args!("Tracing {subject}. Times are UTC."));
                wish["id"] = answer["id"].clone();
            }
            if let Some(missed @ 1..) = answer["missed"].as_u64() {
                let missed = counted(missed, "event");
                warn(format_args!("missed {missed}, which came too fast"));
            }

            let events = items(&answer["events"]);
            for event in events {
                shown += 1;
                if !offer(self.line(event))? || self.count == Some(shown) {
                    return Ok(());
                }
            }

            if is_last {
                return match self.count {
                    Some(count) => Err(format!("only {shown} of {count} events came").into()),
                    None => Ok(()),
                };
            }
            if events.is_empty() {
                thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

impl Options {
    fn line(&self, event: &Value) -> String {
        if self.json {
            return escape_json(&event.to_string());
        }

        let time = time_of_day(event["timestamp"].as_u64().unwrap_or_default());
        let mut line = format!("{time} {:13}", plain(&event["event"]));
        for name in ["queue", "node", "user", "reason"] {
            if !event[name].is_null() {
                line += &format!(" {name}={}", plain(&event[name]));
            }
        }
        if let Some(count @ 2..) = event["count"].as_u64() {
            line += &format!(" count={count}");
        }
        if event["redelivered"] == true {
            line += " redelivered";
        }
        if let message @ Value::Object(_) = &event["message"] {
            let (source, key) = (exchange(&message["exchange"]), &message["routing_key"]);
            line += &format!(" exchange={source} key={} {}", plain(key), payload(message));
        }
        escape(&line)
    }
}

fn time_of_day(unix_ms: u64) -> String {
    let seconds = unix_ms / 1000;
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{hour:02}:{minute:02}:{second:02}.{:03}", unix_ms % 1000)
}
