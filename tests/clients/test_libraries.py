"""Publishing, consuming and RPC from the Java, Go, Ruby and PHP clients.

Each program in `programs/` takes `SCENARIO QUEUE QUEUE_TYPE SENDER_PORT RECEIVER_PORT`, opens a
connection to each port, declares the queue, and prints a line for each message that it ends with.
"""

import functools
import secrets
import subprocess

import pytest

from clients import libraries
from harness.amqp import wait_for_consumer_count, wait_for_message_count
from harness.waiting import PATIENCE_S

pytestmark = [
    # The timeout leaves out fixtures, since the first test may wait its turn to boot RabbitMQ.
    pytest.mark.timeout(60, func_only=True),
    pytest.mark.parametrize("language", ["java", "go", "ruby", "php"]),
]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    @functools.cache
    def build(language):
        return getattr(libraries, language)(tmp_path_factory.mktemp(language))

    return build


@pytest.fixture
def play(build, language, broker, queue_type, clients):
    """Runs a scenario, requires that its acks have emptied the queue, and returns its lines."""
    program = build(language)

    def play(scenario):
        queue = f"{language}-{secrets.token_hex(6)}"
        ports = [str(port) for _, port in broker]
        done = subprocess.run(
            [*program, scenario, queue, queue_type, *ports],
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr

        channel = clients.channel(broker.sender)
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": queue_type})
        wait_for_consumer_count(channel, queue, 0)
        wait_for_message_count(channel, queue, 0)
        return done.stdout.splitlines()

    return play


def test_confirmed_messages_are_consumed_in_order_with_their_properties(play):
    assert play("consume") == ["one text/plain 0", "two text/plain 1", "three text/plain 2"]


@pytest.mark.parametrize(
    "scenario", ["call", "call-direct"], ids=["reply-queue", "direct-reply-to"]
)
def test_calls_are_answered(play, scenario):
    assert play(scenario) == ["ONE call-0", "TWO call-1", "THREE call-2"]
