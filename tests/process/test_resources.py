"""Backlogs, a full disk and badly behaved clients."""

import contextlib
import socket

import pytest
from pika import spec

from harness import wire
from harness.amqp import Inbox, bodies_of, get_all, message_count, numbered, publish
from harness.waiting import wait_for_value, wait_until

MIB = 1024 * 1024
# Twenty-four times the smallest memory budget.
BACKLOG = numbered(3072, size=8192)
BACKLOG_SIZE = sum(map(len, BACKLOG))


@pytest.fixture
def small_node(fleet):
    return fleet.node(memory_budget="1MiB").start()


def queue_bytes_on_disk(node):
    total = 0
    for path in (node.data_dir / "queues").rglob("*"):
        # The node deletes files while this looks. Blocks are counted because files may be sparse.
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512 if path.is_file() else 0
    return total


def wait_until_paged(node):
    wait_until(lambda: queue_bytes_on_disk(node) > BACKLOG_SIZE / 2, "the backlog to be paged out")


def wait_until_reclaimed(node):
    wait_until(lambda: queue_bytes_on_disk(node) < BACKLOG_SIZE / 2, "disk to be reclaimed")


def drain(channel, queue, expected):
    """Consumes and acks `expected`, which must be what the queue holds, in order."""
    channel.basic_qos(prefetch_count=256)
    inbox = Inbox(channel, queue)
    for start in range(0, len(expected), 128):
        wanted = expected[start : start + 128]
        deliveries = inbox.take(len(wanted))
        # Numbers first, because a difference in whole bodies is unreadable.
        assert [int(body) for body in bodies_of(deliveries)] == [int(body) for body in wanted]
        assert bodies_of(deliveries) == wanted
        channel.basic_ack(deliveries[-1].tag, multiple=True)
    inbox.take_exactly(0)


def assert_serves(node, clients):
    channel = clients.publisher(node.amqp)
    channel.queue_declare("bystander", durable=True)
    publish(channel, "bystander", numbered(20))
    assert bodies_of(Inbox(channel, "bystander", auto_ack=True).take(20)) == numbered(20)


@pytest.mark.parametrize(
    "properties", [wire.PERSISTENT_PROPERTIES, wire.NO_PROPERTIES], ids=["persistent", "transient"]
)
def test_backlog_pages_out_drains_in_order_and_frees_its_disk(small_node, clients, properties):
    channel = clients.channel(small_node.amqp)
    channel.queue_declare("backlog", durable=True)
    clients.fill(small_node.amqp, "backlog", BACKLOG, properties=properties)
    wait_until_paged(small_node)

    drain(channel, "backlog", BACKLOG)
    wait_until_reclaimed(small_node)


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_paged_backlog_survives_a_restart(small_node, clients, stop):
    clients.channel(small_node.amqp).queue_declare("backlog", durable=True)
    clients.fill(small_node.amqp, "backlog", BACKLOG)
    wait_until_paged(small_node)

    getattr(small_node, stop)()
    channel = clients.channel(small_node.start().amqp)
    assert message_count(channel, "backlog") == len(BACKLOG)
    drain(channel, "backlog", BACKLOG)
    wait_until_reclaimed(small_node)


def test_paged_transient_messages_are_gone_after_a_restart(small_node, clients):
    clients.channel(small_node.amqp).queue_declare("backlog", durable=True)
    clients.fill(small_node.amqp, "backlog", BACKLOG, properties=wire.NO_PROPERTIES)
    wait_until_paged(small_node)

    small_node.kill()
    assert message_count(clients.channel(small_node.start().amqp), "backlog") == 0
    wait_until_reclaimed(small_node)


@pytest.mark.parametrize("remove", ["queue_purge", "queue_delete"])
def test_removing_a_backlog_frees_its_disk(small_node, clients, remove):
    channel = clients.channel(small_node.amqp)
    channel.queue_declare("backlog", durable=True)
    clients.fill(small_node.amqp, "backlog", BACKLOG)
    wait_until_paged(small_node)

    assert getattr(channel, remove)("backlog").method.message_count == len(BACKLOG)
    wait_until_reclaimed(small_node)


def test_backlog_flows_through_other_nodes(fleet, clients):
    home, publisher, consumer = fleet.cluster(memory_budget="1MiB").start()
    clients.channel(home.amqp).queue_declare("backlog", durable=True)
    clients.fill(publisher.amqp, "backlog", BACKLOG)
    wait_until_paged(home)

    drain(clients.channel(consumer.amqp), "backlog", BACKLOG)


def test_message_larger_than_the_memory_budget_passes(small_node, clients):
    channel = clients.publisher(small_node.amqp)
    channel.queue_declare("large", durable=True)
    bodies = numbered(3, size=4 * MIB)
    publish(channel, "large", bodies)

    drain(channel, "large", bodies)


def test_consumer_that_stops_reading_leaves_the_backlog_in_its_queue(small_node, clients):
    channel = clients.channel(small_node.amqp)
    channel.queue_declare("backlog")
    stalled = clients.raw(small_node.amqp)
    stalled.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
    stalled.open().call(spec.Basic.Consume(queue="backlog"))

    clients.fill(small_node.amqp, "backlog", BACKLOG)
    assert_serves(small_node, clients)
    assert message_count(channel, "backlog") > 0

    stalled.close()
    wait_for_value(lambda: message_count(channel, "backlog"), len(BACKLOG), "the backlog")
    drain(channel, "backlog", BACKLOG)


def test_client_that_floods_and_never_reads_is_held_back_alone(node, clients):
    flooder = clients.raw(node.amqp).open()
    # Every one of these comes back, so the replies pile up unless the node stops reading.
    burst = flooder.publish_frames("nowhere", bytes(16 * 1024), mandatory=True) * 64
    flooder.socket.settimeout(1)

    with pytest.raises((TimeoutError, ConnectionError)):
        for _ in range(512 * MIB // len(burst)):
            flooder.send_bytes(burst)

    assert_serves(node, clients)


def test_unfinished_handshakes_are_dropped_and_open_connections_are_not(node, clients):
    established = clients.raw(node.amqp).open()
    silent, greeted, tuned = [clients.raw(node.amqp) for _ in range(3)]
    greeted.greet()
    tuned.send_login()
    tuned.tune()
    assert_serves(node, clients)

    for client in (silent, greeted, tuned):
        client.expect_refusal()
    established.call(spec.Basic.Qos())


def test_max_message_size_is_a_setting(fleet, clients):
    node = fleet.node(max_message_size="1KiB").start()
    client = clients.raw(node.amqp).open()
    client.call(spec.Queue.Declare(queue="work"))
    client.fill("work", [bytes(1024)])

    client.publish("work", bytes(1025))
    client.expect_channel_error(
        406, "PRECONDITION_FAILED - message size 1025 is larger than configured max size 1024"
    )
    client.call(spec.Channel.Open())
    assert bodies_of(get_all(clients.channel(node.amqp), "work")) == [bytes(1024)]
