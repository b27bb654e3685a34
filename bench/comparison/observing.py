"""What it costs to look at a cluster that has many queues."""

import argparse
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence

from .brokers import Warren, WarrenNode
from .probes import Trial

PAGE = "/api/queues?page=1&page_size=100"
REQUESTS = {
    "a page of the queue list": PAGE,
    "the same, sorted by depth": f"{PAGE}&sort=messages&sort_reverse=true",
    "the queues with problems": f"{PAGE}&problems=true",
    "a scrape": "/metrics",
    "the overview": "/api/overview",
    "the whole queue list": "/api/queues",
    "an export of the definitions": "/api/definitions",
}
POLLED = [REQUESTS["the same, sorted by depth"], REQUESTS["a scrape"]]
SAMPLES = 9

Times = dict[str, list[float]]


def observed(options: argparse.Namespace) -> None:
    with Warren(options.warren).running(options.data_dir, options.nodes) as cluster:
        nodes = [node for node in cluster.nodes if isinstance(node, WarrenNode)]
        started = time.monotonic()
        fill(nodes, options.queues)
        print(f"{options.queues:,} queues were imported and given a message each in", end=" ")
        print(f"{time.monotonic() - started:.1f} s.\n")

        print("| request | idle | longest under load |\n|---|--:|--:|")
        idle: Times = defaultdict(list)
        for path in [*REQUESTS.values()] * SAMPLES:
            time_request(nodes[0], path, idle)

        loaded: Times = defaultdict(list)
        ratios = compare_throughput(
            Trial(options.warren, cluster, options.duration), nodes, options.pairs, loaded
        )

    for label, path in REQUESTS.items():
        longest = f"{max(loaded[path]) * 1e3:.0f} ms" if loaded[path] else "-"
        print(f"| {label} | {statistics.median(idle[path]) * 1e3:.1f} ms | {longest} |")

    print(
        f"\nPolled each second, `acked` keeps {statistics.median(ratios):.1%} of its rate", end=" "
    )
    print(f"(median of {len(ratios)} pairs of runs, from {min(ratios):.0%} to {max(ratios):.0%}).")


def fill(nodes: Sequence[WarrenNode], count: int) -> None:
    """Spreads durable queues over the nodes, and gives each a message."""
    for index, node in enumerate(nodes):
        names = [f"queue-{number}" for number in range(index, count, len(nodes))]
        ends = {"source": "amq.fanout", "destination_type": "queue"}
        definitions = {
            "queues": [{"name": name, "durable": True} for name in names],
            "bindings": [{**ends, "destination": name} for name in names],
        }
        node.request("/api/definitions/%2F", definitions)

    message = {"routing_key": "", "properties": {}, "payload": "x", "payload_encoding": "string"}
    nodes[0].request("/api/exchanges/%2F/amq.fanout/publish", message)


def time_request(node: WarrenNode, path: str, times: Times) -> None:
    started = time.monotonic()
    node.request(path)
    times[path].append(time.monotonic() - started)


def compare_throughput(
    trial: Trial, nodes: Sequence[WarrenNode], pairs: int, times: Times
) -> list[float]:
    """For each pair of runs, the rate with polling as a share of the rate without."""

    def poll(generator: subprocess.Popen[str]) -> None:
        while generator.poll() is None:
            started = time.monotonic()
            time_request(nodes[0], POLLED[0], times)
            for node in nodes:
                time_request(node, POLLED[1], times)
            time.sleep(max(0, started + 1 - time.monotonic()))

    ratios = []
    for pair in range(pairs):
        # Whichever runs second in one pair runs first in the next.
        order = (None, poll) if pair % 2 else (poll, None)
        rates = {it: trial.bench("acked", meanwhile=it)["deliveries_per_s"] for it in order}
        ratios.append(rates[poll] / rates[None])
    return ratios
