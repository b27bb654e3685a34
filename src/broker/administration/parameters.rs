//! Global parameters: JSON values under names, which the cluster keeps for its operators.

use serde_json::Value;

use super::{AdministrationError, Outcome, Stored, check_name};
use crate::broker::Broker;
use crate::broker::catalog::Key;

pub const CLUSTER_NAME: &str = "cluster_name";

/// Every node holds every parameter in memory.
const VALUE_SIZE_MAX: usize = 64 << 10;

impl Broker {
    /// In order of name.
    pub fn parameters(&self) -> Vec<(String, Value)> {
        let names: Vec<_> = self.catalog.read().parameters.keys().cloned().collect();
        let with_value = |name: String| self.parameter(&name).map(|value| (name, value));
        names.into_iter().filter_map(with_value).collect()
    }

    pub fn parameter(&self, name: &str) -> Option<Value> {
        serde_json::from_str(self.catalog.read().parameters.get(name)?).ok()
    }

    /// The name that an operator has given the cluster.
    pub fn given_cluster_name(&self) -> Option<String> {
        Some(self.parameter(CLUSTER_NAME)?.as_str()?.into())
    }

    /// Until it is given one, the cluster has the name of its first node.
    pub fn cluster_name(&self) -> String {
        self.given_cluster_name().unwrap_or_else(|| {
            let first = self
                .cluster
                .members()
                .into_iter()
                .min_by_key(|it| it.number);
            first.map(|member| member.name).unwrap_or_default()
        })
    }

    pub fn check_parameter(name: &str, value: &Value) -> Outcome {
        check_name(name)?;
        let invalid = |reason: &str| Err(AdministrationError::Invalid(reason.into()));

        match value.as_str() {
            Some(text) if name == CLUSTER_NAME => check_name(text),
            None if name == CLUSTER_NAME => invalid("the cluster's name must be a string"),
            _ if value.to_string().len() > VALUE_SIZE_MAX => {
                invalid("a parameter's value may have 64 KiB")
            }
            _ => Ok(()),
        }
    }

    pub async fn put_parameter(&self, name: &str, value: &Value) -> Outcome<Stored> {
        Self::check_parameter(name, value)?;

        let stored = Stored::over(self.parameter(name));
        self.store(vec![Key::Parameter(name.into()).put(&value.to_string())])
            .await?;
        Ok(stored)
    }

    pub async fn delete_parameter(&self, name: &str) -> Outcome {
        self.parameter(name).ok_or(AdministrationError::NoEntry)?;
        self.store(vec![Key::Parameter(name.into()).remove()]).await
    }
}
