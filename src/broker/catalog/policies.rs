//! Policies, and which of them applies to a queue or an exchange.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use super::pattern::Pattern;
use super::record::{QueueRecord, QueueType, VhostId};

/// A policy with a key of another queue type passes a queue by, and a lesser one may apply.
const STREAM_KEYS: &[&str] = &[
    "max-age",
    "stream-max-segment-size-bytes",
    "initial-cluster-size",
];
const QUORUM_KEYS: &[&str] = &[
    "dead-letter-strategy",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "target-group-size",
];
const CLASSIC_KEYS: &[&str] = &["queue-mode", "queue-master-locator"];

pub type Definition = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PolicyKind {
    Regular,
    /// Caps what arguments and regular policies ask for.
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: Number,
    pub definition: Definition,
}

impl Policy {
    fn suits(&self, kind: QueueType) -> bool {
        let (own, foreign) = match kind {
            QueueType::Classic => (ApplyTo::ClassicQueues, QUORUM_KEYS),
            QueueType::Quorum => (ApplyTo::QuorumQueues, CLASSIC_KEYS),
        };
        let mut keys = self.definition.keys().map(String::as_str);

        [ApplyTo::All, ApplyTo::Queues, own].contains(&self.apply_to)
            && !keys.any(|key| foreign.contains(&key) || STREAM_KEYS.contains(&key))
    }
}

/// The definitions that apply to one queue.
#[derive(Clone, Copy, Default)]
pub struct Applied<'a> {
    pub regular: Option<&'a Definition>,
    pub operator: Option<&'a Definition>,
}

impl<'a> Applied<'a> {
    /// The operator's value, then the regular policy's.
    pub fn values(self, key: &'a str) -> impl Iterator<Item = &'a Value> {
        let definitions = self.operator.into_iter().chain(self.regular);
        definitions.filter_map(move |definition| definition.get(key))
    }

    pub fn text(self, key: &'a str) -> Option<&'a str> {
        self.values(key).find_map(Value::as_str)
    }
}

#[derive(Default)]
pub struct Policies(BTreeMap<(VhostId, PolicyKind), BTreeMap<String, Policy>>);

impl Policies {
    pub fn get(&self, vhost: VhostId, kind: PolicyKind, name: &str) -> Option<&Policy> {
        self.0.get(&(vhost, kind))?.get(name)
    }

    /// In order of name.
    pub fn of(&self, vhost: VhostId, kind: PolicyKind) -> impl Iterator<Item = (&String, &Policy)> {
        self.0.get(&(vhost, kind)).into_iter().flatten()
    }

    pub fn for_queue(&self, queue: &QueueRecord) -> Applied<'_> {
        let definition = |kind| Some(&self.of_queue(queue, kind)?.1.definition);

        Applied {
            regular: definition(PolicyKind::Regular),
            operator: definition(PolicyKind::Operator),
        }
    }

    pub fn of_queue(&self, queue: &QueueRecord, kind: PolicyKind) -> Option<(&String, &Policy)> {
        let suits = |policy: &Policy| policy.suits(queue.declared_type());
        self.best(queue.vhost, kind, &queue.name, suits)
    }

    pub fn for_exchange(&self, vhost: VhostId, name: &str) -> Option<(&String, &Policy)> {
        self.best(vhost, PolicyKind::Regular, name, |policy| {
            matches!(policy.apply_to, ApplyTo::All | ApplyTo::Exchanges)
        })
    }

    /// The highest priority wins, and among equals the first name.
    fn best(
        &self,
        vhost: VhostId,
        kind: PolicyKind,
        name: &str,
        suits: impl Fn(&Policy) -> bool,
    ) -> Option<(&String, &Policy)> {
        let mut best: Option<(&String, &Policy)> = None;

        for (policy_name, policy) in self.of(vhost, kind) {
            if best.is_none_or(|(_, best)| policy.priority.as_f64() > best.priority.as_f64())
                && policy.pattern.is_found_in(name.as_bytes())
                && suits(policy)
            {
                best = Some((policy_name, policy));
            }
        }
        best
    }

    pub(super) fn set(&mut self, of: (VhostId, PolicyKind), name: String, policy: Option<Policy>) {
        let policies = self.0.entry(of).or_default();
        super::set(policies, name, policy);
        if policies.is_empty() {
            self.0.remove(&of);
        }
    }
}
