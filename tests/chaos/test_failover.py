"""Clients on the other nodes do not notice that a mirrored queue's leader is lost."""

import pytest

from chaos.catalog import MIRRORED
from chaos.checker import check
from chaos.history import Outcome
from chaos.processes import ProcessCluster
from chaos.workload import Workload
from harness.amqp import (
    Inbox,
    bodies_of,
    get_all,
    numbered,
    publish,
    round_trip,
    wait_for_message_count,
)

pytestmark = [pytest.mark.timeout(180), pytest.mark.parametrize("fault", ["kill", "freeze"])]


@pytest.fixture
def cluster(fleet):
    return ProcessCluster(fleet)


def test_clients_under_load_see_no_error_nack_or_duplicate(cluster, fault):
    leader, *survivors = cluster.nodes
    workload = Workload(cluster, "failover", survivors)
    workload.declare(leaders=[leader])

    with workload.running():
        workload.wait_for_progress()
        cluster.wait_until_whole()
        assert cluster.leader(workload.backlog) is leader
        getattr(leader, fault)()
        workload.wait_for_progress()
        workload.finish()

    assert check(workload.history) == []
    assert workload.history.disconnections == []
    assert set(workload.history.outcomes.values()) == {Outcome.CONFIRMED}


def test_deliveries_held_through_a_failover_can_be_acked(cluster, clients, fault):
    with clients.connect(cluster.nodes[0].amqp) as connection:
        connection.channel().queue_declare("work", durable=True, arguments=MIRRORED)
    cluster.wait_until_whole()
    leader = cluster.leader("work")
    first, second = cluster.others(leader)
    publisher, consumer = clients.publisher(first.amqp), clients.channel(second.amqp)
    inbox = Inbox(consumer, "work")
    publish(publisher, "work", numbered(10))
    held = inbox.take(10)

    getattr(leader, fault)()
    for delivery in held[:4]:
        consumer.basic_ack(delivery.tag)
    publish(publisher, "work", [b"after"])
    assert bodies_of(inbox.take_exactly(1)) == [b"after"]
    for delivery in held[4:8]:
        consumer.basic_ack(delivery.tag)
    round_trip(consumer)
    assert inbox.cancelled_tags == []

    consumer.close()
    wait_for_message_count(publisher, "work", 3)
    assert bodies_of(get_all(publisher, "work")) == [b"8", b"9", b"after"]
