"""A mirrored queue's answers stay true while its leader stops, sleeps or changes."""

from pika import spec

from harness.amqp import Inbox, bodies_of, get_all, numbered, publish
from harness.operations import assert_holds, declare, wait_for_replicas


def test_clean_stop_keeps_every_ack_and_flags_nothing_new(node, clients):
    declare(clients, node, "orders")
    clients.fill(node.amqp, "orders", numbered(20))
    channel = clients.channel(node.amqp)
    tags = [channel.basic_get("orders")[0].delivery_tag for _ in range(5)]
    channel.basic_ack(tags[-1], multiple=True)
    channel.close()

    node.terminate()
    left = get_all(clients.channel(node.start().amqp), "orders")
    assert bodies_of(left) == numbered(20)[5:]
    assert not any(delivery.redelivered for delivery in left)


def test_leader_that_has_slept_through_an_election_cannot_call_its_queue_empty(cluster, clients):
    sleeper, other, _ = cluster
    declare(clients, sleeper, "orders")
    wait_for_replicas(cluster)
    deleter = clients.raw(sleeper.amqp).open()

    sleeper.freeze()
    publish(clients.publisher(other.amqp), "orders", numbered(5))
    deleter.send(spec.Queue.Delete(queue="orders", if_empty=True))
    sleeper.thaw()

    assert deleter.read_method().reply_code == 406
    assert_holds(clients, other, "orders", numbered(5))


def test_queue_stays_in_use_while_its_consumer_looks_for_the_new_leader(cluster, clients):
    leader, near, far = cluster
    declare(clients, leader, "orders")
    Inbox(clients.channel(far.amqp), "orders")
    publish(clients.publisher(near.amqp), "orders", [b"held"])
    deleter = clients.raw(near.amqp).open()

    leader.kill()
    deleter.send(spec.Queue.Delete(queue="orders", if_unused=True))
    assert deleter.read_method().reply_code == 406
