"""Three nodes act as one broker, through crashes and restarts."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika import spec
from pika.exceptions import NackError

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
    wait_for_consumer_count,
    wait_for_message_count,
)
from harness.ports import is_listening
from harness.waiting import wait_until


def declare_orders(channel):
    channel.exchange_declare("shop", "topic", durable=True)
    channel.queue_declare("orders", durable=True)
    channel.queue_bind("orders", "shop", "order.*")


def test_confirmed_messages_survive_killing_all_nodes_and_any_boot_order(cluster, clients):
    home, publisher, consumer = cluster
    declare_orders(clients.channel(home.amqp))

    for order in [(0, 1, 2), (2, 1, 0), (1, 0, 2)]:
        bodies = [b"%r %s" % (order, body) for body in numbered(200)]
        clients.fill(publisher.amqp, "orders", bodies)
        cluster.kill()
        cluster.start(order)

        assert is_routed(clients.publisher(publisher.amqp), "shop", "order.new")
        channel = clients.channel(consumer.amqp)
        deliveries = Inbox(channel, "orders").take_exactly(len(bodies) + 1)
        assert bodies_of(deliveries) == [*bodies, b"probe"]

        # A kill may forget acks, so each round starts from a new queue.
        channel.queue_delete("orders")
        declare_orders(clients.channel(home.amqp))


def test_publish_on_another_node_never_misses_a_new_binding(cluster, clients):
    channels = [clients.publisher(node.amqp) for node in cluster]
    channels[0].queue_declare("target", durable=True)

    missed = []
    for number in range(1000):
        binder, publisher = channels[number % 3], channels[(number + 1) % 3]
        binder.queue_bind("target", "amq.direct", str(number))
        if not is_routed(publisher, "amq.direct", str(number)):
            missed.append(number)

    assert missed == []
    assert message_count(channels[2], "target") == 1000


def test_concurrent_declares_of_one_name_give_one_queue(cluster, clients):
    names = [f"contested-{number}" for number in range(20)]
    barrier = threading.Barrier(len(cluster), timeout=30)

    def declare_and_publish(node, client):
        client.call(spec.Confirm.Select())
        for tag, name in enumerate(names, 1):
            barrier.wait()
            client.call(spec.Queue.Declare(queue=name, durable=True))
            client.publish(name, node.name.encode())
            client.expect_acks([tag])

    with ThreadPoolExecutor(len(cluster)) as pool:
        list(
            pool.map(
                declare_and_publish, cluster, [clients.raw(node.amqp).open() for node in cluster]
            )
        )

    channels = [clients.channel(node.amqp) for node in cluster]
    for name in names:
        assert [message_count(channel, name) for channel in channels] == [3, 3, 3]
        assert sorted(bodies_of(get_all(channels[0], name))) == [
            node.name.encode() for node in cluster
        ]


def test_durable_queue_keeps_its_name_and_bindings_while_its_home_is_down(cluster, clients):
    home, second, third = cluster
    declare_orders(clients.channel(home.amqp))
    publisher = clients.publisher(second.amqp)
    inbox = Inbox(clients.channel(third.amqp), "orders")
    publish(publisher, "orders", [b"before"])
    inbox.take(1)

    home.kill()
    inbox.wait_until_cancelled()
    cluster.wait_until_settled()

    # A nack without a return shows that the message was still routed.
    for exchange, key in [("", "orders"), ("shop", "order.new")]:
        with pytest.raises(NackError) as nack:
            publisher.basic_publish(exchange, key, b"refused", mandatory=True)
        assert nack.value.messages == []

    intruder = clients.raw(third.amqp).open()
    intruder.send(spec.Queue.Declare(queue="orders", durable=True))
    assert intruder.expect(spec.Channel.Close).reply_code == 404

    cluster.start()
    publisher.basic_publish("shop", "order.new", b"after")
    before, after = get_all(inbox.channel, "orders")
    assert (before.body, before.redelivered, after.body) == (b"before", True, b"after")


def test_frozen_home_gets_publishes_nacked_and_rejoins_when_thawed(cluster, clients):
    home, second, _ = cluster
    declare_orders(clients.channel(home.amqp))
    publisher = clients.publisher(second.amqp)
    publish(publisher, "orders", [b"before"])

    home.freeze()
    with pytest.raises(NackError):
        publish(publisher, "orders", [b"in doubt"])
    second.wait_for_metric("warren_cluster_nodes_up", 2)
    publisher.exchange_declare("declared-meanwhile", durable=True)

    home.thaw()
    cluster.wait_until_settled()
    publish(publisher, "orders", [b"after"])
    channel = clients.channel(home.amqp)
    wait_until(lambda: exchange_exists(channel, "declared-meanwhile"), "the home to catch up")
    assert bodies_of(get_all(channel, "orders")) in (
        [b"before", b"after"],
        [b"before", b"in doubt", b"after"],
    )


def test_deliveries_held_on_a_killed_node_are_requeued(cluster, clients):
    home, second, third = cluster
    channel = clients.channel(home.amqp)
    declare_orders(channel)
    clients.fill(second.amqp, "orders", numbered(5))
    Inbox(clients.channel(third.amqp), "orders").take(5)

    third.kill()
    wait_for_consumer_count(channel, "orders", 0)
    wait_for_message_count(channel, "orders", 5)
    again = get_all(channel, "orders")
    assert bodies_of(again) == numbered(5)
    assert all(delivery.redelivered for delivery in again)


def test_transient_queues_go_with_their_home(cluster, clients):
    home, second, _ = cluster
    owner, publisher = clients.channel(home.amqp), clients.publisher(second.amqp)
    for name, exclusive in [("transient", False), ("exclusive", True)]:
        owner.queue_declare(name, exclusive=exclusive)
        owner.queue_bind(name, "amq.direct", "key")

    home.kill()
    wait_until(lambda: not queue_exists(publisher, "transient"), "the queue to be hidden")
    assert not is_routed(publisher, "amq.direct", "key")
    publisher.queue_declare("transient")
    publish(publisher, "transient", [b"new home"])

    cluster.start()
    channel = clients.channel(home.amqp)
    assert not queue_exists(channel, "exclusive")
    assert not is_routed(publisher, "amq.direct", "key")
    assert get(channel, "transient").body == b"new home"


def test_returning_node_has_caught_up_before_it_serves(cluster, clients):
    absent, second, _ = cluster
    declare_orders(clients.channel(absent.amqp))
    channel = clients.channel(second.amqp)
    channel.exchange_declare("deleted", durable=True)
    absent.terminate()

    channel.exchange_delete("deleted")
    channel.queue_delete("orders")
    channel.queue_declare("new", durable=True)
    channel.queue_bind("new", "shop", "new.*")

    publisher = clients.publisher(absent.start().amqp)
    assert not exchange_exists(publisher, "deleted")
    assert not queue_exists(publisher, "orders")
    assert is_routed(publisher, "shop", "new.thing")


def test_node_without_a_majority_names_whom_it_awaits_until_forced(cluster, clients):
    survivor, *others = cluster
    declare_orders(clients.channel(survivor.amqp))
    clients.fill(survivor.amqp, "orders", [b"kept"])
    cluster.kill()

    survivor.spawn()
    survivor.wait_for(lambda: '"waiting"' in survivor.get("/health/ready")[1], "a verdict")
    status, body = survivor.get("/health/ready")
    assert status == 503
    assert sorted(json.loads(body)["awaited"]) == [node.name for node in others]
    assert "--force-boot" in body
    for text in ["--force-boot", *(node.name for node in others)]:
        survivor.wait_for_log(text)
    assert not is_listening(survivor.amqp)

    survivor.terminate()
    survivor.start("--force-boot")
    assert get(clients.channel(survivor.amqp), "orders").body == b"kept"


def test_two_nodes_of_three_boot_without_the_third(cluster, clients):
    declare_orders(clients.channel(cluster[1].amqp))
    cluster.kill()

    cluster.start(order=(2, 1))
    assert is_routed(clients.publisher(cluster[2].amqp), "shop", "order.new")


def test_new_node_joins_through_one_member(fleet, cluster, clients):
    declare_orders(clients.channel(cluster[0].amqp))
    newcomer = fleet.node(**cluster[0].settings)
    newcomer.join([cluster[1]])
    cluster.append(newcomer)

    cluster.start()
    assert is_routed(clients.publisher(newcomer.amqp), "shop", "order.new")


def test_wrong_secret_is_refused_and_logged_on_both_sides(fleet):
    right, wrong = fleet.cluster(2)
    wrong.settings["cluster_secret"] = "an-entirely-different-one"
    right.spawn()
    wrong.spawn()

    for node in (right, wrong):
        node.wait_for_log("secret")
    for node in (right, wrong):
        assert node.readiness() == 503
        assert node.settings["cluster_secret"] not in node.log()
