//! Locks on names. Rendezvous hashing over the linked nodes picks each name's keeper, which grants
//! it to one claim at a time, in order of arrival.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ring::digest;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::Node;
use super::message::Message;
use crate::{Link, LinkId, NodeId};

/// Outlasts a holder whose write waits its full time for a slow peer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Names {
    /// The claims on the names that this node keeps. The first of each queue holds the name.
    queues: BTreeMap<Bytes, VecDeque<Claim>>,
    /// This node's own claims that are not yet granted, with the link to their keeper.
    waiting: BTreeMap<u64, (Option<LinkId>, oneshot::Sender<()>)>,
    tickets_issued: u64,
}

struct Claim {
    /// `None` for a claim of this node's.
    link: Option<Link>,
    ticket: u64,
}

impl Claim {
    fn link_id(&self) -> Option<LinkId> {
        self.link.as_ref().map(Link::id)
    }
}

impl Names {
    pub fn claim(&mut self, name: Bytes, link: Option<&Link>, ticket: u64) {
        let link = link.cloned();
        let queue = self.queues.entry(name.clone()).or_default();
        queue.push_back(Claim { link, ticket });

        if queue.len() == 1 {
            self.grant(&name);
        }
    }

    pub fn release(&mut self, name: &[u8], link: Option<LinkId>, ticket: u64) {
        self.withdraw(name, |claim| {
            (claim.link_id(), claim.ticket) == (link, ticket)
        });
    }

    pub fn handle_granted(&mut self, ticket: u64) {
        if let Some((_, granted)) = self.waiting.remove(&ticket) {
            let _ = granted.send(());
        }
    }

    pub fn handle_closed(&mut self, link: LinkId) {
        self.waiting.retain(|_, (keeper, _)| *keeper != Some(link));

        for name in Vec::from_iter(self.queues.keys().cloned()) {
            self.withdraw(&name, |claim| claim.link_id() == Some(link));
        }
    }

    fn withdraw(&mut self, name: &[u8], is_withdrawn: impl Fn(&Claim) -> bool) {
        let Some(queue) = self.queues.get_mut(name) else {
            return;
        };

        let is_freed = queue.front().is_some_and(&is_withdrawn);
        queue.retain(|claim| !is_withdrawn(claim));

        if queue.is_empty() {
            self.queues.remove(name);
        } else if is_freed {
            self.grant(name);
        }
    }

    fn grant(&mut self, name: &[u8]) {
        if let Some(&Claim { ref link, ticket }) = self.queues.get(name).and_then(VecDeque::front) {
            match link {
                Some(link) => Message::Granted { ticket }.send(link),
                None => self.handle_granted(ticket),
            }
        }
    }
}

/// Holds a name until it is dropped, or the link to the name's keeper is lost.
#[must_use = "dropping the guard frees the name"]
pub struct NameGuard(Option<Ticket>);

impl Drop for NameGuard {
    /// The holder may have stopped waiting for its write, but the next one must still see it.
    fn drop(&mut self) {
        if let Some(ticket) = self.0.take() {
            let node = ticket.node.clone();
            node.acknowledgements.lock().hold(ticket);
        }
    }
}

/// One claim of this node's, withdrawn when this is dropped.
struct Ticket {
    node: Arc<Node>,
    name: Bytes,
    number: u64,
    keeper: Option<Link>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (name, ticket) = (std::mem::take(&mut self.name), self.number);
        let mut names = self.node.names.lock();
        names.waiting.remove(&ticket);

        match &self.keeper {
            Some(link) => Message::Unlock { name, ticket }.send(link),
            None => names.release(&name, None, ticket),
        }
    }
}

impl Node {
    pub async fn lock(self: &Arc<Self>, name: &[u8]) -> NameGuard {
        let deadline = Instant::now() + LOCK_TIMEOUT;

        loop {
            let (ticket, granted) = self.claim(Bytes::copy_from_slice(name));

            // An error means that the keeper's link has closed, so another node keeps the name.
            if !matches!(timeout_at(deadline, granted).await, Ok(Err(_))) {
                return NameGuard(Some(ticket));
            }
        }
    }

    fn claim(self: &Arc<Self>, name: Bytes) -> (Ticket, oneshot::Receiver<()>) {
        // With this held, a link that closes from now on will find the claim and fail it.
        let mut names = self.names.lock();
        let keeper = self.keeper_of(&name);

        names.tickets_issued += 1;
        let (ticket, (grant, granted)) = (names.tickets_issued, oneshot::channel());
        let keeper_id = keeper.as_ref().map(Link::id);
        names.waiting.insert(ticket, (keeper_id, grant));

        let claimed = name.clone();
        match &keeper {
            Some(link) => Message::Lock { name, ticket }.send(link),
            None => names.claim(name, None, ticket),
        }

        let ticket = Ticket {
            node: self.clone(),
            name: claimed,
            number: ticket,
            keeper,
        };
        (ticket, granted)
    }

    /// The link to the name's keeper, or `None` if that is this node.
    fn keeper_of(&self, name: &[u8]) -> Option<Link> {
        let view = self.view.read();
        let weighed = view.links.values().map(|l| (weight(l.peer(), name), l));

        let (heaviest, link) = weighed.max_by_key(|(weight, _)| *weight)?;
        (heaviest > weight(self.id, name)).then(|| link.clone())
    }
}

/// The same on every node and in every build.
fn weight(node: NodeId, name: &[u8]) -> Option<[u8; 16]> {
    let mut hash = digest::Context::new(&digest::SHA256);
    hash.update(&node.0.to_be_bytes());
    hash.update(name);
    hash.finish().as_ref().first_chunk().copied()
}
