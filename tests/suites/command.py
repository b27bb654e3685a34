"""Runs client libraries' own suites, and fails if a test passes on RabbitMQ but not on Warren."""

import argparse
import functools
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from suites import brokers
from suites.certificates import make_certificates
from suites.suite import SUITES, read_report

TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).parents[2] / "target").absolute()
DOWNLOADS = TARGET / "suites/downloads"
RESULTS = TARGET / "suites/results"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests/suites/run", description=__doc__)
    parser.add_argument(
        "--suite", choices=[suite.name for suite in SUITES], action="append", help="default: all"
    )
    parser.add_argument(
        "--binary", type=Path, default=TARGET / "debug/warren", help="default: the debug build"
    )
    parser.add_argument(
        "--reuse-rabbitmq-results",
        action="store_true",
        help="run a suite on RabbitMQ only if no earlier run has",
    )
    return parser.parse_args()


def run_on(broker, suite, report):
    """Uses a new broker and a new copy of the suite. An error leaves their directory behind."""
    directory = Path(tempfile.mkdtemp(prefix="warren-suite-"))
    certificates = directory / "certificates"
    make_certificates(certificates)
    suite.unpack(DOWNLOADS, directory / "source", certificates)
    with broker(directory / "broker", certificates):
        suite.run(directory / "source", report)
    shutil.rmtree(directory)


def compare(suite, arguments):
    """Returns whether Warren passes all that RabbitMQ does."""
    reference, report = (RESULTS / f"{suite.name}-{name}.xml" for name in ("rabbitmq", "warren"))
    if not (arguments.reuse_rabbitmq_results and reference.exists()):
        run_on(brokers.rabbitmq, suite, reference)
    on_rabbitmq = read_report(reference)
    expected = [test for test, passed in on_rabbitmq.items() if passed]
    print(f"{suite.name}: {len(expected)} of {len(on_rabbitmq)} pass on RabbitMQ", flush=True)

    run_on(functools.partial(brokers.warren, binary=arguments.binary.absolute()), suite, report)
    on_warren = read_report(report)
    print(f"{suite.name}: {sum(on_warren.values())} of {len(on_warren)} pass on Warren", flush=True)

    missed = [test for test in expected if not on_warren.get(test)]
    for test in missed:
        remark = " (a known race in the client)" if test in suite.racing else ""
        print(f"    only on RabbitMQ: {test}{remark}", flush=True)
    return bool(expected) and set(missed) <= set(suite.racing)


def main():
    arguments = parse_arguments()
    # So that the broker is stopped on SIGTERM, as it is on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    RESULTS.mkdir(exist_ok=True)

    chosen = [suite for suite in SUITES if not arguments.suite or suite.name in arguments.suite]
    if not all([compare(suite, arguments) for suite in chosen]):
        sys.exit(f"FAILED: pytest's output is in {RESULTS}")
    print("passed")


if __name__ == "__main__":
    main()
