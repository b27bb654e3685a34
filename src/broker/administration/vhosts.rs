//! Creates, changes, lists and deletes vhosts.

use std::collections::BTreeSet;

use super::{AdministrationError, Outcome, Stored, check_name, vhost_id};
use crate::broker::catalog::{
    DEFAULT_VHOST, Key, Permission, VhostRecord, permission_write, standard_exchanges,
};
use crate::broker::{Broker, Login};
use crate::exchange::ExchangeKind;

/// The kind of an exchange that every vhost has.
pub fn standard_exchange_kind(name: &str) -> Option<ExchangeKind> {
    let mut standard = standard_exchanges(DEFAULT_VHOST);
    standard.find_map(|(_, record)| (*record.name == *name).then_some(record.kind))
}

impl Broker {
    pub fn vhosts(&self) -> Vec<VhostRecord> {
        let catalog = self.catalog.read();
        catalog
            .vhosts
            .iter()
            .map(|(_, record)| record.clone())
            .collect()
    }

    pub fn vhost(&self, name: &str) -> Outcome<VhostRecord> {
        let catalog = self.catalog.read();
        let record = catalog.vhosts.get(vhost_id(&catalog, name)?);
        record.cloned().ok_or(AdministrationError::NoVhost)
    }

    /// Whether the user has a permission in the vhost, however little it allows.
    pub fn may_open(&self, login: &Login, vhost: &str) -> bool {
        let catalog = self.catalog.read();
        vhost_id(&catalog, vhost)
            .is_ok_and(|id| catalog.accounts.permission(login.id(), id).is_some())
    }

    /// Whoever creates a vhost may do everything in it.
    pub async fn put_vhost(&self, record: VhostRecord, creator: Option<&Login>) -> Outcome<Stored> {
        check_name(&record.name)?;
        let _guard = self.lock_entry("vhost", &record.name).await;

        let old = vhost_id(&self.catalog.read(), &record.name).ok();
        let id = old.unwrap_or_else(|| self.catalog.read().vhosts.next_id(&record.name));
        let mut writes = vec![Key::Vhost(id).put(&record)];
        if let Some(creator) = creator.filter(|_| old.is_none()) {
            writes.push(permission_write(
                creator.id(),
                id,
                Some(&Permission::full()),
            ));
        }

        self.store(writes).await?;
        tracing::info!(vhost = ?record.name, "a vhost has been set");
        Ok(Stored::over(old))
    }

    /// Deletes all that is in it, messages included, and closes its connections.
    pub async fn delete_vhost(&self, name: &str) -> Outcome {
        let _guard = self.lock_entry("vhost", name).await;
        let (ids, mut writes) = {
            let catalog = self.catalog.read();
            let ids: BTreeSet<_> = catalog.vhosts.named(name).collect();
            let contents = self.removal_of_contents(&catalog, &ids);
            (ids, contents)
        };
        if ids.is_empty() {
            return Err(AdministrationError::NoVhost);
        }

        writes.extend(ids.into_iter().map(|id| Key::Vhost(id).bury()));
        writes.push(Key::VhostDeletion(name.into()).put(&self.new_id()));
        self.store(writes).await?;
        tracing::warn!(vhost = ?name, "a vhost has been deleted, with all that was in it");
        Ok(())
    }
}
