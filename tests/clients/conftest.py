"""Runs each test against a Warren cluster and RabbitMQ, on both queue types."""

import contextlib
from typing import NamedTuple

import pytest

from harness import rabbitmq as peer


class Broker(NamedTuple):
    """Where the two sides of a test connect. In the cluster these are different nodes."""

    sender: tuple
    receiver: tuple


@pytest.fixture(
    scope="package",
    params=[
        pytest.param("cluster", marks=pytest.mark.cluster),
        pytest.param("rabbitmq", marks=[pytest.mark.rabbitmq, pytest.mark.needs_all("RabbitMQ")]),
    ],
)
def broker(request, pytestconfig, open_fleet, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if request.param == "cluster":
            cluster = stack.enter_context(open_fleet(request.session)).cluster().start()
            yield Broker(cluster[0].amqp, cluster[1].amqp)
        else:
            if not pytestconfig.getoption("rabbitmq_running"):
                stack.enter_context(peer.run_rabbitmq(tmp_path_factory.mktemp("rabbitmq")))
            yield Broker(peer.ADDRESS, peer.ADDRESS)


@pytest.fixture(scope="module", params=["classic", "quorum"])
def queue_type(request):
    return request.param
