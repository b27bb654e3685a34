//! `warren health`: the API's health checks, as an exit code.

use clap::ValueEnum;
use serde_json::{Value, json};

use super::Verb;
use super::api::{Api, ApiError, Request};
use super::listing::{Column, Format, items, plain};
use super::object::InVhost;
use crate::cli::Failure;
use crate::cli::terminal::counted;

const COLUMNS: &[Column] = &[
    ("CHECK", "check", plain),
    ("STATUS", "status", plain),
    ("REASON", "reason", plain),
    ("DETAILS", "details", plain),
];

#[derive(Clone, Copy, ValueEnum)]
enum Check {
    /// The node is ready, and not drained
    InService,
    /// It has caught up with its cluster's definitions
    Catalog,
    /// No node is low on memory or disk
    Alarms,
    /// This node is not
    LocalAlarms,
    /// It has room for another client
    ConnectionLimit,
    /// Its certificate lasts for --days
    Certificate,
    /// A message gets through a temporary queue in --vhost
    Aliveness,
    /// Stopping it would cost no queue its majority
    SafeToStop,
}

#[derive(clap::Args)]
pub struct Options {
    /// The checks to run
    #[arg(default_values = ["in-service", "catalog", "alarms", "connection-limit", "certificate"])]
    checks: Vec<Check>,

    /// How long the certificate must last
    #[arg(long, default_value_t = 7)]
    days: u16,

    #[command(flatten)]
    place: InVhost,

    #[command(flatten)]
    format: Format,
}

impl Options {
    fn request(&self, check: Check) -> Request {
        let named = |name| Request::get(["health", "checks", name]);

        match check {
            Check::InService => named("is-in-service"),
            Check::Catalog => named("virtual-hosts"),
            Check::Alarms => named("alarms"),
            Check::LocalAlarms => named("local-alarms"),
            Check::ConnectionLimit => named("below-node-connection-limit"),
            Check::Certificate => (named("certificate-expiration"))
                .under(&self.days.to_string())
                .under("days"),
            Check::Aliveness => Request::get(["aliveness-test", &self.place.vhost]),
            Check::SafeToStop => named("node-is-quorum-critical"),
        }
    }

    fn check(&self, api: &Api, check: Check) -> Result<Value, Failure> {
        let name = check.to_possible_value().map(|it| it.get_name().to_owned());

        match api.call(&self.request(check)) {
            Ok(_) => Ok(json!({ "check": name, "status": "ok" })),
            Err(ApiError::Refused { reason, body, .. }) => {
                let details = ["alarms", "queues", "expired"].map(|list| items(&body[list]));
                let details = details.concat();
                Ok(
                    json!({ "check": name, "status": "failed", "reason": reason, "details": details }),
                )
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Verb for Options {
    fn run(self, api: &Api) -> Result<(), Failure> {
        let rows = self.checks.iter().map(|check| self.check(api, *check));
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        let failed = rows.iter().filter(|row| row["status"] != "ok").count();

        self.format.show_rows(rows, COLUMNS)?;
        match failed {
            0 => Ok(()),
            _ => Err(format!("{} failed", counted(failed as u64, "check")).into()),
        }
    }
}
