"""Runs each test against one Warren node, a Warren cluster and RabbitMQ.

The brokers are shared by all these tests, so each test uses names of its own.
"""

import contextlib
import functools
import secrets
from typing import NamedTuple

import pytest

from harness import rabbitmq as peer
from harness.amqp import QUORUM, dead_letters_to, x_arguments


class Broker(NamedTuple):
    """Where a test declares, publishes and consumes. In the cluster these are three nodes."""

    home: tuple
    publisher: tuple
    consumer: tuple
    queue_arguments: dict | None = None


def is_judged(metafunc, queue_type):
    """Whether RabbitMQ's queues of this type behave as the test requires."""
    marker = metafunc.definition.get_closest_marker("warren_only")
    return not marker or marker.kwargs.get("on", queue_type) != queue_type


def pytest_generate_tests(metafunc):
    takes_declare = "declare" in metafunc.fixturenames
    takes_queue = "queue" in metafunc.fixturenames
    targets = [
        pytest.param("single", marks=pytest.mark.single),
        pytest.param("cluster", marks=pytest.mark.cluster),
    ]
    if takes_declare or (takes_queue and metafunc.definition.get_closest_marker("also_mirrored")):
        targets.append(pytest.param("mirrored", marks=pytest.mark.mirrored))

    # The timeout leaves out fixtures, since the first test may wait its turn to boot RabbitMQ.
    timeout = pytest.mark.timeout(30, func_only=True)
    marks = [pytest.mark.rabbitmq, pytest.mark.needs_all("RabbitMQ"), timeout]
    if is_judged(metafunc, "classic"):
        targets.append(pytest.param("rabbitmq", marks=marks))
    if takes_declare and is_judged(metafunc, "quorum"):
        targets.append(pytest.param("rabbitmq-quorum", marks=marks))
    metafunc.parametrize("broker", targets, indirect=True)


@pytest.fixture(scope="package")
def shared_fleet(open_fleet, request):
    with open_fleet(request.session) as fleet:
        yield fleet


@pytest.fixture(scope="package")
def shared_node(shared_fleet):
    return shared_fleet.node("single")


@pytest.fixture(scope="package")
def shared_cluster(shared_fleet):
    return shared_fleet.cluster()


@pytest.fixture(scope="package")
def shared_rabbitmq(pytestconfig, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if not pytestconfig.getoption("rabbitmq_running"):
            stack.enter_context(peer.run_rabbitmq(tmp_path_factory.mktemp("rabbitmq")))
        yield peer.ADDRESS


@pytest.fixture
def broker(request):
    """Starts whatever is not running, so that one crash fails one test."""
    arguments = QUORUM if request.param in ("mirrored", "rabbitmq-quorum") else None
    if request.param.startswith("rabbitmq"):
        address = request.getfixturevalue("shared_rabbitmq")
        return Broker(address, address, address, arguments)

    if request.param == "single":
        node = request.getfixturevalue("shared_node")
        if not node.is_running():
            node.start()
        return Broker(node.amqp, node.amqp, node.amqp)

    cluster = request.getfixturevalue("shared_cluster")
    if not all(node.is_running() for node in cluster):
        cluster.start()
    return Broker(*(node.amqp for node in cluster), arguments)


@pytest.fixture
def home(broker, clients):
    return clients.channel(broker.home)


@pytest.fixture
def publisher(broker, clients):
    """A channel in confirm mode."""
    return clients.publisher(broker.publisher)


@pytest.fixture
def consumer(broker, clients):
    return clients.channel(broker.consumer)


@pytest.fixture
def raw(broker, clients):
    """A raw client with channel 1 open."""
    return clients.raw(broker.publisher).open()


@pytest.fixture
def unopened(broker, clients):
    """A raw client that has sent nothing."""
    return clients.raw(broker.publisher)


@pytest.fixture
def name():
    """A name that nothing has."""
    return f"test-{secrets.token_hex(6)}"


@pytest.fixture
def queue(broker, home, name):
    """An empty durable queue."""
    home.queue_declare(f"{name}-queue", durable=True, arguments=broker.queue_arguments)
    return f"{name}-queue"


@pytest.fixture
def other_queue(broker, publisher, name):
    """A second empty durable queue, which in the cluster has another home."""
    publisher.queue_declare(f"{name}-other", durable=True, arguments=broker.queue_arguments)
    return f"{name}-other"


@pytest.fixture
def exchange(home, name):
    """A durable direct exchange without bindings."""
    home.exchange_declare(f"{name}-exchange", "direct", durable=True)
    return f"{name}-exchange"


@pytest.fixture
def declare_as(broker, clients, name):
    """Declares durable queues with the given arguments, and deletes them after the test."""
    channels = {}
    queues = set()

    def declare_as(type_arguments, suffix="queue", at=broker.home, **settings):
        if at not in channels:
            channels[at] = clients.channel(at)
        queue = f"{name}-{suffix}"
        arguments = (type_arguments or {}) | x_arguments(**settings)
        channels[at].queue_declare(queue, durable=True, arguments=arguments)
        queues.add(queue)
        return queue

    yield declare_as
    channel = clients.channel(broker.home)
    for queue in queues:
        channel.queue_delete(queue)


@pytest.fixture
def declare(broker, declare_as):
    """`declare("wait", message_ttl=5)` makes a queue and returns its name.

    A test that takes this runs on both queue types, on Warren and on RabbitMQ.
    """
    return functools.partial(declare_as, broker.queue_arguments)


@pytest.fixture
def declare_quorum(declare_as):
    """Like `declare`, for what only quorum queues do."""
    return functools.partial(declare_as, QUORUM)


@pytest.fixture
def dead(broker, declare_as):
    """A queue for dead letters, which in the cluster has another home than their source."""
    return declare_as(broker.queue_arguments, "dead", at=broker.publisher)


@pytest.fixture
def to_dead(dead):
    """The settings that send a queue's dead letters to `dead`."""
    return dead_letters_to(dead)
