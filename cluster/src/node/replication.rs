//! Carries changes of the map to the store, the peers and the application.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::acknowledgements::APPLY_TIMEOUT;
use super::message::{Message, Update};
use super::{Node, State};
use crate::ledger::Record;
use crate::map::{self, Delta, Edits, Space, Time, TransientEdit, Vector};
use crate::{Application, Change, EntryState, Event, Lane, Link, NodeId, StartError};

/// The application's work on some changes. It goes on if this is dropped.
pub(super) struct Applying(Option<oneshot::Receiver<()>>);

impl Applying {
    pub async fn wait(self) {
        if let Some(done) = self.0 {
            let _ = done.await;
        }
    }
}

/// Changes that are in the map and on their way to the disk and the application.
pub(super) struct Committed {
    storing: Option<BoxFuture<'static, io::Result<()>>>,
    pub applying: Applying,
}

impl Committed {
    pub async fn wait(self) -> io::Result<()> {
        self.applying.wait().await;

        match self.storing {
            Some(storing) => storing.await,
            None => Ok(()),
        }
    }
}

impl Node {
    /// Installs the application and gives it all that is in the map.
    pub(super) fn replay(&self, application: Arc<dyn Application>) -> Result<Applying, StartError> {
        let state = self.state.lock();
        let installed = self.application.set(application);
        installed.map_err(|_| StartError::AlreadyStarted)?;

        let durable = state.ledger.durable.iter(Space::Application);
        let durable = durable.filter(|(_, entry)| **entry != EntryState::Removed);
        let transient = state.transients.owned_by(self.id).map(|(key, _)| key);
        let keys = durable.map(|(key, _)| key).chain(transient);
        let applying = self.apply(&state, keys.cloned().collect());

        for node in &state.roster.forgotten {
            self.tell(&state, Event::NodeForgotten(*node));
        }
        Ok(applying)
    }

    pub async fn write(&self, edits: Edits) -> io::Result<()> {
        let (committed, acknowledged) = self.begin_write(edits);

        if let Some(acknowledged) = acknowledged
            && timeout(APPLY_TIMEOUT, acknowledged).await.is_err()
        {
            self.acknowledgements.lock().expire(Instant::now());
        }

        committed.wait().await
    }

    /// Also returns a channel that closes when the peers have applied the write, if any must.
    fn begin_write(&self, edits: Edits) -> (Committed, Option<oneshot::Receiver<()>>) {
        let mut state = self.state.lock();

        let durable = (!edits.durable.is_empty()).then(|| {
            let time = Time::Wall(self.wall_time_us());
            state.ledger.durable.author(self.run, time, edits.durable)
        });

        let mut acknowledgements = self.acknowledgements.lock();
        let update = Update {
            count: acknowledgements.count_write(),
            durable,
            transient: edits.transient,
        };
        let acknowledged = (!acknowledgements.is_settled()).then(|| {
            let (held, acknowledged) = oneshot::channel();
            acknowledgements.hold(held);
            acknowledged
        });
        drop(acknowledgements);

        let mut packet = None;
        for link in state.links() {
            let packet = packet.get_or_insert_with(|| Message::Push(update.clone()).to_packet());
            link.enqueue(Lane::Control, packet.clone());
        }

        let committed = self.merge(&mut state, self.id, update.durable, update.transient);
        (committed, acknowledged)
    }

    /// The first message for a new link whose peer has seen `theirs`.
    pub(super) fn catch_up(&self, state: &State, link: &Link, theirs: &Vector) -> Message {
        let own = state.transients.owned_by(self.id);
        let update = Update {
            count: self.acknowledgements.lock().handle_link(link),
            durable: Some(state.ledger.durable.delta_since(theirs)),
            transient: own.map(|(k, v)| (k.clone(), Some(v.clone()))).collect(),
        };

        let others = state.connections();
        let linked = others.map(|other| (other.link.peer(), other.advertised.clone()));
        let linked = linked.collect();
        Message::CatchUp { update, linked }
    }

    /// Takes in durable entries from anywhere, and edits to the transient entries of `owner`.
    pub(super) fn merge(
        &self,
        state: &mut State,
        owner: NodeId,
        delta: Option<Delta>,
        transient: Vec<TransientEdit>,
    ) -> Committed {
        let mut keys = Vec::new();

        let news = delta.filter(|delta| state.ledger.durable.is_news(delta));
        let storing = news.map(|delta| {
            let record = Record {
                delta: Some(delta),
                ..Record::default()
            };
            self.append(state, record, &mut keys)
        });
        state.transients.edit(owner, transient, &mut keys);

        let applying = self.apply(state, keys);
        Committed { storing, applying }
    }

    pub(super) fn commit(&self, state: &mut State, record: Record) -> Committed {
        let mut keys = Vec::new();
        let storing = Some(self.append(state, record, &mut keys));

        let applying = self.apply(state, keys);
        Committed { storing, applying }
    }

    /// Applies a record and starts to store it. Adds the keys that it changes to `keys`.
    fn append(
        &self,
        state: &mut State,
        record: Record,
        keys: &mut Vec<Bytes>,
    ) -> BoxFuture<'static, io::Result<()>> {
        let (bytes, touched) = state.ledger.commit(record);
        let storing = self.store.append(bytes);

        keys.extend(touched.keys);
        if touched.roster {
            self.reread_roster(state);
        }
        storing
    }

    fn apply(&self, state: &State, keys: Vec<Bytes>) -> Applying {
        let Some(application) = self.application.get().filter(|_| !keys.is_empty()) else {
            return Applying(None);
        };

        let resolve = |key| map::resolve(&state.ledger.durable, &state.transients, key);
        let changes: Vec<Change> = keys.into_iter().map(resolve).collect();

        Applying(application.apply(&changes).map(|work| {
            let (held, done) = oneshot::channel();
            self.spawn_here(work.map(|()| drop(held)));
            done
        }))
    }
}
