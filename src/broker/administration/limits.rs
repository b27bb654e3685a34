//! Sets and lists the limits of vhosts and users.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{AdministrationError, Outcome, erlang_term, user_id, vhost_id};
use crate::broker::Broker;
use crate::broker::catalog::{Catalog, Holder, Key, Limit};

#[derive(Clone, Copy)]
pub enum Limited<'a> {
    Vhost(&'a str),
    User(&'a str),
}

impl Limited<'_> {
    fn holder(self, catalog: &Catalog) -> Outcome<Holder> {
        match self {
            Self::Vhost(name) => vhost_id(catalog, name).map(Holder::Vhost),
            Self::User(name) => user_id(catalog, name).map(Holder::User),
        }
    }

    fn limit(self, name: &str) -> Option<Limit> {
        let own = match self {
            Self::Vhost(_) => Limit::Queues,
            Self::User(_) => Limit::Channels,
        };
        [Limit::Connections, own]
            .into_iter()
            .find(|limit| limit.name() == name)
    }

    pub fn check(self, name: &str, value: &Value) -> Outcome {
        self.parse(name, value).map(drop)
    }

    fn parse(self, name: &str, value: &Value) -> Outcome<(Limit, i64)> {
        let shown = erlang_term(value);
        let list = match self {
            Self::Vhost(_) => "limits",
            Self::User(_) => "user-limits",
        };

        let limit = self.limit(name).ok_or_else(|| {
            self.invalid(format!(
                "Unrecognised terms [{{<<{name:?}>>,{shown}}}] in {list}"
            ))
        })?;
        let number = value.as_i64().ok_or_else(|| {
            self.invalid(format!("{name} should be a number, actually was {shown}"))
        })?;
        Ok((limit, number))
    }

    fn invalid(self, reason: String) -> AdministrationError {
        AdministrationError::Invalid(match self {
            Self::Vhost(_) => format!("Validation failed\n\n{reason}\n"),
            Self::User(_) => reason,
        })
    }
}

impl Broker {
    pub fn limits(&self, of: Limited<'_>) -> Outcome<BTreeMap<&'static str, i64>> {
        let catalog = self.catalog.read();
        Ok(catalog.accounts.limits_of(of.holder(&catalog)?))
    }

    /// A negative value is no limit. Whatever is already over a new limit stays.
    pub async fn put_limit(&self, of: Limited<'_>, name: &str, value: &Value) -> Outcome {
        let holder = of.holder(&self.catalog.read())?;
        let (limit, number) = of.parse(name, value)?;
        self.store(vec![Key::Limit(holder, limit).put(&number)])
            .await
    }

    pub async fn delete_limit(&self, of: Limited<'_>, name: &str) -> Outcome {
        let holder = of.holder(&self.catalog.read())?;
        let write = of
            .limit(name)
            .map(|limit| Key::Limit(holder, limit).remove());
        self.store(write.into_iter().collect()).await
    }
}
