//! Creates, changes, lists and deletes users.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use super::{AdministrationError, Outcome, Stored, check_name, user_id};
use crate::broker::Broker;
use crate::broker::catalog::{Catalog, Hashing, Holder, Key, ScramVerifiers, Secret, User, UserId};

pub enum Credential {
    /// The user can log in by certificate only.
    None,
    Password(String),
    Hash(Hashing, Vec<u8>),
}

#[derive(Serialize)]
pub struct UserListing {
    pub name: String,
    password_hash: String,
    hashing_algorithm: &'static str,
    tags: Vec<String>,
    limits: BTreeMap<&'static str, i64>,
    #[serde(skip)]
    pub has_permissions: bool,
}

impl UserListing {
    fn new(catalog: &Catalog, name: &str, user: &User) -> Self {
        Self {
            name: name.into(),
            password_hash: STANDARD.encode(&user.password_hash.0),
            hashing_algorithm: user.hashing.name(),
            tags: user.tags.clone(),
            limits: catalog.accounts.limits_of(Holder::User(user.id)),
            has_permissions: catalog.accounts.permissions_of(user.id).next().is_some(),
        }
    }
}

impl Broker {
    pub fn users(&self) -> Vec<UserListing> {
        let catalog = self.catalog.read();
        let users = catalog.accounts.users();
        users
            .map(|(name, user)| UserListing::new(&catalog, name, user))
            .collect()
    }

    pub fn user(&self, name: &str) -> Outcome<UserListing> {
        let catalog = self.catalog.read();
        let user = catalog
            .accounts
            .user(name)
            .ok_or(AdministrationError::NoUser)?;
        Ok(UserListing::new(&catalog, name, user))
    }

    /// An existing user keeps its permissions, its limits and its connections.
    pub async fn put_user(
        &self,
        name: &str,
        credential: Credential,
        tags: Vec<String>,
    ) -> Outcome<Stored> {
        check_name(name)?;
        let _guard = self.lock_entry("user", name).await;
        let old = self.catalog.read().accounts.user(name).cloned();

        let (random, usual) = (&*self.host.random, Hashing::default());
        let (hashing, password_hash, scram) = match credential {
            Credential::Password(password) if !password.is_empty() => {
                let scram = ScramVerifiers::new(password.as_bytes(), random);
                (usual, usual.hash(password.as_bytes(), random), Some(scram))
            }
            Credential::None | Credential::Password(_) => (usual, Secret::default(), None),
            Credential::Hash(hashing, hash) => {
                let same = old.as_ref().filter(|old| old.password_hash.0 == hash);
                (
                    hashing,
                    Secret(hash),
                    same.and_then(|old| old.scram.clone()),
                )
            }
        };

        let user = User {
            password_hash,
            tags,
            id: old
                .as_ref()
                .map_or_else(|| UserId(self.new_id()), |old| old.id),
            hashing,
            scram,
        };
        self.store(vec![Key::User(name.into()).put(&user)]).await?;
        tracing::info!(user = ?name, tags = ?user.tags, "a user has been set");
        Ok(Stored::over(old))
    }

    pub async fn delete_user(&self, name: &str) -> Outcome {
        let _guard = self.lock_entry("user", name).await;
        let mut writes = {
            let catalog = self.catalog.read();
            catalog
                .accounts
                .removal_of(Holder::User(user_id(&catalog, name)?))
        };

        writes.push(Key::User(name.into()).remove());
        self.store(writes).await?;
        tracing::info!(user = ?name, "a user has been deleted");
        Ok(())
    }
}
