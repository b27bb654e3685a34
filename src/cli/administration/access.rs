//! `warren vhost`, `warren user` and `warren permission`. Setting a vhost or a user keeps whatever
//! the command does not mention.

use serde_json::{Map, Value, json};

use super::Verb;
use super::api::{Api, Request};
use super::listing::{Column, Format, NAME, VHOST, View, plain};
use super::object::{Consent, DELETE, InVhost, Object, SET};
use crate::cli::Failure;
use crate::cli::terminal::read_new_password;

const TAGS: Column = ("TAGS", "tags", plain);

const VHOSTS: &[Column] = &[
    NAME,
    ("QUEUE-TYPE", "default_queue_type", plain),
    ("READY", "messages_ready", plain),
    ("UNACKED", "messages_unacknowledged", plain),
    TAGS,
    ("DESCRIPTION", "description", plain),
];

const USERS: &[Column] = &[
    NAME,
    TAGS,
    ("PASSWORD", "password_hash", |hash| {
        plain(&(hash != "").into())
    }),
    ("LIMITS", "limits", plain),
];

const PERMISSIONS: &[Column] = &[
    VHOST,
    ("USER", "user", plain),
    ("TOPIC-EXCHANGE", "exchange", plain),
    ("CONFIGURE", "configure", plain),
    ("WRITE", "write", plain),
    ("READ", "read", plain),
];

#[derive(clap::Subcommand)]
pub enum Vhost {
    /// List vhosts
    List(View),

    /// Create or change a vhost
    Set {
        /// Its name
        name: String,

        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,

        /// Its tags, separated by commas
        #[arg(long)]
        tags: Option<String>,

        /// The type of queues that are declared without one
        #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum"])]
        default_queue_type: Option<String>,
    },

    /// Delete a vhost and all that is in it
    Delete {
        /// Its name
        name: String,

        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb for Vhost {
    fn run(self, api: &Api) -> Result<(), Failure> {
        match self {
            Self::List(view) => view.list(api, Request::get(["vhosts"]), VHOSTS),
            Self::Set {
                name,
                description,
                tags,
                default_queue_type,
            } => {
                let vhost = Object::global("vhost", "vhosts", &name);
                let changes = [
                    ("description", description),
                    ("tags", tags),
                    ("default_queue_type", default_queue_type),
                ];
                vhost.put(api, SET, &changed(vhost.find(api)?.as_ref(), changes))
            }
            Self::Delete { name, consent } => {
                let vhost = Object::global("vhost", "vhosts", &name);
                consent.ask(format_args!(
                    "Delete {vhost}, with all its queues and messages"
                ))?;
                vhost.change(api, DELETE, vhost.request().delete())
            }
        }
    }
}

/// Each of the fields with its new value, or else its old one.
fn changed<const N: usize>(old: Option<&Value>, fields: [(&str, Option<String>); N]) -> Value {
    let field = |(name, new): (&str, Option<String>)| {
        let value = new.map(Value::from).or_else(|| old?.get(name).cloned());
        Some((name.into(), value?))
    };
    Map::from_iter(fields.into_iter().filter_map(field)).into()
}

#[derive(clap::Subcommand)]
pub enum User {
    /// List users
    List(View),

    /// Create or change a user. A new one's password is read from standard input
    Set {
        /// Its name
        name: String,

        /// Its tags, separated by commas: administrator, monitoring, policymaker or management
        #[arg(long)]
        tags: Option<String>,

        /// Read a password also for a user that exists
        #[arg(long)]
        new_password: bool,

        /// Leave it without a password, so that only a certificate logs it in
        #[arg(long, conflicts_with = "new_password")]
        no_password: bool,
    },

    /// Delete a user, and close its connections
    Delete {
        /// Its name
        name: String,

        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb for User {
    fn run(self, api: &Api) -> Result<(), Failure> {
        let object = |name: String| Object::global("user", "users", &name);

        match self {
            Self::List(view) => view.list(api, Request::get(["users"]), USERS),
            Self::Set {
                name,
                tags,
                new_password,
                no_password,
            } => {
                let user = object(name);
                let old = user.find(api)?;
                let tags = ("tags", tags.or_else(|| old.is_none().then(String::new)));

                let body = if no_password {
                    changed(old.as_ref(), [tags])
                } else if new_password || old.is_none() {
                    let password = Some(read_new_password()?).filter(|it| !it.is_empty());
                    let password = password.ok_or("no password was given; see --no-password")?;
                    changed(old.as_ref(), [tags, ("password", Some(password))])
                } else {
                    let kept = [tags, ("password_hash", None), ("hashing_algorithm", None)];
                    changed(old.as_ref(), kept)
                };
                user.put(api, SET, &body)
            }
            Self::Delete { name, consent } => object(name).delete(api, &consent),
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Permission {
    /// List permissions and topic permissions
    List {
        /// Only this user's
        #[arg(value_name = "USER")]
        holder: Option<String>,

        /// Only those in this vhost
        #[arg(long)]
        vhost: Option<String>,

        #[command(flatten)]
        format: Format,
    },

    /// Let a user into a vhost. Each right is a regular expression, and one left out allows nothing
    #[command(group = clap::ArgGroup::new("rights").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        grant: Grant,

        /// The names that it may declare and delete
        #[arg(
            long,
            value_name = "PATTERN",
            group = "rights",
            conflicts_with = "topic"
        )]
        configure: Option<String>,

        /// The names that it may publish or bind to
        #[arg(long, value_name = "PATTERN", group = "rights")]
        write: Option<String>,

        /// The names that it may consume or bind from
        #[arg(long, value_name = "PATTERN", group = "rights")]
        read: Option<String>,

        /// Every right that no other flag gives is .*
        #[arg(long, group = "rights")]
        all: bool,
    },

    /// Take a vhost from a user
    Delete {
        #[command(flatten)]
        grant: Grant,

        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Grant {
    /// Whose permission it is
    #[arg(value_name = "USER")]
    holder: String,

    #[command(flatten)]
    place: InVhost,

    /// The topic permission on this exchange instead, whose patterns are for routing keys
    #[arg(long, value_name = "EXCHANGE")]
    topic: Option<String>,
}

impl Grant {
    fn object(&self) -> Object {
        let (vhost, user) = (&self.place.vhost, &self.holder);

        match &self.topic {
            None => Object::in_vhost("the permission of user", "permissions", vhost, user),
            Some(exchange) => Object::new(
                format!("the topic permission of user '{user}' on '{exchange}' in vhost '{vhost}'"),
                Request::get(["topic-permissions", vhost, user, exchange]),
            ),
        }
    }
}

impl Verb for Permission {
    fn run(self, api: &Api) -> Result<(), Failure> {
        match self {
            Self::List {
                holder,
                vhost,
                format,
            } => {
                let mut rows: Vec<Value> = api.get("/api/permissions")?;
                rows.extend(api.get::<Vec<Value>>("/api/topic-permissions")?);

                for (field, wanted) in [("user", holder), ("vhost", vhost)] {
                    rows.retain(|row| wanted.as_ref().is_none_or(|name| row[field] == *name));
                }
                format.show_rows(rows, PERMISSIONS)
            }
            Self::Set {
                grant,
                configure,
                write,
                read,
                all,
            } => {
                let otherwise = if all { ".*" } else { "^$" };
                let [configure, write, read] =
                    [configure, write, read].map(|it| it.unwrap_or(otherwise.into()));

                let body = json!({
                    "exchange": grant.topic,
                    "configure": configure,
                    "write": write,
                    "read": read,
                });
                grant.object().put(api, SET, &body)
            }
            Self::Delete { grant, consent } => grant.object().delete(api, &consent),
        }
    }
}
