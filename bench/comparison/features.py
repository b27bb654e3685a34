"""Times queue features on both brokers, over two sizes of backlog, and prints a row for each."""

import argparse
import json
import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from . import running, table
from .brokers import Broker, Node, RabbitMQ, RunError, Warren
from .equipment import EquippedRabbitMQ, EquippedWarren, ca_file, limit_topics, tls_url

TARGET_RATIO = 4

# A cliff is a rate over the large backlog below this share of the rate over the small one.
CLIFF_SHARE = 0.5

SMALL_BACKLOG = 1_000
MESSAGE_SIZE = 256
WARM_UP_S = 0.5

# For one broker, one backlog and one group of rows, beside the time to fill and to measure.
RUN_TIME_MAX_S = 120

RATE = "messages_per_s"


@dataclass(frozen=True)
class Group:
    """Features whose queue and messages are the same, so that one fill serves them all."""

    queue_type: str
    features: tuple[str, ...]

    def row(self, feature: str) -> str:
        return feature if self.queue_type == "classic" else f"quorum-{feature}"


def groups(queue_type: str, *lines: str) -> list[Group]:
    return [Group(queue_type, tuple(line.split())) for line in lines]


GROUPS = groups(
    "classic",
    "plain consumer-priorities alternate-exchange cc consistent-hash topic-permissions"
    " transactions direct-reply-to tls",
    "single-active-consumer",
    "queue-ttl",
    "message-ttl",
    "mass-expiry",
    "dead-letter",
    "max-length",
    "max-length-bytes",
    "reject-publish",
    "priorities-10",
    "priorities-255",
) + groups(
    "quorum",
    "plain consumer-priorities transactions",
    "queue-ttl",
    "mass-expiry",
    "delivery-limit dead-letter",
    "max-length",
)


@dataclass(frozen=True)
class Result:
    rate: float
    # Less than was asked for, if the fill ran out of time.
    backlog: int


# One feature's, by broker and by the backlog that was asked for.
Results = dict[tuple[str, int], Result]


class Timing:
    def __init__(self, options: argparse.Namespace) -> None:
        self.directory: Path = options.data_dir.resolve()
        self.directory.mkdir(parents=True, exist_ok=True)

        self.binary = running.warren_binary(options)
        self.duration_s: float = options.duration
        self.fill_time_s: float = options.fill_time
        self.backlogs: list[int] = sorted({min(SMALL_BACKLOG, options.backlog), options.backlog})
        self.notes: list[str] = []

        self.brokers: list[Broker] = []
        if options.only != "rabbitmq":
            self.brokers.append(EquippedWarren(self.binary))
        if options.only != "warren":
            self.brokers.append(EquippedRabbitMQ())

        # Each broker's node is kept until a run on it fails.
        self.nodes: dict[Broker, Node] = {}
        self.stacks = {broker: ExitStack() for broker in self.brokers}

    def print_header(self) -> None:
        print(f"Cores: {len(os.sched_getaffinity(0))}. Window: {self.duration_s:g} s.", end=" ")
        print(f"Persistent messages of {MESSAGE_SIZE} B. Target: {TARGET_RATIO}x.\n")

        titles = ["Warren", "RabbitMQ", "ratio"]
        columns = [f"{title} at {backlog:,}" for backlog in self.backlogs for title in titles]
        print(f"| feature | {' | '.join(columns)} | Warren keeps | verdict |")
        print(f"|---|{'--:|' * (len(columns) + 1)}---|", flush=True)

    def print_group(self, group: Group) -> None:
        results: dict[str, Results] = {feature: {} for feature in group.features}

        for backlog in self.backlogs:
            for broker in self.brokers:
                for feature, outcome in self.measure(group, broker, backlog).items():
                    if isinstance(outcome, str):
                        where = f"{group.row(feature)} on {broker.name} at {backlog:,}"
                        self.notes.append(f"{where}: {' '.join(outcome.split())}")
                        self.stop(broker)
                    else:
                        results[feature][broker.name, backlog] = outcome

        for feature in group.features:
            print(self.line(group.row(feature), results[feature]), flush=True)

    def measure(self, group: Group, broker: Broker, backlog: int) -> dict[str, Result | str]:
        """Each feature's result, or what went wrong."""
        try:
            node = self.node(broker)
            if "topic-permissions" in group.features:
                self.try_to_limit_topics(node)

            command = [str(self.binary), "bench", "--json", "--features", ",".join(group.features)]
            command += ["--url", node.url, "--tls-url", tls_url(node)]
            command += ["--tls-ca-file", str(ca_file(node)), "--queue-type", group.queue_type]
            command += ["--backlog", str(backlog), "--size", str(MESSAGE_SIZE)]
            command += ["--fill-time", str(self.fill_time_s)]
            command += ["--duration", str(self.duration_s), "--warm-up", str(WARM_UP_S)]

            time_max_s = (
                RUN_TIME_MAX_S + 4 * self.fill_time_s + self.duration_s * len(group.features)
            )
            done = subprocess.run(command, capture_output=True, text=True, timeout=time_max_s)
            if not done.stdout:
                raise RunError(done.stderr or f"warren bench exited with {done.returncode}")
        except subprocess.TimeoutExpired as late:
            return dict.fromkeys(group.features, f"gave up after {late.timeout:.0f} s")
        except RunError as error:
            return dict.fromkeys(group.features, str(error))

        # A broker that is too busy to delete a queue would be no fair rival in the next row.
        if done.stderr:
            self.stop(broker)

        return {
            found["feature"]: found.get("error") or Result(found[RATE], found["backlog"])
            for found in json.loads(done.stdout)["results"]
        }

    def try_to_limit_topics(self, node: Node) -> None:
        """A failure costs only the one row that needs it."""
        try:
            limit_topics(node)
        except RunError as error:
            self.notes.append(f"{node.name}: {error}")

    def node(self, broker: Broker) -> Node:
        if broker not in self.nodes:
            cluster = self.stacks[broker].enter_context(broker.running(self.directory, 1))
            self.nodes[broker] = cluster.nodes[0]
        return self.nodes[broker]

    def stop(self, broker: Broker) -> None:
        self.nodes.pop(broker, None)
        self.stacks[broker].close()

    def line(self, row: str, results: Results) -> str:
        rates = {key: result.rate for key, result in results.items()}

        cells, ratios = [row], []
        for backlog in self.backlogs:
            keys = (Warren.name, backlog), (RabbitMQ.name, backlog)
            ratios.append(table.times_better(RATE, *map(rates.get, keys)))
            cells += [format_result(results.get(key), backlog) for key in keys]
            cells.append(table.format_ratio(ratios[-1]))

        small, large = ((Warren.name, self.backlogs[end]) for end in (0, -1))
        kept = table.times_better(RATE, rates.get(large), rates.get(small))
        is_short = large in results and results[large].backlog < self.backlogs[-1]
        cells += ["-" if kept is None else f"{kept:.0%}", verdict(ratios, kept, is_short)]
        return f"| {' | '.join(cells)} |"


def format_result(result: Result | None, backlog: int) -> str:
    if result is None:
        return "-"

    rate = table.format_value(RATE, result.rate)
    return rate if result.backlog == backlog else f"{rate} (at {result.backlog:,})"


def verdict(ratios: list[float | None], kept: float | None, is_short: bool) -> str:
    misses = []
    if any(ratio is not None and ratio < TARGET_RATIO for ratio in ratios):
        misses.append(f"**below {TARGET_RATIO}x**")
    if kept is not None and kept < CLIFF_SHARE:
        misses.append("**cliff**")
    if is_short:
        misses.append("**not filled**")
    return ", ".join(misses) or ("-" if None in ratios else "met")


def parse_options() -> argparse.Namespace:
    names = ["classic", "quorum"] + [group.row(one) for group in GROUPS for one in group.features]

    parser = argparse.ArgumentParser(
        description="Time each queue feature beside RabbitMQ, and print a Markdown table.",
        epilog=f"Queue types and rows: {', '.join(names)}.",
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row or a queue type (default: all)")
    add("--backlog", type=int, default=1_000_000, help="the large one (default: 1000000)")
    add("--fill-time", type=float, default=45, help="seconds per fill at most (default: 45)")
    add("--only", choices=["warren", "rabbitmq"], help="measure one broker")
    running.add_options(parser, duration_s=2)

    options = parser.parse_args()
    for name in options.rows:
        if name not in names:
            parser.error(f"unknown row '{name}'; choose from {', '.join(names)}")
    if min(options.duration, options.backlog, options.fill_time) <= 0:
        parser.error("--duration, --backlog and --fill-time must be positive")
    return options


def time_features(options: argparse.Namespace) -> int:
    timing = Timing(options)
    timing.print_header()

    chosen = set(options.rows) or {"classic", "quorum"}
    try:
        for group in GROUPS:
            wanted = [one for one in group.features if chosen & {group.row(one), group.queue_type}]
            if wanted:
                timing.print_group(Group(group.queue_type, tuple(wanted)))
    finally:
        for broker in timing.brokers:
            timing.stop(broker)
        if timing.notes:
            print("\n## Notes\n", *(f"- {note}" for note in timing.notes), sep="\n")
    return int(bool(timing.notes))


def main() -> int:
    return running.run(time_features, parse_options())
