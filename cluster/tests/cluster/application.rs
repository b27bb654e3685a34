//! An application that records what it is told, and a store in memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;
use warren_cluster::{Application, Change, EntryState, Event, Frame, Link, Store, Stored, Write};

const SYNC_TIME: Duration = Duration::from_millis(3);

pub fn put(key: &str, value: &str) -> Write {
    let (key, value) = (bytes(key), bytes(value));
    Write::Put { key, value }
}

pub fn put_transient(key: &str, value: &str) -> Write {
    let (key, value) = (bytes(key), bytes(value));
    Write::PutTransient { key, value }
}

pub fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

#[derive(Default)]
pub struct Recorder {
    pub map: Arc<Mutex<BTreeMap<Bytes, EntryState>>>,
    pub events: Mutex<Vec<Event>>,
    pub frames: Mutex<Vec<Frame>>,
    pub apply_delay: Mutex<Option<Duration>>,
}

impl Recorder {
    pub fn value(&self, key: &str) -> Option<String> {
        match self.map.lock().get(key.as_bytes())? {
            EntryState::Present(value) => String::from_utf8(value.to_vec()).ok(),
            _ => None,
        }
    }

    pub fn count(&self, wanted: impl Fn(&Event) -> bool) -> usize {
        self.events.lock().iter().filter(|e| wanted(e)).count()
    }
}

impl Application for Recorder {
    fn apply(&self, changes: &[Change]) -> Option<BoxFuture<'static, ()>> {
        let (map, changes) = (self.map.clone(), changes.to_vec());
        let record = move || {
            for Change { key, state } in changes {
                match state {
                    EntryState::Removed => map.lock().remove(&key),
                    state => map.lock().insert(key, state),
                };
            }
        };

        let Some(delay) = *self.apply_delay.lock() else {
            record();
            return None;
        };
        Some(sleep(delay).map(|()| record()).boxed())
    }

    fn frame(&self, link: &Link, frame: Frame) {
        let is_its_start = |e: &Event| matches!(e, Event::LinkUp(up) if up.id() == link.id());
        assert_eq!(self.count(is_its_start), 1, "a frame came before LinkUp");
        self.frames.lock().push(frame);
    }

    /// Echoes the request after as many milliseconds as it spells.
    fn request(&self, _link: &Link, request: Bytes) -> BoxFuture<'static, Bytes> {
        let delay_ms = str::from_utf8(&request).unwrap().parse().unwrap();
        let delay = sleep(Duration::from_millis(delay_ms));
        delay.map(|()| request).boxed()
    }

    /// Checks the promised order of events, in every test.
    fn event(&self, event: Event) {
        let mut events = self.events.lock();
        if let Some((peer, _, _)) = transition(&event) {
            let earlier = events.iter().filter_map(transition);
            let last = earlier.rev().find(|(node, _, _)| *node == peer);
            let from = transition(&event).map(|(_, from, _)| from);
            assert_eq!(Some(last.map_or("down", |last| last.2)), from, "{event:?}");
        }

        events.push(event);
    }
}

/// The peer, the state that it must have been in, and its new state.
fn transition(event: &Event) -> Option<(u64, &'static str, &'static str)> {
    match event {
        Event::NodeUp(node, _) => Some((node.0, "down", "up")),
        Event::LinkUp(link) => Some((link.peer().0, "up", "linked")),
        Event::LinkDown(link) => Some((link.peer().0, "linked", "up")),
        Event::NodeDown(node) => Some((node.0, "up", "down")),
        Event::NodeForgotten(_) | Event::RosterChanged | Event::FactsChanged(_) => None,
    }
}

/// Keeps, through a crash, only the records whose sync someone has seen.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<(Stored, usize)>>);

impl MemoryStore {
    pub fn stored(&self) -> Stored {
        self.0.lock().0.clone()
    }

    pub fn after_crash(&self) -> MemoryStore {
        let (mut stored, synced) = self.0.lock().clone();
        stored.records.truncate(synced);
        MemoryStore(Arc::new(Mutex::new((stored, synced))))
    }

    /// Leaves the records in place, as a journal does until its files retire.
    pub fn set_snapshot(&self, snapshot: Bytes) {
        self.0.lock().0.snapshot = Some(snapshot);
    }
}

impl Store for MemoryStore {
    fn append(&self, record: Bytes) -> BoxFuture<'static, io::Result<()>> {
        let store = self.0.clone();
        let count = {
            let records = &mut store.lock().0.records;
            records.push(record);
            records.len()
        };

        Box::pin(async move {
            sleep(SYNC_TIME).await;
            let synced = &mut store.lock().1;
            *synced = count.max(*synced);
            Ok(())
        })
    }
}
