//! What the broker does when its cluster has news: catalog changes, peers' traffic, and alarms.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use warren_cluster::{Application, Change, Event, Frame, Link};

use super::Broker;
use crate::exchange::{BindingChange, ExchangeKind};

impl Application for Broker {
    fn apply(&self, changes: &[Change]) -> Option<BoxFuture<'static, ()>> {
        let mut catalog = self.catalog.write();
        let effects = catalog.apply(changes, &self.host);

        // Under the lock, so that whoever finds a record also finds its queue.
        let here = self.cluster.node_id();
        for entry in effects.queues_added.values() {
            if entry.is_mirrored() {
                self.upkeep.note_placement();
            }
            if entry.awaits_conversion_on(here) {
                self.upkeep.note_unconverted(entry.id);
            }
            if entry.record.nodes().contains(&here) || self.homes.get(entry.id).is_some() {
                self.homes.start(self, entry);
            }
            for loser in catalog
                .queues_named(entry.record.vhost, &entry.record.name)
                .iter()
                .skip(1)
            {
                if loser.record.nodes().first() == Some(&here) && loser.record.owner.is_none() {
                    self.merge_in_background(loser.id);
                }
            }
        }
        for &id in &effects.queues_removed {
            self.homes.erase(self, id);
        }

        if effects.changes_routes {
            self.generation.fetch_add(1, Ordering::Release);
        }
        if effects.changes_access {
            self.review_admissions(&catalog);
            self.forwarding.recheck_all();
        }
        self.sweep_in_background(&catalog, &effects.buried, &effects.buried_vhosts);

        let mut published = Vec::new();
        for (id, changes) in effects.bindings {
            if let Some(entry) = catalog.exchange(id).filter(|_| !changes.is_empty()) {
                // A binding to something that is gone routes nothing, so nobody need wait for it
                // to go, unless it keeps its share of keys from the others.
                let matters = entry.record.kind == ExchangeKind::ConsistentHash
                    || changes.iter().any(|change| match change {
                        BindingChange::Add(_) => true,
                        BindingChange::Remove(binding) => catalog.contains(binding.destination),
                    });
                let changed = entry.exchange.change(changes);
                published.extend(matters.then_some(changed));
            }
        }
        (!published.is_empty()).then(|| join_all(published).map(drop).boxed())
    }

    fn frame(&self, link: &Link, frame: Frame) {
        if let Err(error) = self.take_frame(link, frame) {
            tracing::warn!(peer = %link.peer(), %error, "resetting a link after an unreadable frame");
            link.reset();
        }
    }

    fn request(&self, _: &Link, request: Bytes) -> BoxFuture<'static, Bytes> {
        self.clone().serve_peer(request).boxed()
    }

    fn event(&self, event: Event) {
        self.upkeep.note_cluster_event();
        if let Event::LinkUp(_) | Event::LinkDown(_) = event {
            self.homes
                .replicas()
                .iter()
                .for_each(|(_, replica)| replica.links_have_changed());
        }

        match event {
            Event::LinkUp(link) => self.read_alarms(link.peer()),
            Event::LinkDown(link) => {
                self.forwarding.note_link(&link);
                self.interrupt_visitors(&link);
            }
            Event::NodeUp(node, _) => self.read_alarms(node),
            Event::NodeDown(node) | Event::NodeForgotten(node) => {
                self.clear_alarms(node);
                if !self.forwarding.may_be_paused(node) {
                    self.homes.for_each(|queue| queue.node_is_down(node));
                }
            }
            Event::RosterChanged => return,
            Event::FactsChanged(node) => return self.read_alarms(node),
        }
        self.forwarding.recheck_all();
    }
}
