"""Nodes that are short of memory or disk hold publishers back, and go on delivering."""

import os

import pytest
from pika import spec

from harness import wire
from harness.amqp import Inbox, bodies_of, message_count, numbered

MIB = 1 << 20

# Less than any process needs, so the alarm never ends.
ALWAYS = "1MiB"


def confirming(clients, node):
    publisher = clients.raw(node.amqp).open()
    publisher.call(spec.Confirm.Select())
    return publisher


def take(channel, count):
    return bodies_of(Inbox(channel, "work", auto_ack=True).take(count))


def test_default_watermark_is_within_the_machines_memory(node):
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    resident = node.metric("warren_resident_memory_bytes")

    assert MIB < resident < node.metric("warren_memory_watermark_bytes") <= 0.6 * machine
    assert node.metric("warren_memory_alarm") == 0


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"memory_watermark": ALWAYS}, "low on memory"),
        ({"memory_watermark": "0%"}, "low on memory"),
        ({"disk_free_min": "100000TiB"}, "low on disk"),
        ({"memory_watermark": ALWAYS, "disk_free_min": "100000TiB"}, "low on disk & memory"),
    ],
)
def test_alarm_blocks_publishers_while_consumers_drain(node, clients, settings, reason):
    clients.channel(node.amqp).queue_declare("work", durable=True)
    clients.fill(node.amqp, "work", numbered(10))
    node.terminate()
    node.settings |= settings
    node.start()

    publisher = confirming(clients, node)
    publisher.publish("work", b"held back", wire.PERSISTENT_PROPERTIES)
    assert publisher.expect(spec.Connection.Blocked).reason == reason

    channel = clients.channel(node.amqp)
    assert take(channel, 10) == numbered(10)
    assert message_count(channel, "work") == 0


def test_memory_alarm_ends_on_every_node_once_the_backlog_is_drained(fleet, clients):
    home, other, _ = cluster = fleet.cluster()
    home.settings |= {"memory_budget": "1GiB", "memory_watermark": "128MiB"}
    cluster.start()
    channel = clients.channel(home.amqp)

    # A queue pages out beyond its first MiB, so it takes many queues to fill memory.
    publisher = confirming(clients, other)
    for tag in range(1, 1000):
        channel.queue_declare(f"queue-{tag}")
        publisher.publish(f"queue-{tag}", bytes(MIB // 2))
        if not isinstance(reply := publisher.read_method(), spec.Basic.Ack):
            break
    assert reply.reason == "low on memory"
    assert (home.metric("warren_memory_alarm"), other.metric("warren_memory_alarm")) == (1, 0)

    for earlier in range(1, tag):
        assert channel.basic_get(f"queue-{earlier}", auto_ack=True)[0]
    publisher.expect(spec.Connection.Unblocked)
    publisher.expect_acks([tag])
    home.wait_for_metric("warren_memory_alarm", 0)


def test_node_short_of_memory_blocks_its_own_clients_and_not_bystanders(fleet, clients):
    short, home, bystander = cluster = fleet.cluster()
    short.settings["memory_watermark"] = ALWAYS
    cluster.start()
    channel = clients.channel(home.amqp)
    channel.queue_declare("work")

    blocked = confirming(clients, short)
    blocked.publish("work", b"held back")
    assert blocked.expect(spec.Connection.Blocked).reason == "low on memory"

    clients.fill(bystander.amqp, "work", numbered(10))
    assert message_count(channel, "work") == 10
    assert take(clients.channel(short.amqp), 10) == numbered(10)
