//! Lets clients into vhosts, counts them against limits, and tells them when they must leave.
//!
//! A limit holds for the whole cluster. While there is one, each node spreads its own count as a
//! fact, so clients that arrive at several nodes in the same moment may overshoot it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::Login;
use crate::broker::catalog::{Catalog, Holder, Limit, UserId, VhostId};
use crate::broker::{Broker, Client, Error};

type Counter = (Holder, Limit);

/// Locked after the catalog.
#[derive(Default)]
pub struct Admissions {
    counts: BTreeMap<Counter, Count>,
    /// One for each user in each vhost that it has opened here, and still may.
    tenancies: BTreeMap<(UserId, VhostId), Tenancy>,
}

#[derive(Default)]
struct Count {
    used: u64,
    /// Peers have been told of it, and so must hear of every change.
    is_spread: bool,
}

struct Tenancy {
    user: Arc<str>,
    vhost: Arc<str>,
    revocation: watch::Sender<Option<String>>,
}

/// Whose client it is.
pub struct Identity {
    pub(super) name: Arc<str>,
    pub(super) id: UserId,
    /// `None` if it is no connection.
    admission: Option<(watch::Receiver<Option<String>>, [Usage; 2])>,
}

/// One of what a limit counts, until it is dropped.
pub struct Usage {
    broker: Broker,
    counter: Counter,
}

impl Drop for Usage {
    fn drop(&mut self) {
        let counts = &mut self.broker.access.admissions.lock().counts;

        if let Some(count) = counts.get_mut(&self.counter) {
            count.used = count.used.saturating_sub(1);
            self.broker.spread(self.counter, count);
            if count.used == 0 {
                counts.remove(&self.counter);
            }
        }
    }
}

impl Broker {
    /// Opens a vhost for a client that has logged in.
    pub fn connect(&self, login: &Login, vhost: &str) -> Result<Client, Error> {
        // Held to the end, so that no revocation falls between the check and the tenancy.
        let catalog = self.catalog.read();
        let (id, vhost) = find_permitted(&catalog, login, vhost)?;
        let (user, user_id) = (login.user.clone(), login.id());

        let of_vhost = self.take(&catalog, (Holder::Vhost(id), Limit::Connections));
        let of_vhost = of_vhost.map_err(|limit| Error::VhostConnectionLimit {
            vhost: vhost.clone(),
            user: user.clone(),
            limit,
        })?;
        let of_user = self.take(&catalog, (Holder::User(user_id), Limit::Connections));
        let of_user = of_user.map_err(|limit| Error::UserConnectionLimit(user.clone(), limit))?;

        let mut admissions = self.access.admissions.lock();
        let tenancy = admissions.tenancies.entry((user_id, id));
        let tenancy = tenancy.or_insert_with(|| Tenancy {
            user: user.clone(),
            vhost: vhost.clone(),
            revocation: watch::Sender::new(None),
        });
        let identity = Identity {
            name: user,
            id: user_id,
            admission: Some((tenancy.revocation.subscribe(), [of_vhost, of_user])),
        };
        drop(admissions);

        Ok(Client::new(self, id, vhost, Some(identity)))
    }

    /// A client with a user's rights, for the time of one request. It counts against no limit.
    pub fn act_as(&self, login: &Login, vhost: &str) -> Result<Client, Error> {
        let (id, vhost) = find_permitted(&self.catalog.read(), login, vhost)?;
        let identity = Identity {
            name: login.user.clone(),
            id: login.id(),
            admission: None,
        };
        Ok(Client::new(self, id, vhost, Some(identity)))
    }

    /// Ends the tenancies that a change of the catalog has revoked, and serves new limits.
    pub(in crate::broker) fn review_admissions(&self, catalog: &Catalog) {
        let mut admissions = self.access.admissions.lock();

        admissions.tenancies.retain(|pair, tenancy| {
            let reason = revocation(catalog, *pair, &tenancy.user, &tenancy.vhost);
            let reason = reason.map(|reason| tenancy.revocation.send_replace(Some(reason)));
            reason.is_none()
        });

        for (&(holder, limit), count) in &mut admissions.counts {
            if !count.is_spread && catalog.accounts.limit(holder, limit).is_some() {
                count.is_spread = true;
                self.spread((holder, limit), count);
            }
        }
    }

    /// The error is the limit that has been reached.
    fn take(&self, catalog: &Catalog, counter: Counter) -> Result<Usage, u64> {
        let mut admissions = self.access.admissions.lock();
        let limit = catalog.accounts.limit(counter.0, counter.1);

        if let Some(limit) = limit {
            let here = admissions
                .counts
                .get(&counter)
                .map_or(0, |count| count.used);
            if here.saturating_add(self.used_elsewhere(counter)) >= limit {
                return Err(limit);
            }
        }

        let count = admissions.counts.entry(counter).or_default();
        count.used += 1;
        count.is_spread |= limit.is_some();
        self.spread(counter, count);
        Ok(Usage {
            broker: self.clone(),
            counter,
        })
    }

    fn used_elsewhere(&self, counter: Counter) -> u64 {
        let (key, here) = (fact_key(counter), self.cluster.node_id());

        let peers = self.cluster.members().into_iter();
        peers
            .filter(|member| member.up && member.id != here)
            .filter_map(|member| self.cluster.fact(member.id, &key)?.parse().ok())
            .fold(0, u64::saturating_add)
    }

    fn spread(&self, counter: Counter, count: &Count) {
        if count.is_spread {
            self.cluster
                .set_fact(&fact_key(counter), &count.used.to_string());
        }
    }
}

impl Client {
    /// Counts a channel against its user's limit, for as long as the result is kept.
    pub fn check_channel_limit(&self) -> Result<Option<Usage>, Error> {
        let usage = self.identity.as_ref().map(|identity| {
            let counter = (Holder::User(identity.id), Limit::Channels);
            let usage = self.broker.take(&self.broker.catalog.read(), counter);
            usage.map_err(|limit| Error::ChannelLimit(identity.name.clone(), limit))
        });
        usage.transpose()
    }

    pub fn user(&self) -> Option<Arc<str>> {
        Some(self.identity.as_ref()?.name.clone())
    }

    /// Resolves, with the reason, once the connection must close: its user or vhost is gone, the
    /// user has lost the vhost, or an operator says so.
    pub fn revoked(&self) -> impl Future<Output = String> + Send + use<> {
        let admission = self.identity.as_ref().and_then(|it| it.admission.as_ref());
        let watched = admission
            .map(|it| it.0.clone())
            .zip(self.card.get().cloned());

        async move {
            let Some((mut revocation, card)) = watched else {
                return std::future::pending().await;
            };
            let revoked = async { revocation.wait_for(Option::is_some).await.ok()?.clone() };

            tokio::select! {
                biased;
                Some(reason) = revoked => reason,
                reason = card.dismissal() => reason,
            }
        }
    }
}

fn find_permitted(
    catalog: &Catalog,
    login: &Login,
    vhost: &str,
) -> Result<(VhostId, Arc<str>), Error> {
    let found = catalog.vhost(vhost);
    let (id, vhost) = found.ok_or_else(|| Error::NoVhost(vhost.into()))?;
    let user = login.user.clone();

    match revocation(catalog, (login.id(), id), &user, &vhost) {
        Some(_) => Err(Error::VhostRefused { vhost, user }),
        None => Ok((id, vhost)),
    }
}

/// Why a user may not be in a vhost, if it may not.
fn revocation(
    catalog: &Catalog,
    (user_id, vhost_id): (UserId, VhostId),
    user: &str,
    vhost: &str,
) -> Option<String> {
    if catalog
        .accounts
        .user(user)
        .is_none_or(|it| it.id != user_id)
    {
        Some(format!("user '{user}' is deleted"))
    } else if catalog.vhosts.get(vhost_id).is_none() {
        Some(format!("vhost '{vhost}' is deleted"))
    } else if catalog.accounts.permission(user_id, vhost_id).is_none() {
        Some(format!(
            "access to vhost '{vhost}' was revoked for user '{user}'"
        ))
    } else {
        None
    }
}

fn fact_key((holder, limit): Counter) -> String {
    match holder {
        Holder::Vhost(id) => format!("{}/vhost/{:x}", limit.name(), id.0),
        Holder::User(id) => format!("{}/user/{:x}", limit.name(), id.0),
    }
}
