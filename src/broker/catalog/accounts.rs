//! Users, what they may do in each vhost, and the limits on users and vhosts.
//!
//! Permissions and limits name a user by id, so one that is created again inherits none.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_cluster::Write;

use super::password::{Hashing, ScramVerifiers, Secret};
use super::pattern::Pattern;
use super::record::{DEFAULT_VHOST, Key, VhostId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UserId(pub u64);

/// The user that a cluster is founded with. It may do all in `/` until an entry says otherwise.
pub const FOUNDER: UserId = UserId(0);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    /// RabbitMQ's form: four bytes of salt, then the digest of the salt and the password.
    pub password_hash: Secret,
    pub tags: Vec<String>,
    #[serde(default)]
    pub id: UserId,
    #[serde(default)]
    pub hashing: Hashing,
    /// There are none for a user whose hash was imported.
    #[serde(default)]
    pub scram: Option<ScramVerifiers>,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|other| other == tag)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Permission {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn full() -> Self {
        Self {
            configure: Pattern::everything(),
            write: Pattern::everything(),
            read: Pattern::everything(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicPermission {
    pub write: Template,
    pub read: Template,
}

/// A pattern as it was given, and with the names of its user and vhost filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    pub text: String,
    pub expanded: Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Holder {
    Vhost(VhostId),
    User(UserId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    Connections,
    Channels,
    Queues,
}

impl Limit {
    pub const ALL: [Self; 3] = [Self::Connections, Self::Channels, Self::Queues];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "max-connections",
            Self::Channels => "max-channels",
            Self::Queues => "max-queues",
        }
    }
}

pub struct Accounts {
    pub(super) users: BTreeMap<String, Arc<User>>,
    pub(super) permissions: BTreeMap<(UserId, VhostId), Arc<Permission>>,
    topics: BTreeMap<(UserId, VhostId), BTreeMap<String, Arc<TopicPermission>>>,
    pub(super) limits: BTreeMap<(Holder, Limit), i64>,
}

impl Default for Accounts {
    fn default() -> Self {
        Self {
            users: BTreeMap::new(),
            permissions: [((FOUNDER, DEFAULT_VHOST), Permission::full().into())].into(),
            topics: BTreeMap::new(),
            limits: BTreeMap::new(),
        }
    }
}

impl Accounts {
    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = (&String, &Arc<User>)> {
        self.users.iter()
    }

    pub fn permission(&self, user: UserId, vhost: VhostId) -> Option<&Arc<Permission>> {
        self.permissions.get(&(user, vhost))
    }

    pub fn permissions_of(&self, user: UserId) -> impl Iterator<Item = (VhostId, &Permission)> {
        let of_user = self.permissions.range(all_vhosts(user));
        of_user.map(|((_, vhost), permission)| (*vhost, &**permission))
    }

    pub fn topic_permission(
        &self,
        user: UserId,
        vhost: VhostId,
        exchange: &str,
    ) -> Option<&Arc<TopicPermission>> {
        self.topics.get(&(user, vhost))?.get(exchange)
    }

    pub fn topic_permissions_of(
        &self,
        user: UserId,
    ) -> impl Iterator<Item = (VhostId, &String, &TopicPermission)> {
        let of_user = self.topics.range(all_vhosts(user));
        of_user.flat_map(|((_, vhost), exchanges)| {
            let exchanges = exchanges.iter();
            exchanges.map(|(exchange, permission)| (*vhost, exchange, &**permission))
        })
    }

    /// A negative value is no limit.
    pub fn limit(&self, holder: Holder, limit: Limit) -> Option<u64> {
        u64::try_from(*self.limits.get(&(holder, limit))?).ok()
    }

    /// As they were set, by name.
    pub fn limits_of(&self, holder: Holder) -> BTreeMap<&'static str, i64> {
        let value = |limit: Limit| Some((limit.name(), *self.limits.get(&(holder, limit))?));
        Limit::ALL.into_iter().filter_map(value).collect()
    }

    /// Removes the permissions and limits that go with a user or a vhost.
    pub fn removal_of(&self, holder: Holder) -> Vec<Write> {
        let is_hit = |(user, vhost): &(UserId, VhostId)| {
            holder == Holder::User(*user) || holder == Holder::Vhost(*vhost)
        };

        let permissions = self.permissions.keys().filter(|pair| is_hit(pair));
        let mut writes: Vec<_> = permissions
            .map(|(user, vhost)| permission_write(*user, *vhost, None))
            .collect();

        for ((user, vhost), exchanges) in self.topics.iter().filter(|(pair, _)| is_hit(pair)) {
            let key = |exchange: &String| Key::TopicPermission(*user, *vhost, exchange.clone());
            writes.extend(exchanges.keys().map(|exchange| key(exchange).remove()));
        }

        let limits = Limit::ALL.into_iter();
        let limits = limits.filter(|limit| self.limits.contains_key(&(holder, *limit)));
        writes.extend(limits.map(|limit| Key::Limit(holder, limit).remove()));
        writes
    }

    pub(super) fn set_topic_permission(
        &mut self,
        pair: (UserId, VhostId),
        exchange: String,
        permission: Option<Arc<TopicPermission>>,
    ) {
        let exchanges = self.topics.entry(pair).or_default();
        super::set(exchanges, exchange, permission);
        if exchanges.is_empty() {
            self.topics.remove(&pair);
        }
    }
}

/// Sets or clears a permission.
pub fn permission_write(user: UserId, vhost: VhostId, permission: Option<&Permission>) -> Write {
    let key = Key::Permission(user, vhost);

    // The founder's holds while there is no entry, so only an entry can take it away.
    match permission.is_some() || (user, vhost) == (FOUNDER, DEFAULT_VHOST) {
        true => key.put(&permission),
        false => key.remove(),
    }
}

fn all_vhosts(user: UserId) -> std::ops::RangeInclusive<(UserId, VhostId)> {
    (user, VhostId(0))..=(user, VhostId(u64::MAX))
}
