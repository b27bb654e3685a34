//! Chooses the nodes for a mirrored queue's replicas.

use std::collections::BTreeMap;

use warren_cluster::NodeId;

use crate::broker::Broker;
use crate::broker::boot::ZONE_FACT;
use crate::broker::catalog::Replication;

impl Broker {
    /// Adds the nodes that a policy asks for. It takes none away.
    pub(in crate::broker) fn add_wanted_replicas(
        &self,
        replicas: &mut Vec<NodeId>,
        wanted: &Replication,
    ) {
        match wanted {
            Replication::All => self.add_replicas(replicas, usize::MAX),
            Replication::Exactly(size) => self.add_replicas(replicas, *size),
            Replication::Nodes(names) => {
                for member in self.cluster.members() {
                    // RabbitMQ's `rabbit@host` also stands for a node named `host`.
                    let is_named = names.iter().any(|name| {
                        *name == member.name || name.strip_prefix("rabbit@") == Some(&member.name)
                    });
                    if is_named && !replicas.contains(&member.id) {
                        replicas.push(member.id);
                    }
                }
            }
        }
    }

    /// Adds nodes until there are `size`, or no more in the roster. It prefers nodes that are up,
    /// then zones that have the fewest of these replicas, then nodes with the fewest of all.
    pub(in crate::broker) fn add_replicas(&self, replicas: &mut Vec<NodeId>, size: usize) {
        let members = self.cluster.members();
        let zones: BTreeMap<_, _> = members
            .iter()
            .map(|member| (member.id, self.cluster.fact(member.id, ZONE_FACT)))
            .collect();
        let catalog = self.catalog.read();

        while replicas.len() < size {
            let candidates = members
                .iter()
                .filter(|member| !replicas.contains(&member.id));
            let best = candidates.min_by_key(|member| {
                let zone = zones.get(&member.id).filter(|zone| zone.is_some());
                let neighbours = replicas
                    .iter()
                    .filter(|other| zone.is_some() && zones.get(other) == zone);
                (
                    !member.up,
                    neighbours.count(),
                    catalog.load(member.id).replicas,
                    member.number,
                )
            });

            match best {
                Some(member) => replicas.push(member.id),
                None => return,
            }
        }
    }
}
