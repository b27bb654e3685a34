"""Policies change running queues and exchanges, and `ha-mode` mirrors local queues."""

import pytest

from harness.amqp import (
    QUORUM,
    Inbox,
    bodies_of,
    channel_error,
    drain,
    get_all,
    is_routed,
    numbered,
    publish,
    queue_exists,
    wait_for_message_count,
)
from harness.management import Api
from harness.operations import assert_holds, status, wait_for_replicas
from harness.waiting import wait_for_value, wait_until

ALL_NODES = {"ha-mode": "all", "ha-sync-mode": "automatic"}
BOTH_TYPES = pytest.mark.parametrize("arguments", [{}, QUORUM], ids=["classic", "quorum"])


def capacity(publisher, queue):
    """How many of ten messages the queue keeps."""
    publish(publisher, queue, numbered(10))
    return len(get_all(publisher, queue))


def voters(node):
    """The names of the voting nodes of each mirrored queue."""
    return {
        queue["name"]: {replica["node"] for replica in queue["replicas"] if replica["voter"]}
        for queue in status(node)["queues"]
    }


def wait_for_voters(node, **queues):
    wanted = {queue: {voter.name for voter in nodes} for queue, nodes in queues.items()}
    wait_for_value(lambda: voters(node), wanted, "the voters")


@BOTH_TYPES
def test_policy_reaches_a_running_queue_from_another_node_and_leaves_it(
    cluster, clients, arguments
):
    clients.channel(cluster[0].amqp).queue_declare("work", durable=True, arguments=arguments)
    publisher, api = clients.publisher(cluster[1].amqp), Api(cluster[2])
    publisher.queue_declare("dead", durable=True)
    publish(publisher, "work", numbered(5))

    route = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    api.set_policy("short", "^work$", {"max-length": 2, **route})
    assert bodies_of(drain(publisher, "dead", 3)) == numbered(3)
    assert bodies_of(drain(publisher, "work", 2)) == numbered(5)[3:]

    api.delete("policies/%2F/short")
    assert capacity(publisher, "work") == 10


def test_kept_dead_letters_go_with_the_policy_that_named_their_exchange(node, clients):
    publisher, api = clients.publisher(node.amqp), Api(node)
    api.set_policy("lost", "^work$", {"max-length": 0, "dead-letter-exchange": "missing"})
    publisher.queue_declare("work", durable=True)
    publish(publisher, "work", numbered(3))
    node.wait_for_metric("warren_dead_letters_waiting", 3)

    api.delete("policies/%2F/lost")
    node.wait_for_metric("warren_dead_letters_waiting", 0)


def test_one_policy_applies_by_pattern_type_and_priority(node, clients):
    api, publisher = Api(node), clients.publisher(node.amqp)
    api.set_policy("base", "^a", {"max-length": 1})
    api.set_policy("quorum", "^a", {"max-length": 2}, apply_to="quorum_queues", priority=1)
    api.set_policy("named", "named", {"expires": 600_000}, apply_to="classic_queues", priority=2)
    api.set_policy("exchanges", "", {"max-length": 4}, apply_to="exchanges", priority=3)
    api.set_policy("streams", "", {"max-length": 5, "max-age": "1D"}, priority=4)

    expected = {"a": 1, "a-quorum": 2, "a-named": 10, "a-named-quorum": 2, "b": 10}
    for name in expected:
        publisher.queue_declare(name, durable=True, arguments=QUORUM if "quorum" in name else {})
    assert {name: capacity(publisher, name) for name in expected} == expected


def test_lowest_of_argument_policy_and_operator_policy_counts_after_a_restart(node, clients):
    api, channel = Api(node), clients.channel(node.amqp)
    channel.queue_declare("own", durable=True, arguments={"x-max-length": 2})
    channel.queue_declare("regular", durable=True, arguments={"x-max-length": 9})
    channel.queue_declare("operator", durable=True)
    api.set_policy("low", "own|regular", {"max-length": 3})
    api.set_policy("high", "operator", {"max-length": 8})
    api.set_policy("cap", "", {"max-length": 4}, kind="operator-policies")

    node.kill()
    publisher = clients.publisher(node.start().amqp)
    assert [capacity(publisher, name) for name in ["own", "regular", "operator"]] == [2, 3, 4]


@BOTH_TYPES
def test_policy_expires_new_messages_and_idle_queues(node, clients, arguments):
    api, publisher = Api(node), clients.publisher(node.amqp)
    publisher.queue_declare("q", durable=True, arguments=arguments)

    api.set_policy("p", "", {"message-ttl": 50})
    publish(publisher, "q", numbered(3))
    wait_for_message_count(publisher, "q", 0)

    api.set_policy("p", "", {"expires": 50})
    node.wait_for_metric("warren_queues", 0)


def test_policy_gives_an_exchange_its_alternate_unless_it_has_one(node, clients):
    api, publisher = Api(node), clients.publisher(node.amqp)
    publisher.queue_declare("strays", durable=True)
    publisher.queue_bind("strays", "amq.fanout")
    publisher.exchange_declare("x-own", arguments={"alternate-exchange": "amq.topic"})
    publisher.exchange_declare("x")
    assert not is_routed(publisher, "x")

    api.set_policy("p", "^x", {"alternate-exchange": "amq.fanout"})
    assert not is_routed(publisher, "x-own")
    assert is_routed(publisher, "x")

    api.delete("policies/%2F/p")
    assert not is_routed(publisher, "x")


def test_policy_spreads_the_leaders_of_new_quorum_queues(cluster, clients):
    Api(cluster[0]).set_policy("p", "", {"queue-leader-locator": "balanced"})
    channel = clients.channel(cluster[0].amqp)
    for name in "abc":
        channel.queue_declare(name, durable=True, arguments=QUORUM)

    leaders = {queue["leader"] for queue in status(cluster[0])["queues"]}
    assert leaders == {node.name for node in cluster}


def test_queue_is_converted_while_in_use_and_outlives_its_first_node(cluster, clients):
    home, near, far = cluster
    clients.channel(home.amqp).queue_declare("q", durable=True)
    publisher, bodies = clients.publisher(near.amqp), numbered(60)
    consumer = clients.channel(far.amqp)
    consumer.basic_qos(prefetch_count=10)
    inbox = Inbox(consumer, "q")
    publish(publisher, "q", bodies[:30])
    held = inbox.take(10)

    Api(far).set_policy("ha", "^q$", ALL_NODES)
    publish(publisher, "q", bodies[30:])
    wait_for_replicas(cluster)
    home.kill()

    for _ in range(50):
        consumer.basic_ack(held[-1].tag, multiple=True)
        held += inbox.take(1)
    assert bodies_of(held) == bodies


def test_converted_queue_keeps_its_declared_type_and_its_replicas(cluster, clients):
    api, channel = Api(cluster[0]), clients.publisher(cluster[0].amqp)
    channel.queue_declare("q", durable=True)
    channel.queue_declare("exclusive", durable=True, exclusive=True)
    channel.queue_declare("transient")
    publish(channel, "q", numbered(3))
    api.set_policy("ha", "", ALL_NODES)
    wait_for_voters(cluster[0], q=cluster)

    api.delete("policies/%2F/ha")
    cluster.kill()
    wait_for_voters(cluster.start()[0], q=cluster)

    channel = clients.channel(cluster[1].amqp)
    assert channel.queue_declare("q", durable=True).method.message_count == 3
    with channel_error(
        406,
        "PRECONDITION_FAILED - inequivalent arg 'x-queue-type' for queue 'q' in vhost '/': "
        "received 'quorum' but current is 'classic'",
    ):
        channel.queue_declare("q", durable=True, arguments=QUORUM)


def test_replicas_grow_to_the_count_or_the_nodes_and_never_shrink(cluster, clients):
    home, second, third = cluster
    api, channel = Api(home), clients.channel(home.amqp)
    channel.queue_declare("old", durable=True)

    api.set_policy("ha", "", {"ha-mode": "nodes", "ha-params": [third.name, "unknown"]})
    channel.queue_declare("new", durable=True)
    wait_for_voters(home, old=[home, third], new=[home, third])

    api.set_policy("ha", "", {"ha-mode": "exactly", "ha-params": 3})
    wait_for_voters(home, old=cluster, new=cluster)

    api.set_policy("ha", "", {"ha-mode": "exactly", "ha-params": 1})
    clients.channel(second.amqp).queue_declare("last", durable=True)
    wait_for_voters(home, old=cluster, new=cluster, last=[second])


def test_queue_whose_node_was_down_is_converted_when_it_boots(cluster, clients):
    home, other, _ = cluster
    clients.channel(home.amqp).queue_declare("q", durable=True)
    clients.fill(home.amqp, "q", numbered(100))
    home.kill()

    Api(other).set_policy("ha", "", ALL_NODES)
    wait_for_voters(cluster.start()[1], q=cluster)
    wait_for_replicas(cluster)
    home.kill()
    assert_holds(clients, other, "q", numbered(100))


def test_deletions_that_race_with_conversions_are_final_and_keep_their_conditions(cluster, clients):
    publisher, deleter = clients.publisher(cluster[0].amqp), clients.channel(cluster[1].amqp)
    names = [f"q{number}" for number in range(80)]
    for name in names:
        publisher.queue_declare(name, durable=True)
        publish(publisher, name, [b"kept"])

    Api(cluster[2]).set_policy("ha", "", ALL_NODES)
    for name in names:
        with channel_error(406, f"PRECONDITION_FAILED - queue '{name}' in vhost '/' not empty"):
            deleter.connection.channel().queue_delete(name, if_empty=True)
        assert deleter.queue_delete(name).method.message_count == 1

    cluster.kill()
    assert [node.metric("warren_queues") for node in cluster.start()] == [0, 0, 0]


def test_mirrored_auto_delete_queue_goes_with_its_last_consumer(cluster, clients):
    channel = clients.channel(cluster[0].amqp)
    channel.queue_declare("q", durable=True, auto_delete=True)
    inbox = Inbox(clients.channel(cluster[1].amqp), "q")
    Api(cluster[0]).set_policy("ha", "", ALL_NODES)
    wait_for_voters(cluster[0], q=cluster)
    assert queue_exists(channel, "q")

    inbox.channel.close()
    wait_until(lambda: not queue_exists(channel, "q"), "the queue to go")
