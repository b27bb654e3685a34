"""Runs each test against one Warren node, a Warren cluster and RabbitMQ.

The brokers are shared by all these tests, so each test uses names of its own.
"""

import contextlib
import secrets
from typing import NamedTuple

import pytest

from harness import rabbitmq as peer


class Broker(NamedTuple):
    """Where a test declares, publishes and consumes. In the cluster these are three nodes."""

    home: tuple
    publisher: tuple
    consumer: tuple


def pytest_generate_tests(metafunc):
    targets = [
        pytest.param("single", marks=pytest.mark.single),
        pytest.param("cluster", marks=pytest.mark.cluster),
    ]
    if not metafunc.definition.get_closest_marker("warren_only"):
        # The timeout leaves out fixtures, since the first test may wait its turn to boot RabbitMQ.
        timeout = pytest.mark.timeout(30, func_only=True)
        marks = [pytest.mark.rabbitmq, pytest.mark.needs_all("RabbitMQ"), timeout]
        targets.append(pytest.param("rabbitmq", marks=marks))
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
    if request.param == "rabbitmq":
        address = request.getfixturevalue("shared_rabbitmq")
        return Broker(address, address, address)

    if request.param == "single":
        node = request.getfixturevalue("shared_node")
        if not node.is_running():
            node.start()
        return Broker(node.amqp, node.amqp, node.amqp)

    cluster = request.getfixturevalue("shared_cluster")
    if not all(node.is_running() for node in cluster):
        cluster.start()
    return Broker(*(node.amqp for node in cluster))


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
def queue(home, name):
    """An empty durable queue."""
    return home.queue_declare(f"{name}-queue", durable=True).method.queue


@pytest.fixture
def other_queue(publisher, name):
    """A second empty durable queue, which in the cluster has another home."""
    return publisher.queue_declare(f"{name}-other", durable=True).method.queue


@pytest.fixture
def exchange(home, name):
    """A durable direct exchange without bindings."""
    home.exchange_declare(f"{name}-exchange", "direct", durable=True)
    return f"{name}-exchange"
