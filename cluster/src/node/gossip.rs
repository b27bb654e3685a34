//! Drives the exchange of facts: with every peer when one changes, and otherwise with one peer at
//! a time, in turn.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use super::Node;
use super::message::Message;
use crate::facts::{FACT_SIZE_MAX, Facts, Gossip};
use crate::map::Digest;
use crate::{Event, Link, NodeId};

/// Rounds only relay facts round a broken link and reveal gaps in the map, so they can be slow.
const ROUND_PERIOD: Duration = Duration::from_secs(1);

/// The cluster's own fact: a digest of the node's version vector.
pub(super) const DIGEST_KEY: &str = "warren-cluster/digest";

pub(super) enum Input {
    /// One of this node's facts has changed.
    Changed,
    Exchange(Link),
    Received(Link, Bytes),
}

impl Node {
    pub fn set_fact(&self, key: &str, value: &str) {
        if key.len() + value.len() > FACT_SIZE_MAX {
            tracing::error!(key, "a node fact is too large to spread");
        } else if self.put_fact(key, value) {
            self.gossip(Input::Changed);
        }
    }

    pub fn lag(&self) -> u64 {
        let view = self.view.read();
        let digest = |node| Digest::from_fact(view.fact(node, DIGEST_KEY)?);

        let peers = view.up.iter().filter_map(|node| digest(*node));
        let lags = peers.filter_map(|other| Some(digest(self.id)?.shortfall(other)));
        lags.max().unwrap_or(0)
    }

    /// Sets a fact for the next round to spread, and returns whether it has changed.
    pub(super) fn put_fact(&self, key: &str, value: &str) -> bool {
        let mut view = self.view.write();
        let facts = view.facts.entry(self.id).or_default();
        facts.insert(key.into(), value.into()).as_deref() != Some(value)
    }

    pub(super) fn gossip(&self, input: Input) {
        if let Some(port) = self.port.get() {
            let _ = port.gossip.send(input);
        }
    }

    pub(super) async fn spread_facts(self: Arc<Self>, mut inputs: mpsc::UnboundedReceiver<Input>) {
        let mut gossip = match Gossip::start(self.id, self.boot).await {
            Ok(gossip) => gossip,
            Err(error) => return tracing::error!(%error, "cannot spread node facts"),
        };

        let mut rounds = interval(ROUND_PERIOD);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut turn = 0;

        loop {
            let input = tokio::select! {
                biased;
                _ = rounds.tick() => {
                    turn += 1;
                    let links = &self.view.read().links;
                    let partner = links.values().nth(turn % links.len().max(1));
                    partner.cloned().map(Input::Exchange)
                }
                input = inputs.recv() => input,
            };

            if let Some(input) = input
                && let Err(error) = self.handle_gossip(&mut gossip, input).await
                && self.may_complain("gossip")
            {
                tracing::warn!(%error, "cannot exchange node facts");
            }
        }
    }

    async fn handle_gossip(&self, gossip: &mut Gossip, input: Input) -> anyhow::Result<()> {
        let own = self.view.read().facts.get(&self.id).cloned();
        for (key, value) in own.unwrap_or_default() {
            gossip.set(&key, &value).await;
        }

        let (partners, message) = match input {
            Input::Changed => {
                let links = self.view.read().links.values().cloned().collect();
                (links, gossip.open_exchange().await?)
            }
            Input::Exchange(link) => (vec![link], gossip.open_exchange().await?),
            Input::Received(link, message) => (vec![link], gossip.receive(&message).await?),
        };

        if let Some(message) = message.map(Message::Gossip) {
            partners.iter().for_each(|link| message.send(link));
        }

        for (node, facts) in gossip.take_changes().await {
            if node != self.id && self.replace_facts(node, facts) {
                self.tell(&self.state.lock(), Event::FactsChanged(node));
            }
        }
        Ok(())
    }

    /// Returns whether a fact of the application's has changed.
    fn replace_facts(&self, node: NodeId, facts: Facts) -> bool {
        let mut view = self.view.write();
        let known = view.facts.entry(node).or_default();

        let is_public = |(key, _): &(&String, &String)| *key != DIGEST_KEY;
        let changed = (known.iter().filter(is_public)).ne(facts.iter().filter(is_public));
        *known = facts;
        changed
    }
}
