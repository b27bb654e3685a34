"""A real Celery worker runs tasks that are sent through another node, and answers by `rpc://`."""

import datetime
import itertools
import secrets
import sys
import time

import pytest

from clients import celery_app
from harness.amqp import wait_for_consumer_count, wait_for_message_count
from harness.waiting import PATIENCE_S

# The timeout leaves out fixtures, since the first test may wait its turn to boot RabbitMQ.
pytestmark = pytest.mark.timeout(60, func_only=True)

BOOT_TIMEOUT_S = 60
HOUR_S = 3600


@pytest.fixture(scope="module")
def app(broker, queue_type, open_fleet, request):
    """The sending side of an application whose worker is running."""
    name = f"celery-{secrets.token_hex(6)}"
    with open_fleet(request.session) as fleet:
        worker = fleet.process("worker")
        worker.launch([sys.executable, celery_app.__file__, *broker.receiver, name, queue_type], {})
        worker.wait_for(lambda: " ready." in worker.log(), "the end of the boot", BOOT_TIMEOUT_S)
        with celery_app.make_app(broker.sender, name, queue_type) as app:
            yield app


def send(app, task, *arguments, **options):
    return app.tasks[task].apply_async(arguments, **options)


def command(app, method, *arguments):
    """Sends a remote control command, and returns the worker's reply."""
    worker = f"worker@{app.main}"
    (reply,) = method(*arguments, destination=[worker], reply=True, timeout=PATIENCE_S)
    return reply[worker]


def test_task_returns_its_result(app):
    assert send(app, "add", 2, 3).get(PATIENCE_S) == 5


def test_failed_task_returns_its_error(app):
    with pytest.raises(TypeError, match="unsupported operand"):
        send(app, "add", 2, "three").get(PATIENCE_S)


def test_task_waits_for_its_eta(app):
    due = time.time() + 2.5
    eta = datetime.datetime.fromtimestamp(due, datetime.timezone.utc)

    # For a quorum queue, Celery has the broker hold the task, for a whole number of seconds.
    assert send(app, "tell_time", eta=eta).get(PATIENCE_S) > due - 1


def test_task_waits_for_its_countdown(app):
    due = time.time() + 3

    assert send(app, "tell_time", countdown=3).get(PATIENCE_S) >= due


def test_tasks_that_wait_hold_up_no_other(app):
    # On a classic queue each takes one of the four places in the worker's prefetch.
    waiting = [send(app, "tell_time", countdown=HOUR_S) for _ in range(3)]

    assert send(app, "add", 1, 1).get(PATIENCE_S) == 2
    assert [result.state for result in waiting] == ["PENDING"] * 3


def test_task_is_retried_after_its_delay(app):
    times = send(app, "fail_twice").get(PATIENCE_S)

    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert len(gaps) == 2
    assert min(gaps) >= celery_app.RETRY_DELAY_S


def test_urgent_tasks_overtake_those_that_wait(app, broker, clients):
    queue, channel = f"{app.main}-ranked", clients.channel(broker.sender)
    assert "ok" in command(app, app.control.cancel_consumer, queue)
    wait_for_consumer_count(channel, queue, 0)
    priorities = [1, 1, 9, 1, 9]
    results = [send(app, "tell_time", queue=queue, priority=each) for each in priorities]
    wait_for_message_count(channel, queue, len(priorities))

    assert "ok" in command(app, app.control.add_consumer, queue)

    times = [result.get(PATIENCE_S) for result in results]
    assert sorted(range(len(times)), key=times.__getitem__) == [2, 4, 0, 1, 3]


def test_remote_control_answers(app):
    worker = f"worker@{app.main}"
    inspect = app.control.inspect([worker], timeout=PATIENCE_S)

    assert inspect.ping() == {worker: {"ok": "pong"}}
    assert inspect.registered() == {worker: ["add", "fail_twice", "tell_time"]}
