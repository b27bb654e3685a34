"""Each of these tests gets brokers of its own."""

from types import SimpleNamespace

import pytest

from harness import rabbitmq as peer


@pytest.fixture
def node(fleet):
    return fleet.node().start()


@pytest.fixture
def cluster(fleet):
    return fleet.cluster().start()


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    """A RabbitMQ node with its management API, and the addresses that a `Node` has."""
    with peer.run_rabbitmq(tmp_path_factory.mktemp("rabbitmq"), management=True):
        yield SimpleNamespace(amqp=peer.ADDRESS, http=peer.HTTP_ADDRESS)
