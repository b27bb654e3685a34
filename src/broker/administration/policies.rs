//! Sets, lists and deletes policies and operator policies.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Number;

use super::definition::check_definition;
use super::{AdministrationError, Outcome, Stored, check_name, vhost_id};
use crate::broker::Broker;
use crate::broker::catalog::{ApplyTo, Definition, Key, Policy, PolicyKind};

#[derive(Serialize)]
pub struct PolicyListing {
    vhost: Arc<str>,
    pub name: String,
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: ApplyTo,
    definition: Definition,
    priority: Number,
}

impl Broker {
    pub fn policies(&self, kind: PolicyKind, vhost: &str) -> Outcome<Vec<PolicyListing>> {
        let catalog = self.catalog.read();
        let policies = catalog.policies.of(vhost_id(&catalog, vhost)?, kind);

        let listings = policies.map(|(name, policy)| PolicyListing {
            vhost: vhost.into(),
            name: name.clone(),
            pattern: policy.pattern.text().into(),
            apply_to: policy.apply_to,
            definition: policy.definition.clone(),
            priority: policy.priority.clone(),
        });
        Ok(listings.collect())
    }

    pub async fn put_policy(
        &self,
        kind: PolicyKind,
        vhost: &str,
        name: &str,
        policy: Policy,
    ) -> Outcome<Stored> {
        let id = vhost_id(&self.catalog.read(), vhost)?;
        check_name(name)?;
        check_definition(kind, &policy.definition).map_err(|reason| {
            AdministrationError::Invalid(format!("Validation failed\n\n{reason}\n"))
        })?;

        let stored = Stored::over(self.catalog.read().policies.get(id, kind, name));
        self.store(vec![Key::Policy(id, kind, name.into()).put(&policy)])
            .await?;
        tracing::info!(policy = ?name, ?vhost, ?kind, "a policy has been set");
        Ok(stored)
    }

    pub async fn delete_policy(&self, kind: PolicyKind, vhost: &str, name: &str) -> Outcome {
        let id = vhost_id(&self.catalog.read(), vhost)?;
        if self.catalog.read().policies.get(id, kind, name).is_none() {
            return Err(AdministrationError::NoEntry);
        }

        self.store(vec![Key::Policy(id, kind, name.into()).remove()])
            .await?;
        tracing::info!(policy = ?name, ?vhost, ?kind, "a policy has been deleted");
        Ok(())
    }
}
