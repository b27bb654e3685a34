"""Which nodes are up, and whether their replicas and catalogs keep up."""

from .dashboard import NODE_VARIABLE, QUEUE_VARIABLE, VHOST_VARIABLE, Dashboard
from .overview import NODES_DOWN, QUEUES_DEGRADED, QUEUES_UNAVAILABLE
from .panels import (
    ANY_IS_SUSPECT,
    ZERO_IS_BAD,
    Column,
    Unit,
    colors,
    graph,
    stat,
    table,
    timeline,
)
from .queries import (
    CLUSTER,
    NODE_LEGEND,
    NODES,
    QUEUES_DRAWN_MAX,
    by_node,
    each_node,
    highest_levels,
    p99_of_each_node,
    series,
)

# The lag at which WarrenReplicaLagging fires.
LAG_COLORS = colors("green", orange=1000)

HEALTH = [
    stat(
        "Nodes",
        "Nodes in the cluster's roster, up or not.",
        f"max({series('cluster_nodes', CLUSTER)})",
    ),
    NODES_DOWN,
    QUEUES_UNAVAILABLE,
    QUEUES_DEGRADED,
    stat(
        "Replica lag",
        "The most log entries that any replica in the cluster lacks.",
        f"max({series('replica_lag_entries', CLUSTER)})",
        colors=LAG_COLORS,
    ),
    stat(
        "Catalog lag",
        "The most changes to queues, bindings and users that any node lacks.",
        f"max({series('catalog_lag_writes', CLUSTER)})",
        colors=ANY_IS_SUSPECT,
    ),
]

NODES_NOW = [
    table(
        "Nodes now",
        "A node that is down has no other figures.",
        {"instance": "Node"},
        [
            Column("State", by_node(f"up{NODES}"), colors=ZERO_IS_BAD, words={0: "down", 1: "up"}),
            Column("Sees up", by_node(series("cluster_nodes_up"))),
            Column("Connections", by_node(series("connections"))),
            Column("Ready messages", by_node(series("messages_ready"))),
            Column("Memory", by_node(series("resident_memory_bytes")), Unit.BYTES),
            Column("Free disk", by_node(series("disk_free_bytes")), Unit.BYTES),
        ],
        height=6,
    )
]

MEMBERSHIP = [
    timeline(
        "Node state",
        "Whether Prometheus could scrape the node.",
        each_node(f"up{NODES}"),
        {0: ("down", "red"), 1: ("up", "green")},
    ),
    graph(
        "Nodes that each node misses",
        "Nodes of the roster that it takes to be down. Lines that differ mean a partition.",
        each_node(f"{series('cluster_nodes')} - {series('cluster_nodes_up')}"),
    ),
    graph(
        "Catalog lag",
        "Changes to queues, bindings and users that a peer has and the node lacks.",
        each_node(series("catalog_lag_writes")),
    ),
]

LEADERS = [
    graph(
        "Queues at risk",
        "Unavailable queues can't be used. Degraded ones run with a replica down.",
        {
            state: f"max({series(f'queues_{state}', CLUSTER)})"
            for state in ("unavailable", "degraded")
        },
    ),
    graph(
        "Mirrored queues led",
        "Counts the queues that have series. It shows whether leaders are spread evenly.",
        {NODE_LEGEND: f"count by (instance) ({series('queue_replica_lag_entries')})"},
        is_stacked=True,
    ),
    graph(
        "New leaderships",
        "Times in the minute before that the node began to lead a mirrored queue: after an "
        "election, a hand-over or a declaration.",
        each_node(f"round(increase({series('leaderships_total')}[1m]))"),
        is_stacked=True,
    ),
]

LAG = [
    graph(
        "Replica lag, by leader",
        "The most log entries that a replica lacks, of the queues that the node leads.",
        each_node(series("replica_lag_entries")),
    ),
    graph(
        "Replica lag, by queue",
        "Log entries that the queue's slowest replica lacks. Shows the "
        f"{QUEUES_DRAWN_MAX} highest of the selected queues.",
        highest_levels("replica_lag_entries"),
        has_long_names=True,
    ),
    graph(
        "Confirm latency, p99",
        "By the publisher's node. For a mirrored queue it includes the wait for a majority.",
        p99_of_each_node("confirm_seconds"),
        Unit.SECONDS,
    ),
]

DASHBOARD = Dashboard(
    "cluster",
    "Cluster and replication",
    "Which nodes are up, and whether their replicas and catalogs keep up.",
    [NODE_VARIABLE, VHOST_VARIABLE, QUEUE_VARIABLE],
    [HEALTH, "Membership", NODES_NOW, MEMBERSHIP, "Replication", LEADERS, LAG],
)
