"""What one node keeps, and what it forgets, across a restart."""

import contextlib

import pytest
from pika import spec

from harness import wire
from harness.amqp import (
    Inbox,
    bodies_of,
    exchange_exists,
    get,
    get_all,
    is_routed,
    message_count,
    numbered,
    publish,
    queue_exists,
)

either_stop = pytest.mark.parametrize("stop", ["kill", "terminate"])


@pytest.fixture
def channel(node, clients):
    """A confirming channel to a node that has the durable queue `work`."""
    channel = clients.publisher(node.amqp)
    channel.queue_declare("work", durable=True)
    return channel


@pytest.fixture
def restart(node, clients):
    """Stops the node, starts it again and returns a new confirming channel."""

    def restart(stop="kill"):
        getattr(node, stop)()
        return clients.publisher(node.start().amqp)

    return restart


@either_stop
def test_only_durable_queues_and_persistent_messages_survive(channel, restart, stop):
    channel.exchange_declare("outer", "topic", durable=True)
    channel.exchange_declare("inner", "headers", durable=True, internal=True)
    channel.exchange_declare("transient-exchange")
    channel.exchange_bind("inner", "outer", "a.#")
    channel.queue_bind("work", "inner", arguments={"x-match": "any", "colour": "red"})
    channel.queue_declare("transient-queue")
    channel.queue_declare("exclusive-queue", durable=True, exclusive=True)
    publish(channel, "work", [b"transient"], properties=None)
    publish(channel, "work", [b"persistent"])

    channel = restart(stop)
    assert bodies_of(get_all(channel, "work")) == [b"persistent"]
    assert is_routed(channel, "outer", "a.b", {"colour": "red"})
    assert not is_routed(channel, "outer", "a.b", {"colour": "blue"})
    # RabbitMQ 4.2.5 keeps a non-durable exchange too.
    assert exchange_exists(channel, "transient-exchange")
    assert not queue_exists(channel, "transient-queue")
    assert not queue_exists(channel, "exclusive-queue")


def test_message_survives_byte_for_byte(channel, node, clients, restart):
    channel.queue_bind("work", "amq.topic", "#")
    properties = b"\x30\x00" + wire.table([(b"z", b"b\x01"), (b"a", b"V")]) + b"\x02"
    body = bytes(range(256)) * 4096
    client = clients.raw(node.amqp).open()
    client.call(spec.Confirm.Select())
    client.publish("some.key", body, properties, exchange="amq.topic")
    client.expect_acks([1])

    restart()
    client = clients.raw(node.amqp).open()
    got = client.call(spec.Basic.Get(queue="work"))
    assert (got.exchange, got.routing_key) == ("amq.topic", "some.key")
    assert client.read_content() == (properties, body)


def test_kill_in_the_middle_of_publishing_keeps_every_confirmed_message(
    channel, node, clients, restart
):
    bodies = numbered(3000, size=100)
    client = clients.raw(node.amqp).open()
    client.call(spec.Confirm.Select())
    for body in bodies:
        client.publish("work", body, wire.PERSISTENT_PROPERTIES)

    confirmed = client.expect(spec.Basic.Ack).delivery_tag
    node.kill()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            confirmed = max(confirmed, client.expect(spec.Basic.Ack).delivery_tag)

    channel = restart()
    count = message_count(channel, "work")
    assert count >= confirmed
    assert bodies_of(Inbox(channel, "work", auto_ack=True).take_exactly(count)) == bodies[:count]


@either_stop
def test_delivered_messages_come_back_marked_redelivered(channel, restart, stop):
    publish(channel, "work", numbered(5))
    get(channel, "work")
    channel.basic_qos(prefetch_count=2)
    Inbox(channel, "work").take(2)

    again = get_all(restart(stop), "work")
    assert bodies_of(again) == numbered(5)
    assert all(delivery.redelivered for delivery in again[:3])


def test_settled_messages_stay_gone_after_sigterm(channel, restart):
    publish(channel, "work", numbered(6))
    get(channel, "work", auto_ack=True)
    _held, acked, _also_held, rejected = [get(channel, "work") for _ in range(4)]
    channel.basic_ack(acked.tag)
    channel.basic_reject(rejected.tag, requeue=False)
    assert message_count(channel, "work") == 1

    assert bodies_of(get_all(restart("terminate"), "work")) == [b"1", b"3", b"5"]


def test_purge_survives_a_kill(channel, restart):
    publish(channel, "work", numbered(5))
    get(channel, "work")
    channel.queue_purge("work")

    assert bodies_of(get_all(restart(), "work")) == [b"0"]


def test_deletions_survive_a_kill(channel, restart):
    channel.exchange_declare("deleted", durable=True)
    channel.queue_declare("deleted", durable=True)
    channel.queue_bind("work", "amq.direct", "unbound")
    publish(channel, "deleted", numbered(5))
    channel.exchange_delete("deleted")
    channel.queue_unbind("work", "amq.direct", "unbound")
    channel.queue_delete("deleted")

    channel = restart()
    assert not exchange_exists(channel, "deleted")
    assert not queue_exists(channel, "deleted")
    assert not is_routed(channel, "amq.direct", "unbound")


def test_recreated_queue_recovers_only_its_own_messages(channel, restart):
    publish(channel, "work", [b"old"])
    channel.queue_delete("work")
    channel.queue_declare("work", durable=True)
    publish(channel, "work", [b"new"])

    assert bodies_of(get_all(restart(), "work")) == [b"new"]


def test_messages_of_several_boots_keep_their_order(channel, restart):
    bodies = numbered(4)
    for body, stop in zip(bodies, ["kill", "terminate", "kill", "kill"], strict=True):
        publish(channel, "work", [body])
        channel = restart(stop)

    assert bodies_of(get_all(channel, "work")) == bodies


def test_awkward_names_stay_distinct_and_never_become_paths(channel, node, restart):
    names = ["celery@host.pidbox", "../x/y", "../../escaped", "订单 Q", "Q", "q"]
    for name in names:
        channel.queue_declare(name, durable=True)
        publish(channel, name, [name.encode()])

    channel = restart("terminate")
    for name in names:
        assert bodies_of(get_all(channel, name)) == [name.encode()]
    assert not {"x", "escaped"} & {path.name for path in node.directory.rglob("*")}
