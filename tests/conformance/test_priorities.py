"""The order in which messages of different priorities leave a queue."""

import pytest

from harness.amqp import Inbox, bodies_of, drain, get, get_all, persistent, publish

# RabbitMQ's quorum queues refuse `x-max-priority`.
strict = pytest.mark.warren_only(on="quorum")


def publish_with(publisher, queue, priorities):
    """Each body is the message's index in `priorities`."""
    for index, priority in enumerate(priorities):
        publish(publisher, queue, [b"%d" % index], persistent(priority=priority))


def indexes(deliveries):
    return [int(body) for body in bodies_of(deliveries)]


@strict
@pytest.mark.parametrize(
    ("maximum", "priorities", "order"),
    [
        pytest.param(5, [1, 5, 3, 5, 1, 0], [1, 3, 2, 0, 4, 5], id="highest-then-oldest"),
        pytest.param(5, [0, None, 0, 1], [3, 0, 1, 2], id="absent-is-0"),
        pytest.param(3, [3, 200, 2, 4], [0, 1, 3, 2], id="capped"),
        pytest.param(255, [0, 127, 255, 128, 254], [2, 4, 3, 1, 0], id="up-to-255"),
        pytest.param(0, [0, 1, 9], [1, 2, 0], id="maximum-0-is-1"),
    ],
)
def test_higher_priority_leaves_first(declare, publisher, consumer, maximum, priorities, order):
    queue = declare(max_priority=maximum)
    publish_with(publisher, queue, priorities)

    deliveries = Inbox(consumer, queue).take_exactly(len(order))
    assert indexes(deliveries) == order
    assert [it.properties.priority for it in deliveries] == [priorities[index] for index in order]


def test_classic_queue_without_a_maximum_ignores_priorities(publisher, consumer, queue):
    publish_with(publisher, queue, [0, 9, 5])

    assert indexes(get_all(consumer, queue)) == [0, 1, 2]


@strict
def test_urgent_message_overtakes_the_backlog_of_a_running_consumer(
    declare, clients, broker, publisher, consumer
):
    queue = declare(max_priority=9)
    clients.fill(broker.publisher, queue, [b"backlog"] * 1000)
    consumer.basic_qos(prefetch_count=1)
    inbox = Inbox(consumer, queue)
    (held,) = inbox.take(1)

    publish(publisher, queue, [b"urgent"], persistent(priority=1))
    consumer.basic_ack(held.tag)
    assert bodies_of(inbox.take_exactly(1)) == [b"urgent"]


@strict
def test_requeued_message_returns_to_its_place_in_its_priority(declare, publisher, consumer):
    queue = declare(max_priority=9)
    publish_with(publisher, queue, [1, 1, 5])
    held = [get(consumer, queue), get(consumer, queue)]
    publish(publisher, queue, [b"3"], persistent(priority=3))
    consumer.basic_nack(held[-1].tag, multiple=True)

    deliveries = drain(consumer, queue, 4)
    assert indexes(deliveries) == [2, 3, 0, 1]
    assert [it.redelivered for it in deliveries] == [True, False, True, False]


@strict
def test_counts_and_purge_cover_every_priority(declare, publisher, consumer):
    queue = declare(max_priority=9)
    publish_with(publisher, queue, [0, 4, 9, 9])

    assert get(consumer, queue).method.message_count == 3
    assert consumer.queue_purge(queue).method.message_count == 3
    assert get(consumer, queue) is None


@strict
def test_full_priority_queue_drops_what_would_leave_next(
    declare, publisher, consumer, dead, to_dead
):
    queue = declare(max_priority=9, max_length=2, **to_dead)
    publish_with(publisher, queue, [1, 9, 5])

    assert indexes(drain(consumer, dead, 1)) == [1]
    assert indexes(get_all(consumer, queue)) == [2, 0]


@strict
def test_queue_ttl_covers_every_priority(declare, publisher, consumer, dead, to_dead):
    queue = declare(max_priority=9, message_ttl=20, **to_dead)
    publish_with(publisher, queue, [0, 9, 4])

    assert sorted(indexes(drain(consumer, dead, 3))) == [0, 1, 2]


@pytest.mark.parametrize(
    ("priorities", "order"),
    [
        pytest.param([0] * 3 + [5] * 6, [3, 4, 0, 5, 6, 1, 7, 8, 2], id="two-for-one"),
        pytest.param([4, None, 0, 3], [0, 1, 2, 3], id="normal-up-to-4"),
        pytest.param([5, 255, 9], [0, 1, 2], id="high-from-5"),
        pytest.param([9] * 4 + [0], [0, 1, 2, 3, 4], id="normal-never-overtakes"),
    ],
)
def test_quorum_queue_has_two_levels(declare_quorum, publisher, consumer, priorities, order):
    queue = declare_quorum()
    publish_with(publisher, queue, priorities)

    assert indexes(Inbox(consumer, queue).take_exactly(len(order))) == order
