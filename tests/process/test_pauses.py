"""A node that pauses or stops costs no message, and a client that pauses holds few."""

from pika import spec

from harness import wire
from harness.amqp import (
    Inbox,
    bodies_of,
    get_all,
    message_count,
    numbered,
    publish,
    round_trip,
    wait_for_consumer_count,
    wait_for_message_count,
)


def pause_until_noticed(paused, witness):
    paused.freeze()
    witness.wait_for_metric("warren_cluster_nodes_up", 2)
    paused.thaw()
    witness.wait_for_metric("warren_cluster_nodes_up", 3)


def test_consumer_and_its_auto_delete_queue_outlast_a_pause_of_either_node(cluster, clients):
    home, other, witness = cluster
    publisher = clients.publisher(witness.amqp)
    clients.channel(home.amqp).queue_declare("work", durable=True, auto_delete=True)
    consumer = clients.channel(other.amqp)
    consumer.basic_qos(prefetch_count=1)
    inbox = Inbox(consumer, "work")
    publish(publisher, "work", numbered(3))

    for paused, body in zip([other, home], numbered(2), strict=True):
        (held,) = inbox.take(1)
        pause_until_noticed(paused, witness)
        consumer.basic_ack(held.tag)
        assert (held.body, held.redelivered) == (body, False)

    assert bodies_of(inbox.take(1)) == numbered(3)[2:]


def test_deliveries_of_a_channel_that_gave_up_are_requeued_when_it_returns(cluster, clients):
    home, other, _ = cluster
    clients.channel(home.amqp).queue_declare("work", durable=True)
    channel = clients.publisher(other.amqp)
    publish(channel, "work", numbered(10))
    inbox = Inbox(channel, "work")
    inbox.take(10)

    home.freeze()
    inbox.wait_until_cancelled()
    home.thaw()
    cluster.wait_until_settled()
    publish(channel, "work", [b"later"])

    assert bodies_of(get_all(channel, "work")) == [*numbered(10), b"later"]


def test_stopping_a_node_does_not_make_a_queue_delete_itself(node, clients):
    channel = clients.publisher(node.amqp)
    channel.queue_declare("work", durable=True, auto_delete=True)
    publish(channel, "work", numbered(5))
    Inbox(channel, "work").take(5)

    node.terminate()

    assert bodies_of(get_all(clients.channel(node.start().amqp), "work")) == numbered(5)


def test_many_consumers_that_never_read_leave_large_messages_in_the_queue(node, clients):
    count = 400
    channel = clients.publisher(node.amqp)
    channel.queue_declare("work")
    publish(channel, "work", numbered(count, 256 * 1024), properties=None)

    stalled = clients.raw(node.amqp).open()
    consumes = (spec.Basic.Consume(queue="work", consumer_tag=str(tag)) for tag in range(count))
    stalled.send_bytes(b"".join(wire.method_frame(1, method) for method in consumes))
    wait_for_consumer_count(channel, "work", count)
    round_trip(channel)

    assert message_count(channel, "work") > count // 2


def test_frozen_client_that_is_owed_a_large_reply_misses_its_heartbeats(node, clients):
    channel = clients.publisher(node.amqp)
    channel.queue_declare("work")
    publish(channel, "work", [bytes(48 << 20)], properties=None)

    frozen = clients.raw(node.amqp).open(heartbeat=1)
    frozen.send(spec.Basic.Get(queue="work"))

    wait_for_message_count(channel, "work", 0)
    wait_for_message_count(channel, "work", 1)
