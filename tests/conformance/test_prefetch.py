"""Limits on unacked deliveries, per consumer and per channel."""

import collections

import pytest

from harness.amqp import (
    Inbox,
    bodies_of,
    connection_error,
    get,
    numbered,
    publish,
    wait_for_message_count,
)

pytestmark = pytest.mark.also_mirrored

BACKLOG = 10

either_scope = pytest.mark.parametrize("is_global", [False, True], ids=["per-consumer", "global"])


@pytest.fixture
def backlog(publisher, queue):
    publish(publisher, queue, numbered(BACKLOG))
    return queue


@pytest.fixture
def other_backlog(publisher, other_queue):
    publish(publisher, other_queue, numbered(BACKLOG))
    return other_queue


@either_scope
def test_each_settlement_makes_room_for_one_delivery(consumer, backlog, is_global):
    consumer.basic_qos(prefetch_count=3, global_qos=is_global)
    inbox = Inbox(consumer, backlog)
    assert bodies_of(inbox.take_exactly(3)) == [b"0", b"1", b"2"]

    consumer.basic_ack(2)
    assert bodies_of(inbox.take_exactly(1)) == [b"3"]
    consumer.basic_reject(1, requeue=False)
    assert bodies_of(inbox.take_exactly(1)) == [b"4"]
    consumer.basic_ack(5, multiple=True)
    assert bodies_of(inbox.take_exactly(3)) == [b"5", b"6", b"7"]


def test_requeued_message_is_the_next_delivery(consumer, backlog):
    consumer.basic_qos(prefetch_count=1)
    inbox = Inbox(consumer, backlog)
    consumer.basic_nack(inbox.take(1)[0].tag)

    assert bodies_of(inbox.take_exactly(1)) == [b"0"]


@either_scope
def test_prefetch_0_is_no_limit(consumer, backlog, is_global):
    consumer.basic_qos(prefetch_count=1, global_qos=is_global)
    consumer.basic_qos(prefetch_count=0, global_qos=is_global)

    assert bodies_of(Inbox(consumer, backlog).take_exactly(BACKLOG)) == numbered(BACKLOG)


@either_scope
def test_consumer_without_acks_is_not_limited(consumer, backlog, is_global):
    consumer.basic_qos(prefetch_count=1, global_qos=is_global)

    inbox = Inbox(consumer, backlog, auto_ack=True)
    assert bodies_of(inbox.take_exactly(BACKLOG)) == numbered(BACKLOG)


@either_scope
def test_get_is_neither_limited_nor_counted(consumer, backlog, is_global):
    consumer.basic_qos(prefetch_count=1, global_qos=is_global)
    assert [get(consumer, backlog).body for _ in range(2)] == [b"0", b"1"]

    inbox = Inbox(consumer, backlog)
    assert bodies_of(inbox.take_exactly(1)) == [b"2"]
    consumer.basic_ack(1)
    inbox.take_exactly(0)


@either_scope
def test_full_consumer_leaves_the_rest_to_others(home, consumer, backlog, is_global):
    consumer.basic_qos(prefetch_count=1, global_qos=is_global)
    Inbox(consumer, backlog).take_exactly(1)

    assert bodies_of(Inbox(home, backlog).take_exactly(BACKLOG - 1)) == numbered(BACKLOG)[1:]


@either_scope
def test_recover_makes_room(consumer, backlog, is_global):
    consumer.basic_qos(prefetch_count=2, global_qos=is_global)
    inbox = Inbox(consumer, backlog)
    inbox.take_exactly(2)

    consumer.basic_recover(requeue=True)
    assert len(inbox.take_exactly(2)) == 2


def test_each_consumer_has_its_own_prefetch(consumer, backlog, other_backlog):
    consumer.basic_qos(prefetch_count=2)
    inbox = Inbox(consumer, backlog, backlog, other_backlog)

    shares = collections.Counter(each.method.consumer_tag for each in inbox.take_exactly(6))
    assert shares == dict.fromkeys(inbox.tags, 2)


def test_per_consumer_prefetch_applies_to_later_consumers_only(consumer, backlog, other_backlog):
    consumer.basic_qos(prefetch_count=1)
    earlier = Inbox(consumer, backlog)
    earlier.take_exactly(1)

    consumer.basic_qos(prefetch_count=3)
    assert len(Inbox(consumer, other_backlog).take_exactly(3)) == 3
    consumer.basic_ack(1)
    assert len(earlier.take_exactly(1)) == 1


def test_global_prefetch_is_shared_across_queues(consumer, backlog, other_backlog):
    consumer.basic_qos(prefetch_count=4, global_qos=True)
    inbox = Inbox(consumer, backlog, other_backlog)

    received = []
    for _ in range(2 * BACKLOG // 4):
        received += inbox.take_exactly(4)
        consumer.basic_ack(received[-1].tag, multiple=True)
    assert sorted(bodies_of(received)) == sorted(numbered(BACKLOG) * 2)


def test_idle_queue_does_not_hold_back_global_prefetch(publisher, consumer, queue, other_queue):
    consumer.basic_qos(prefetch_count=3, global_qos=True)
    inbox = Inbox(consumer, queue, other_queue)

    for busy in (other_queue, queue):
        publish(publisher, busy, numbered(3))
        deliveries = inbox.take_exactly(3)
        assert {each.method.routing_key for each in deliveries} == {busy}
        consumer.basic_ack(0, multiple=True)


def test_global_prefetch_does_not_reach_other_channels(consumer, backlog):
    consumer.basic_qos(prefetch_count=1, global_qos=True)

    assert len(Inbox(consumer.connection.channel(), backlog).take_exactly(BACKLOG)) == BACKLOG


def test_raising_global_prefetch_delivers_more_at_once(consumer, backlog, other_backlog):
    consumer.basic_qos(prefetch_count=2, global_qos=True)
    inbox = Inbox(consumer, backlog, other_backlog)
    inbox.take_exactly(2)

    consumer.basic_qos(prefetch_count=5, global_qos=True)
    assert len(inbox.take_exactly(3)) == 3
    consumer.basic_qos(prefetch_count=0, global_qos=True)
    assert len(inbox.take_exactly(2 * BACKLOG - 5)) == 2 * BACKLOG - 5


def test_lowering_global_prefetch_pauses_until_enough_is_settled(consumer, backlog):
    consumer.basic_qos(prefetch_count=4, global_qos=True)
    inbox = Inbox(consumer, backlog)
    inbox.take_exactly(4)

    consumer.basic_qos(prefetch_count=2, global_qos=True)
    consumer.basic_ack(2, multiple=True)
    inbox.take_exactly(0)
    consumer.basic_ack(3)
    assert bodies_of(inbox.take_exactly(1)) == [b"4"]


def test_global_prefetch_reaches_a_running_consumer(publisher, consumer, queue):
    inbox = Inbox(consumer, queue)
    consumer.basic_qos(prefetch_count=2, global_qos=True)
    inbox.take_exactly(0)
    publish(publisher, queue, numbered(5))

    assert bodies_of(inbox.take_exactly(2)) == numbered(2)


def test_both_limits_apply_together(consumer, backlog, other_backlog):
    consumer.basic_qos(prefetch_count=2)
    consumer.basic_qos(prefetch_count=3, global_qos=True)

    assert len(Inbox(consumer, backlog).take_exactly(2)) == 2
    assert len(Inbox(consumer, other_backlog).take_exactly(1)) == 1


@either_scope
def test_messages_beyond_the_limit_stay_in_the_queue(home, consumer, backlog, is_global):
    consumer.basic_qos(prefetch_count=3, global_qos=is_global)
    Inbox(consumer, backlog).take_exactly(3)

    wait_for_message_count(home, backlog, BACKLOG - 3)
    assert not get(home, backlog).redelivered


def test_prefetch_size_is_not_implemented(consumer):
    with connection_error(540, "NOT_IMPLEMENTED - prefetch_size!=0 (1024)"):
        consumer.basic_qos(prefetch_size=1024)
