//! Reads a definitions file, and sets aside what Warren does not support.

use serde_json::Value;

use super::{Definitions, Entry, FILE_VALUES_MAX, Item, Note, refuse};
use crate::broker::administration::{
    Credential, Hashing, Limited, PolicyKind, check_definition, check_name, check_topic_pattern,
    is_policy_key,
};
use crate::broker::{BindingEnds, Broker, Target};
use crate::http::api::body::Fields;
use crate::http::api::parameters::{OPERATOR_POLICY, VHOST_LIMITS};
use crate::http::api::{bindings, exchanges, permissions, policies, queues, users, vhosts};
use crate::http::error::ApiError;

type Parse = fn(&mut Reader, Fields) -> Result<(), ApiError>;

/// Each with whether a single vhost can have it.
const SECTIONS: [(&str, bool, Parse); 10] = [
    ("vhosts", false, Reader::vhost),
    ("users", false, Reader::user),
    ("permissions", false, Reader::permission),
    ("topic_permissions", false, Reader::topic_permission),
    ("global_parameters", false, Reader::global_parameter),
    ("policies", true, Reader::policy),
    ("parameters", true, Reader::parameter),
    ("exchanges", true, Reader::exchange),
    ("queues", true, Reader::queue),
    ("bindings", true, Reader::binding),
];

/// They describe the file, or the vhost that it was exported from.
const PREAMBLE: &[&str] = &[
    "rabbit_version",
    "rabbitmq_version",
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "description",
    "metadata",
    "limits",
];

struct Reader {
    /// The vhost that the whole file goes into.
    into: Option<String>,
    /// Before 3.6, RabbitMQ had one kind of hash and did not name it.
    is_ancient: bool,
    label: String,
    read: Definitions,
}

impl Definitions {
    pub fn parse(file: &[u8], into_vhost: Option<&str>) -> Result<Self, ApiError> {
        let mut file = Fields::parse_up_to(file, FILE_VALUES_MAX)?;
        if !SECTIONS.iter().any(|(name, ..)| file.get(name).is_some()) {
            return Err(ApiError::bad(
                "this is no definitions file: it has no users, vhosts, queues or other section",
            ));
        }

        let version = file.text("rabbit_version")?.unwrap_or_default();
        let mut reader = Reader {
            into: into_vhost.map(Into::into),
            is_ancient: (0..6).any(|minor| version.starts_with(&format!("3.{minor}."))),
            label: String::new(),
            read: Self {
                entries: Vec::new(),
                skipped: Vec::new(),
                is_export: !version.is_empty(),
            },
        };
        if let Some(vhost) = into_vhost.filter(|_| file.get("metadata").is_some()) {
            reader.label = "metadata".into();
            match vhosts::parse(vhost, &file.object("metadata")?) {
                Ok(record) => reader.add(vhost, Item::Origin(record))?,
                Err(error) => reader.skip(error.to_string())?,
            }
        }

        for (section, fits_a_vhost, parse) in SECTIONS {
            let items = match file.0.remove(section) {
                None | Some(Value::Null) => continue,
                Some(Value::Array(items)) => items,
                Some(_) => return Err(refuse(section, "it must be a list")),
            };

            for (index, item) in items.into_iter().enumerate() {
                reader.label = label(section, index, &item);
                let outcome = match item {
                    _ if into_vhost.is_some() && !fits_a_vhost => {
                        reader.skip("it belongs to no single vhost")
                    }
                    Value::Object(fields) => parse(&mut reader, Fields(fields)),
                    _ => Err(ApiError::bad("it must be an object")),
                };
                outcome.map_err(|error| refuse(&reader.label, error))?;
            }
        }

        for name in file
            .0
            .keys()
            .filter(|name| !PREAMBLE.contains(&name.as_str()))
        {
            reader.label = format!("{name:?}");
            reader.skip("there is no such section")?;
        }
        let entries = &mut reader.read.entries;
        entries.sort_by_key(|entry| matches!(entry.item, Item::Limit(..)));
        Ok(reader.read)
    }
}

fn label(section: &str, index: usize, item: &Value) -> String {
    let mut label = format!("{section}[{index}]");
    let parts = [
        ("name", ""),
        ("user", ""),
        ("source", ""),
        ("destination", "to "),
        ("vhost", "in "),
    ];

    for (field, prefix) in parts {
        if let Some(text) = item.get(field).and_then(Value::as_str) {
            label += &format!(" {prefix}{:?}", &text[..text.floor_char_boundary(255)]);
        }
    }
    label
}

impl Reader {
    fn add(&mut self, vhost: &str, item: Item) -> Result<(), ApiError> {
        self.read.entries.push(Entry {
            label: self.label.clone(),
            vhost: vhost.into(),
            item,
        });
        Ok(())
    }

    fn skip(&mut self, reason: impl Into<String>) -> Result<(), ApiError> {
        self.read.skipped.push(Note {
            entry: self.label.clone(),
            reason: reason.into(),
        });
        Ok(())
    }

    fn vhost_of(&self, fields: &Fields) -> Result<String, ApiError> {
        let refusal =
            || ApiError::bad("it names no vhost; import the export of a single vhost into a vhost");
        let own = fields.text("vhost")?.map(String::from);
        self.into.clone().or(own).ok_or_else(refusal)
    }

    fn limits(&mut self, vhost: &str, user: Option<&str>, limits: Fields) -> Result<(), ApiError> {
        for (name, value) in limits.0 {
            user.map_or(Limited::Vhost(vhost), Limited::User)
                .check(&name, &value)?;
            self.add(vhost, Item::Limit(user.map(Into::into), name, value))?;
        }
        Ok(())
    }

    fn vhost(&mut self, fields: Fields) -> Result<(), ApiError> {
        let name = name_of(&fields)?;
        let mut merged = fields.object("metadata")?;
        merged.0.extend(
            fields
                .0
                .clone()
                .into_iter()
                .filter(|(_, value)| !value.is_null()),
        );

        if merged.text("default_queue_type")? == Some("stream") {
            merged.0.remove("default_queue_type");
            self.skip("its default queue type, stream, is not supported; it gets classic")?;
        }
        if merged.flag("protected_from_deletion")? {
            self.skip("protection from deletion is not supported; it is imported without")?;
        }
        self.add("", Item::Vhost(vhosts::parse(name, &merged)?))?;
        self.limits(name, None, fields.object("limits")?)
    }

    fn user(&mut self, fields: Fields) -> Result<(), ApiError> {
        let name = name_of(&fields)?;
        let hashing = fields.text("hashing_algorithm")?;

        let credential = match hashing.filter(|name| Hashing::from_name(name).is_none()) {
            Some(other) => {
                self.skip(format!(
                    "{other:?} is not supported; the user gets no password"
                ))?;
                Credential::None
            }
            None => match users::credential(&fields)? {
                Credential::Hash(_, hash) if hashing.is_none() && self.is_ancient => {
                    Credential::Hash(Hashing::Md5, hash)
                }
                credential => credential,
            },
        };
        self.add(
            "",
            Item::User(
                name.into(),
                credential,
                fields.list("tags")?.unwrap_or_default(),
            ),
        )?;
        self.limits("", Some(name), fields.object("limits")?)
    }

    fn permission(&mut self, fields: Fields) -> Result<(), ApiError> {
        let [vhost, user] = fields.require_texts(["vhost", "user"])?;
        self.add(
            vhost,
            Item::Permission(user.into(), permissions::parse(&fields)?.into()),
        )
    }

    fn topic_permission(&mut self, fields: Fields) -> Result<(), ApiError> {
        let [vhost, user, exchange, write, read] =
            fields.require_texts(["vhost", "user", "exchange", "write", "read"])?;
        check_name(exchange)?;
        check_topic_pattern(write, vhost, user)?;
        check_topic_pattern(read, vhost, user)?;

        let patterns = [write, read].map(Into::into);
        self.add(
            vhost,
            Item::TopicPermission(user.into(), exchange.into(), patterns),
        )
    }

    fn global_parameter(&mut self, fields: Fields) -> Result<(), ApiError> {
        let (name, [value]) = (name_of(&fields)?, fields.require(["value"])?);
        Broker::check_parameter(name, value)?;
        self.add("", Item::GlobalParameter(name.into(), value.clone()))
    }

    fn policy(&mut self, fields: Fields) -> Result<(), ApiError> {
        self.any_policy(PolicyKind::Regular, &fields, &fields)
    }

    /// Keys that Warren lacks, such as federation's, are left out, and the others still apply.
    fn any_policy(
        &mut self,
        kind: PolicyKind,
        entry: &Fields,
        terms: &Fields,
    ) -> Result<(), ApiError> {
        let (name, vhost) = (name_of(entry)?, self.vhost_of(entry)?);
        let mut policy = policies::parse(terms)?;

        let keys = policy.definition.keys();
        let unknown: Vec<_> = keys
            .filter(|key| !is_policy_key(kind, key))
            .cloned()
            .collect();
        policy.definition.retain(|key, _| !unknown.contains(key));
        if policy.definition.is_empty() && !unknown.is_empty() {
            // A key with no effect. Without this policy, a lesser one would apply to its queues.
            policy.definition.insert("queue-version".into(), 2.into());
        }
        if !unknown.is_empty() {
            self.skip(format!(
                "it is imported without the unsupported keys {unknown:?}"
            ))?;
        }

        check_definition(kind, &policy.definition).map_err(ApiError::bad)?;
        self.add(&vhost, Item::Policy(kind, name.into(), policy))
    }

    fn parameter(&mut self, fields: Fields) -> Result<(), ApiError> {
        match fields.require_texts(["component"])? {
            [OPERATOR_POLICY] => {
                self.any_policy(PolicyKind::Operator, &fields, &fields.object("value")?)
            }
            [VHOST_LIMITS] => self.limits(&self.vhost_of(&fields)?, None, fields.object("value")?),
            [other] => self.skip(format!("the component {other:?} is not supported")),
        }
    }

    fn exchange(&mut self, fields: Fields) -> Result<(), ApiError> {
        let [name] = fields.require_texts(["name"])?;
        if name.is_empty() {
            return Ok(());
        }
        self.add(
            &self.vhost_of(&fields)?,
            Item::Exchange(exchanges::parse(name, &fields)?),
        )
    }

    fn queue(&mut self, fields: Fields) -> Result<(), ApiError> {
        self.add(
            &self.vhost_of(&fields)?,
            Item::Queue(queues::parse(name_of(&fields)?, &fields)?),
        )
    }

    fn binding(&mut self, fields: Fields) -> Result<(), ApiError> {
        let [source, name, kind] =
            fields.require_texts(["source", "destination", "destination_type"])?;
        let (routing_key, arguments) = bindings::parse(&fields)?;
        let target = match kind {
            "queue" => Target::Queue(name.into()),
            "exchange" => Target::Exchange(name.into()),
            _ => return Err(ApiError::bad("destination_type must be queue or exchange")),
        };

        let ends = BindingEnds {
            source: source.into(),
            target,
            routing_key,
            arguments,
        };
        self.add(&self.vhost_of(&fields)?, Item::Binding(ends))
    }
}

fn name_of(fields: &Fields) -> Result<&str, ApiError> {
    let [name] = fields.require_texts(["name"])?;
    check_name(name)?;
    Ok(name)
}
