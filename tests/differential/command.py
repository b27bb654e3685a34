"""Compares Warren with RabbitMQ on many seeds, or on one saved sequence."""

import argparse
import ast
import contextlib
import os
import signal
import sys
import tempfile
from pathlib import Path

from differential.comparison import QUEUE_TYPES, compare, record, seeded_steps, shrink
from differential.layout import Step
from harness import rabbitmq
from harness.fleet import Fleet
from harness.waiting import PATIENCE_S

TARGETS = ("single", "cluster", "rabbitmq")


def parse_arguments():
    target = os.environ.get("CARGO_TARGET_DIR") or Path(__file__).parents[2] / "target"
    parser = argparse.ArgumentParser(
        prog="tests/differential/run",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--seeds", type=int, default=50, help="how many")
    add("--first-seed", type=int, default=0, help="the others follow it")
    add("--steps", type=int, default=150, help="random steps for each seed and queue type")
    add("--queue-types", nargs="+", choices=QUEUE_TYPES, default=QUEUE_TYPES, help="to declare")
    add("--targets", nargs="+", choices=TARGETS, default=TARGETS[:2], help="what is judged")
    add("--replay", type=Path, help="a file with a sequence that a mismatch has printed")
    add("--patience", type=float, default=PATIENCE_S, help="seconds to wait for an answer")
    add("--shrink", type=float, default=120, help="seconds to spend shortening each mismatch")
    add("--binary", type=Path, default=Path(target) / "debug" / "warren", help="the build to test")
    add("--rabbitmq-running", action="store_true", help="use your own `tests/peers/rabbitmq 1`")
    return parser.parse_args()


def start(fleet, target):
    if target == "rabbitmq":
        return [rabbitmq.ADDRESS]
    nodes = fleet.cluster().start() if target == "cluster" else [fleet.node().start()]
    return [node.amqp for node in nodes]


def recordings(arguments):
    if arguments.replay:
        queue_type, *lines = arguments.replay.read_text().strip().splitlines()
        steps = [Step(*ast.literal_eval(line.strip())) for line in lines]
        yield arguments.replay, record(queue_type, lambda _: steps)
        return

    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for queue_type in arguments.queue_types:
            yield f"seed {seed}", record(queue_type, seeded_steps(seed, arguments.steps))


def count_mismatches(arguments, fleet):
    targets = {target: start(fleet, target) for target in arguments.targets}
    steps = mismatches = 0
    for name, recording in recordings(arguments):
        for target, addresses in targets.items():
            mismatch = compare(recording, addresses, arguments.patience)
            steps += len((mismatch or recording).steps)
            print(f"{name}, {recording.queue_type}, {target}: {'differs' if mismatch else 'same'}")
            if mismatch:
                mismatches += 1
                print(shrink(mismatch, addresses, arguments.shrink), end="\n\n")
                break
    print(f"{steps:,} steps compared, {mismatches} mismatches")
    return mismatches


def main():
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    # So that the brokers are stopped on SIGTERM, as they are on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="warren-differential-"))
    fleet = Fleet(arguments.binary.absolute(), directory)

    failed = True
    try:
        with contextlib.ExitStack() as stack:
            if not arguments.rabbitmq_running:
                stack.enter_context(rabbitmq.run_rabbitmq(directory / "rabbitmq"))
            mismatches = count_mismatches(arguments, fleet)
        faults = list(fleet.faults())
        failed = bool(mismatches or faults)
    finally:
        fleet.close(keep_data=failed)
    if failed:
        sys.exit("; ".join(["FAILED", *faults, f"logs are in {directory}"]))


if __name__ == "__main__":
    main()
