"""What is compared, and the floor and target of each figure."""

import signal
from dataclasses import dataclass

from . import probes

MB = 1e6
SECOND_US = 1e6


@dataclass(frozen=True)
class Figure:
    """One line of a table. `floor` and `target` are ratios, and `at_most` is an absolute target."""

    key: str
    label: str = ""
    floor: float | None = None
    target: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Row:
    name: str
    probe: probes.Probe
    figures: list[Figure]
    # Whether each run needs nodes that have done nothing else.
    fresh: bool = False


@dataclass(frozen=True)
class Group:
    name: str
    title: str
    nodes: int
    rows: list[Row]


def speed(name: str, floor: float | None, target: float, key: str = "deliveries_per_s") -> Row:
    label = "p99" if key == "latency_p99_us" else ""
    return Row(name, probes.workload(name), [Figure(key, label, floor, target)])


def failover(name: str, fault: signal.Signals, seconds: float) -> Row:
    gap = Figure("confirm_gap_us", "longest confirm gap", floor=2, at_most=seconds * SECOND_US)
    return Row(name, probes.failover(fault), [gap], fresh=True)


ONE_NODE = [
    speed("transient", 8, 16),
    speed("acked", 6.5, 13),
    speed("durable", 3.7, 7.5),
    speed("durable-one", 1.5, 3),
    speed("large", 0.5, 1),
    speed("fanout", 17, 33),
    speed("topic", 8, 15),
    speed("many-queues", 3, 10),
    speed("latency", 2.3, 3, "latency_p99_us"),
    speed("churn", 8, 30, "cycles_per_s"),
]

RESOURCES = [
    Row(
        "backlog",
        probes.backlog,
        [Figure("fill_per_s", "fill", target=5), Figure("drain_per_s", "drain", target=25)],
    ),
    speed("declare", None, 4, "declares_per_s"),
    Row(
        "restart",
        probes.restart,
        [
            Figure("resident_bytes", "memory with the backlog", at_most=60 * MB),
            Figure("ready_us", "ready after `kill -9`", at_most=SECOND_US),
        ],
        fresh=True,
    ),
    Row(
        "idle",
        probes.idle,
        [
            Figure("resident_bytes", "memory", at_most=15 * MB),
            Figure("ready_us", "ready", at_most=0.2 * SECOND_US),
        ],
        fresh=True,
    ),
    Row(
        "connections",
        probes.connections,
        [
            Figure("resident_bytes", "memory", at_most=100 * MB),
            Figure("connections_per_s", "opened", target=8),
        ],
        fresh=True,
    ),
]

THREE_NODES = [
    speed("forwarded", 2, 10),
    speed("cluster-churn", 2, 10, "cycles_per_s"),
    speed("mirrored", 2, 6),
    speed("mirrored-one", 2, 3),
    speed("mirrored-many", 2, 15),
    speed("mirrored-latency", 2, 4, "latency_p99_us"),
    failover("leader-killed", signal.SIGKILL, 0.12),
    failover("leader-frozen", signal.SIGSTOP, 1),
    Row(
        "idle-mirrored",
        probes.idle_mirrored,
        [
            Figure("declares_per_s", "declared", floor=2, target=5),
            Figure("cpu_percent", "CPU of all nodes", floor=2, at_most=1),
        ],
        fresh=True,
    ),
]

GROUPS = [
    Group("one-node", "One node", 1, ONE_NODE),
    Group("resources", "Resources", 1, RESOURCES),
    Group("three-nodes", "Three nodes", 3, THREE_NODES),
]
