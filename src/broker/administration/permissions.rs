//! Grants, lists and revokes permissions and topic permissions.

use std::sync::Arc;

use serde::Serialize;

use super::{AdministrationError, Outcome, Stored, check_name, user_id, vhost_id};
use crate::broker::Broker;
use crate::broker::catalog::{
    Catalog, Key, Pattern, Permission, Template, TopicPermission, UserId, VhostId, permission_write,
};

#[derive(Serialize)]
pub struct PermissionListing {
    user: String,
    vhost: Arc<str>,
    #[serde(flatten)]
    permission: Permission,
}

#[derive(Serialize)]
pub struct TopicPermissionListing {
    user: String,
    vhost: Arc<str>,
    pub exchange: String,
    write: String,
    read: String,
}

impl Broker {
    /// Those of one vhost and one user, or of all.
    pub fn permissions(
        &self,
        vhost: Option<&str>,
        user: Option<&str>,
    ) -> Outcome<Vec<PermissionListing>> {
        let catalog = self.catalog.read();
        let name_of = vhost_filter(&catalog, vhost)?;

        let mut listings = Vec::new();
        for (user, id) in chosen_users(&catalog, user)? {
            let permissions = catalog.accounts.permissions_of(id);
            listings.extend(permissions.filter_map(|(vhost, permission)| {
                Some(PermissionListing {
                    vhost: name_of(vhost)?,
                    user: user.into(),
                    permission: permission.clone(),
                })
            }));
        }
        listings.sort_by(|a, b| (&a.user, &a.vhost).cmp(&(&b.user, &b.vhost)));
        Ok(listings)
    }

    /// `None` takes the vhost from the user, and closes its connections there.
    pub async fn set_permission(
        &self,
        vhost: &str,
        user: &str,
        permission: Option<Permission>,
    ) -> Outcome<Stored> {
        let (user_id, vhost_id) = self.pair(vhost, user)?;
        let stored = Stored::over(self.catalog.read().accounts.permission(user_id, vhost_id));
        if permission.is_none() && stored == Stored::Created {
            return Err(AdministrationError::NoEntry);
        }

        let write = permission_write(user_id, vhost_id, permission.as_ref());
        self.store(vec![write]).await?;
        tracing::info!(?user, ?vhost, ?permission, "a permission has been set");
        Ok(stored)
    }

    /// Those of one vhost and one user, or of all.
    pub fn topic_permissions(
        &self,
        vhost: Option<&str>,
        user: Option<&str>,
    ) -> Outcome<Vec<TopicPermissionListing>> {
        let catalog = self.catalog.read();
        let name_of = vhost_filter(&catalog, vhost)?;

        let mut listings = Vec::new();
        for (user, id) in chosen_users(&catalog, user)? {
            let permissions = catalog.accounts.topic_permissions_of(id);
            listings.extend(permissions.filter_map(|(vhost, exchange, permission)| {
                Some(TopicPermissionListing {
                    vhost: name_of(vhost)?,
                    user: user.into(),
                    exchange: exchange.clone(),
                    write: permission.write.text.clone(),
                    read: permission.read.text.clone(),
                })
            }));
        }
        listings.sort_by(|a, b| (&a.user, &a.vhost).cmp(&(&b.user, &b.vhost)));
        Ok(listings)
    }

    /// It counts as created if the user had no topic permission at all in the vhost.
    pub async fn put_topic_permission(
        &self,
        vhost: &str,
        user: &str,
        exchange: &str,
        [write, read]: [&str; 2],
    ) -> Outcome<Stored> {
        let (user_id, vhost_id) = self.pair(vhost, user)?;
        check_name(exchange)?;
        let permission = TopicPermission {
            write: expand(write, vhost, user)?,
            read: expand(read, vhost, user)?,
        };

        let stored = Stored::over(self.topic_permissions(Some(vhost), Some(user))?.first());
        let key = Key::TopicPermission(user_id, vhost_id, exchange.into());
        self.store(vec![key.put(&permission)]).await?;
        tracing::info!(?user, ?vhost, ?exchange, "a topic permission has been set");
        Ok(stored)
    }

    /// The one for an exchange, or all.
    pub async fn delete_topic_permissions(
        &self,
        vhost: &str,
        user: &str,
        exchange: Option<&str>,
    ) -> Outcome {
        let (user_id, vhost_id) = self.pair(vhost, user)?;
        let existing = self.topic_permissions(Some(vhost), Some(user))?;
        if existing.is_empty() {
            return Err(AdministrationError::NoEntry);
        }

        let writes = (existing.into_iter())
            .filter(|listing| exchange.is_none_or(|name| name == listing.exchange))
            .map(|listing| Key::TopicPermission(user_id, vhost_id, listing.exchange).remove());
        self.store(writes.collect()).await
    }

    fn pair(&self, vhost: &str, user: &str) -> Outcome<(UserId, VhostId)> {
        let catalog = self.catalog.read();
        Ok((user_id(&catalog, user)?, vhost_id(&catalog, vhost)?))
    }
}

pub fn check_topic_pattern(text: &str, vhost: &str, user: &str) -> Outcome {
    expand(text, vhost, user).map(drop)
}

/// Escaping leaves no braces in a name, so a name can't pose as a variable.
fn expand(text: &str, vhost: &str, user: &str) -> Outcome<Template> {
    let expanded = text
        .replace("{username}", &Pattern::escape(user))
        .replace("{vhost}", &Pattern::escape(vhost));
    let invalid = |why| AdministrationError::Invalid(format!("invalid_regexp {text:?}: {why}"));

    Ok(Template {
        text: text.into(),
        expanded: Pattern::new(&expanded).map_err(invalid)?,
    })
}

fn chosen_users<'a>(
    catalog: &'a Catalog,
    user: Option<&'a str>,
) -> Outcome<Vec<(&'a str, UserId)>> {
    match user {
        Some(name) => Ok(vec![(name, user_id(catalog, name)?)]),
        None => {
            let users = catalog.accounts.users();
            Ok(users.map(|(name, user)| (&**name, user.id)).collect())
        }
    }
}

/// Gives the name of a vhost, if it is the chosen one or none was chosen.
fn vhost_filter(
    catalog: &Catalog,
    vhost: Option<&str>,
) -> Outcome<impl Fn(VhostId) -> Option<Arc<str>>> {
    let chosen = vhost.map(|name| vhost_id(catalog, name)).transpose()?;
    Ok(move |id| {
        catalog
            .vhost_name(id)
            .filter(|_| chosen.is_none_or(|chosen| chosen == id))
    })
}
