//! `warren policy`, `warren limit` and `warren parameter`.

use serde_json::{Value, json};

use super::Verb;
use super::api::{Api, Request};
use super::listing::{Column, Format, NAME, VHOST, VhostView, View, plain};
use super::object::{Consent, InVhost, Named, Object, SET};
use crate::cli::Failure;
use crate::cli::arguments::{Pair, json_or_text, pair, to_object};

const POLICIES: &[Column] = &[
    VHOST,
    NAME,
    ("PATTERN", "pattern", plain),
    ("APPLY-TO", "apply-to", plain),
    ("PRIORITY", "priority", plain),
    ("DEFINITION", "definition", plain),
];

const LIMITS: &[Column] = &[VHOST, ("USER", "user", plain), ("LIMITS", "value", plain)];

const PARAMETERS: &[Column] = &[NAME, ("VALUE", "value", plain)];

#[derive(clap::Subcommand)]
pub enum Policy {
    /// List policies
    List {
        #[command(flatten)]
        kind: Kind,

        #[command(flatten)]
        scope: VhostView,
    },

    /// Create or replace a policy
    Set {
        #[command(flatten)]
        policy: Named,

        /// A regular expression for the names that it applies to
        pattern: String,

        /// Its keys, such as max-length=1000
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = pair)]
        definition: Vec<Pair>,

        /// One of all, exchanges, queues, classic_queues and quorum_queues
        #[arg(long, value_name = "KIND", default_value = "all")]
        apply_to: String,

        /// Of the policies that match, the highest applies
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,

        #[command(flatten)]
        kind: Kind,
    },

    /// Delete a policy
    Delete {
        #[command(flatten)]
        policy: Named,

        #[command(flatten)]
        kind: Kind,

        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Kind {
    /// Operator policies instead
    #[arg(long)]
    operator: bool,
}

impl Kind {
    /// What one is called, and what their path is.
    fn names(&self) -> (&str, &str) {
        match self.operator {
            true => ("operator policy", "operator-policies"),
            false => ("policy", "policies"),
        }
    }

    fn object(&self, policy: &Named) -> Object {
        let (kind, collection) = self.names();
        policy.object(kind, collection)
    }
}

impl Verb for Policy {
    fn run(self, api: &Api) -> Result<(), Failure> {
        match self {
            Self::List { kind, scope } => scope.list(api, kind.names().1, POLICIES),
            Self::Set {
                policy,
                pattern,
                definition,
                apply_to,
                priority,
                kind,
            } => {
                let body = json!({
                    "pattern": pattern,
                    "definition": to_object(&definition),
                    "apply-to": apply_to,
                    "priority": priority,
                });
                kind.object(&policy).put(api, SET, &body)
            }
            Self::Delete {
                policy,
                kind,
                consent,
            } => kind.object(&policy).delete(api, &consent),
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Limit {
    /// List the limits of vhosts and users
    List(Format),

    /// Limit a vhost or a user
    Set {
        #[command(flatten)]
        limit: Limited,

        /// The most that there may be
        #[arg(allow_negative_numbers = true)]
        value: i64,
    },

    /// Lift a limit
    Delete {
        #[command(flatten)]
        limit: Limited,

        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Limited {
    /// Of a vhost, max-connections or max-queues. Of a user, max-connections or max-channels
    name: String,

    #[command(flatten)]
    place: InVhost,

    /// This user's limit instead of a vhost's
    #[arg(long, value_name = "USER", conflicts_with = "vhost")]
    of_user: Option<String>,
}

impl Limited {
    fn object(&self) -> Object {
        match &self.of_user {
            None => Object::in_vhost("limit", "vhost-limits", &self.place.vhost, &self.name),
            Some(user) => Object::new(
                format!("limit '{}' of user '{user}'", self.name),
                Request::get(["user-limits", user, &self.name]),
            ),
        }
    }
}

impl Verb for Limit {
    fn run(self, api: &Api) -> Result<(), Failure> {
        match self {
            Self::List(format) => {
                let mut rows: Vec<Value> = api.get("/api/vhost-limits")?;
                rows.extend(api.get::<Vec<Value>>("/api/user-limits")?);
                format.show_rows(rows, LIMITS)
            }
            Self::Set { limit, value } => limit.object().put(api, SET, &json!({ "value": value })),
            Self::Delete { limit, consent } => limit.object().delete(api, &consent),
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Parameter {
    /// List global parameters
    List(View),

    /// Set a global parameter
    Set {
        /// Its name
        name: String,

        /// JSON, or else text
        value: String,
    },

    /// Delete a global parameter
    Delete {
        /// Its name
        name: String,

        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb for Parameter {
    fn run(self, api: &Api) -> Result<(), Failure> {
        const COLLECTION: &str = "global-parameters";
        let object = |name: String| Object::global("parameter", COLLECTION, &name);

        match self {
            Self::List(view) => view.list(api, Request::get([COLLECTION]), PARAMETERS),
            Self::Set { name, value } => {
                object(name).put(api, SET, &json!({ "value": json_or_text(&value) }))
            }
            Self::Delete { name, consent } => object(name).delete(api, &consent),
        }
    }
}
