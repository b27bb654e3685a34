"""A few seeds on one node and on three, and checks on the comparison itself."""

import contextlib
from pathlib import Path

import pytest

from differential.comparison import (
    QUEUE_TYPES,
    compare,
    first_mismatch,
    record,
    seeded_steps,
    shrink,
)
from differential.differences import DIFFERENCES
from differential.layout import Step
from harness import rabbitmq

SEEDS = range(5)
STEP_COUNT = 120
SHRINK_TIME_S = 30
MIGRATION_PAGE = Path(__file__).parents[2] / "docs" / "rabbitmq.md"

needs_rabbitmq = pytest.mark.needs_all("RabbitMQ")
# Leaves out fixtures, since the first test may wait its turn to boot RabbitMQ.
pytestmark = pytest.mark.timeout(180, func_only=True)


@pytest.fixture(scope="module")
def judge(pytestconfig, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if not pytestconfig.getoption("rabbitmq_running"):
            stack.enter_context(rabbitmq.run_rabbitmq(tmp_path_factory.mktemp("rabbitmq")))
        yield


@pytest.fixture(scope="module")
def targets(judge, open_fleet, request):
    with open_fleet(request.session) as fleet:
        yield {
            "one node": [fleet.node("single").start().amqp],
            "three nodes": [node.amqp for node in fleet.cluster().start()],
        }


@needs_rabbitmq
@pytest.mark.parametrize("queue_type", QUEUE_TYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_warren_answers_as_rabbitmq_does(targets, seed, queue_type):
    recording = record(queue_type, seeded_steps(seed, STEP_COUNT))

    for target, addresses in targets.items():
        if mismatch := compare(recording, addresses):
            shortest = shrink(mismatch, addresses, SHRINK_TIME_S)
            pytest.fail(f"on {target}; `tests/differential/run --replay` takes:\n{shortest}", False)


@needs_rabbitmq
def test_comparison_notices_a_header_of_another_type(judge):
    def publish(value):
        properties = {"headers": {"size": value}}
        fields = {"exchange": "", "routing_key": "dead0", "body": "m", "properties": properties}
        return Step(1, "publish", fields)

    steps = [
        Step(0, "declare", {"queue": "dead0", "arguments": {}}),
        publish("1"),
        Step(2, "get", {"queue": "dead0", "no_ack": True}),
    ]
    recording = record("classic", lambda _: steps)
    assert compare(recording, [rabbitmq.ADDRESS]) is None

    from_bytes = recording._replace(steps=[steps[0], publish(b"1"), steps[2]])
    mismatch = first_mismatch(from_bytes, [rabbitmq.ADDRESS], patience_s=0)
    assert "size=S:'1'" in mismatch.expected[0]
    assert "size=x:'1'" in mismatch.got[0]


def test_every_allowed_difference_is_on_the_migration_page():
    rows = [line for line in MIGRATION_PAGE.read_text().splitlines() if line.startswith("| ")]
    topics = {row.split("|")[1].strip() for row in rows}

    assert {difference.topic for difference in DIFFERENCES} - topics == set()
