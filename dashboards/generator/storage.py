"""How the nodes' disks and memory are doing."""

from .dashboard import NODE_VARIABLE, Dashboard
from .panels import ANY_IS_BAD, Unit, colors, graph, heatmap, stat, timeline
from .queries import (
    NODE_LEGEND,
    buckets,
    each_node,
    p99_of_each_node,
    quantile,
    rate,
    series,
    total,
)

SYNCS = "journal_sync_seconds"
JOURNAL_RATE = rate("journal_written_bytes_total")
SEGMENT_RATE = rate("segment_written_bytes_total")
MEMORY_SHARE = f"{series('resident_memory_bytes')} / ({series('memory_watermark_bytes')} > 0)"

# Each color starts where an alert does.
HEALTH = [
    stat(
        "Least free disk",
        "Free space on the fullest of the nodes' disks.",
        f"min({series('disk_free_bytes')})",
        Unit.BYTES,
        colors("orange", green=2 * 1024**3),
    ),
    stat(
        "Most memory",
        "The highest resident size, as a share of the node's memory watermark.",
        f"max({MEMORY_SHARE})",
        Unit.SHARE,
        colors("green", orange=0.85, red=1),
    ),
    stat(
        "Sync time, p99",
        "Time to write and sync one journal batch.",
        quantile(0.99, SYNCS),
        Unit.SECONDS,
        colors("green", orange=0.25),
    ),
    stat(
        "Writes",
        "Bytes written to journals and segments.",
        total(f"{JOURNAL_RATE} + {SEGMENT_RATE}"),
        Unit.BYTES_PER_SECOND,
    ),
    stat(
        "Damaged batches",
        "Journal batches that recovery could not read when the nodes last started.",
        total(series("journal_damaged_batches_total")),
        colors=ANY_IS_BAD,
    ),
    stat(
        "Damaged messages",
        "Messages lost to damaged segments since the nodes started.",
        total(series("segment_damaged_messages_total")),
        colors=ANY_IS_BAD,
    ),
]

ALARMS = [
    timeline(
        f"{resource.capitalize()} alarm",
        description,
        each_node(series(f"{resource}_alarm")),
        {0: ("clear", "green"), 1: ("blocking", "red")},
    )
    for resource, description in [
        ("disk", "Publishers are blocked while free space is below `disk_free_min`."),
        ("memory", "Publishers are blocked while the process is larger than `memory_watermark`."),
    ]
]

DISK = [
    graph(
        "Free disk",
        "Free space on the data directory's disk.",
        each_node(series("disk_free_bytes")),
        Unit.BYTES,
    ),
    graph(
        "Journal writes",
        "Every persistent message is written here first, on each of its replicas.",
        each_node(JOURNAL_RATE),
        Unit.BYTES_PER_SECOND,
    ),
    graph(
        "Segment writes",
        "Messages that queues move out of memory. It is zero while consumers keep up.",
        each_node(SEGMENT_RATE),
        Unit.BYTES_PER_SECOND,
    ),
]

SYNCING = [
    graph(
        "Sync time, p99",
        "Time to write and sync one journal batch. Confirms of persistent messages wait for it.",
        p99_of_each_node(SYNCS),
        Unit.SECONDS,
    ),
    heatmap("Sync times", "Journal syncs a second, by how long they took.", buckets(SYNCS)),
    graph(
        "Syncs",
        "Journal batches a second. Under load, batches grow and this levels off.",
        each_node(rate(f"{SYNCS}_count")),
        Unit.PER_SECOND,
    ),
]

MEMORY = [
    graph(
        "Resident memory",
        "The process's size in physical memory.",
        each_node(series("resident_memory_bytes")),
        Unit.BYTES,
    ),
    graph(
        "Share of the watermark",
        "The memory alarm starts at 100%. A node that has no watermark is left out.",
        {NODE_LEGEND: MEMORY_SHARE},
        Unit.SHARE,
    ),
    graph(
        "Messages in memory",
        "Message bytes in queues and on their way to them. Queues page out at `memory_budget`.",
        each_node(series("message_memory_bytes")),
        Unit.BYTES,
    ),
]

DASHBOARD = Dashboard(
    "storage",
    "Storage",
    "How the nodes' disks and memory are doing.",
    [NODE_VARIABLE],
    [HEALTH, ALARMS, "Disk", DISK, SYNCING, "Memory", MEMORY],
)
