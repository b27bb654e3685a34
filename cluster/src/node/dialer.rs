//! Keeps dialing every join address, member and peer of a peer that this node has no link to.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::admission::Refusal;
use super::targets::Answer;
use super::{Node, State};
use crate::NodeId;
use crate::link::tls::Tls;

impl Node {
    pub(super) async fn dial_peers(self: Arc<Self>, tls: Arc<Tls>) {
        loop {
            let (started, next) = {
                let mut state = self.state.lock();
                let wanted = self.wanted_addresses(&state);
                state.targets.poll(wanted, Instant::now())
            };

            for address in started {
                self.spawn(self.clone().dial(tls.clone(), address));
            }

            match next {
                Some(next) => drop(timeout_at(next, self.wake_dialer.notified()).await),
                None => self.wake_dialer.notified().await,
            }
        }
    }

    /// Cuts short all pauses, because there is news to pass on.
    pub(super) fn dial_again(&self, state: &mut State) {
        state.targets.hurry();
        self.wake_dialer.notify_one();
    }

    pub(super) fn wanted_addresses(&self, state: &State) -> BTreeSet<String> {
        let is_missing = |node: &NodeId| *node != self.id && state.connection(*node).is_none();

        let seeds = self
            .config
            .join
            .iter()
            .filter(|address| match state.targets.answer(address) {
                Some(Answer::Nodes(nodes)) => nodes.iter().any(is_missing),
                _ => true,
            });

        let members = state.roster.members().map(|(id, seat)| (id, &seat.address));
        let expected = state.progress.expected.iter().map(|(id, at)| (*id, at));
        let known = members.chain(expected).filter(|(id, _)| is_missing(id));

        seeds.chain(known.map(|(_, at)| at)).cloned().collect()
    }

    async fn dial(self: Arc<Self>, tls: Arc<Tls>, address: String) {
        let answer = match self.host.network.resolve(&address).await {
            Ok(resolved) => self.call_all(&tls, resolved.into_iter().collect()).await,
            Err(error) => {
                tracing::debug!(address, %error, "cannot look up a cluster address");
                Answer::Silence
            }
        };

        self.state.lock().targets.handle_answer(&address, answer);
        self.wake_dialer.notify_one();
        self.wake_boot.notify_one();
    }

    /// Calls everything that a name stands for.
    async fn call_all(self: &Arc<Self>, tls: &Tls, addresses: BTreeSet<SocketAddr>) -> Answer {
        let calls = join_all(addresses.iter().map(|address| self.call(tls, *address))).await;

        // One node is often listed under IPv4, IPv6 and loopback, yet listens on one of them.
        // Within such a kind, each address is taken for a node that must answer.
        let kind = |address: &SocketAddr| (address.is_ipv4(), address.ip().is_loopback());
        let (mut nodes, mut silent_kinds) = (BTreeSet::new(), BTreeSet::new());

        for (address, met) in addresses.iter().zip(calls) {
            match met.map(|met| (met.node, met.refusal)) {
                Some((_, Some(Refusal::OtherCluster))) => return Answer::OtherCluster,
                Some((node, None | Some(Refusal::Unfounded | Refusal::AlreadyLinked))) => {
                    nodes.insert(node);
                }
                _ => drop(silent_kinds.insert(kind(address))),
            }
        }

        if addresses.iter().all(|at| silent_kinds.contains(&kind(at))) {
            return Answer::Silence;
        }
        Answer::Nodes(nodes)
    }
}
