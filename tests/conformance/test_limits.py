"""Limits on a queue's length and size, and on how often a message is returned."""

import pytest
from pika import spec

from harness import wire
from harness.amqp import (
    Inbox,
    bodies_of,
    drain,
    get,
    get_all,
    is_accepted,
    message_count,
    numbered,
    persistent,
    publish,
    wait_and_get,
    wait_for_message_count,
)
from harness.raw import Field

# RabbitMQ's quorum queues take more than their limit before they refuse.
exact_limit = pytest.mark.warren_only(on="quorum")
# RabbitMQ's classic queues have no delivery limit.
delivery_limit = pytest.mark.warren_only(on="classic")


def outcomes(publisher, queue, bodies):
    return [is_accepted(publisher, queue, body) for body in bodies]


def requeue(channel, queue, times):
    """Takes and requeues a message, and returns each delivery."""
    deliveries = []
    for _ in range(times):
        deliveries.append(wait_and_get(channel, queue))
        channel.basic_nack(deliveries[-1].tag)
    return deliveries


@pytest.mark.parametrize(
    "settings",
    [
        {"max_length": 2},
        {"max_length": 2, "overflow": "drop-head"},
        {"max_length_bytes": 20},
        {"max_length": 2, "max_length_bytes": 1000},
        {"max_length": 1000, "max_length_bytes": 29},
    ],
    ids=["length", "named-mode", "bytes", "length-first", "bytes-first"],
)
def test_full_queue_drops_its_oldest(declare, publisher, consumer, dead, to_dead, settings):
    queue = declare(**settings, **to_dead)
    bodies = numbered(5, size=10)
    publish(publisher, queue, bodies, persistent(headers={"not counted": "x" * 100}))

    letters = drain(consumer, dead, 3)
    assert bodies_of(letters) == bodies[:3]
    assert all(letter.deaths == [(queue, "maxlen", 1)] for letter in letters)
    assert bodies_of(get_all(consumer, queue)) == bodies[3:]


def test_message_with_no_time_to_live_and_no_room_dies_of_the_limit(
    declare, publisher, consumer, dead, to_dead
):
    queue = declare(max_length=0, message_ttl=0, **to_dead)
    publish(publisher, queue, [b"body"])

    assert drain(consumer, dead, 1)[0].deaths == [(queue, "maxlen", 1)]


def test_burst_leaves_the_newest(declare, clients, broker, consumer):
    queue = declare(max_length=10)
    clients.fill(broker.publisher, queue, numbered(1000))

    assert bodies_of(get_all(consumer, queue)) == numbered(1000)[-10:]


def test_large_message_pushes_out_as_many_as_it_must(declare, publisher, consumer):
    queue = declare(max_length_bytes=10)
    publish(publisher, queue, [b"aaa", b"bbb", b"ccc", b"1234567"])
    assert message_count(consumer, queue) == 2

    publish(publisher, queue, [b"above the limit"])
    assert get_all(consumer, queue) == []


@pytest.mark.parametrize("settings", [{"max_length": 2}, {"max_length_bytes": 2}], ids=str)
def test_unacked_messages_do_not_count(declare, publisher, consumer, home, settings):
    queue = declare(**settings)
    consumer.basic_qos(prefetch_count=3)
    inbox = Inbox(consumer, queue)
    publish(publisher, queue, numbered(6))

    assert bodies_of(inbox.take_exactly(3)) == numbered(3)
    assert bodies_of(get_all(home, queue)) == [b"4", b"5"]


def test_burst_reaches_a_waiting_consumer_before_the_limit_applies(
    declare, clients, broker, consumer
):
    queue = declare(max_length=0)
    inbox = Inbox(consumer, queue)
    clients.fill(broker.publisher, queue, numbered(20))

    assert bodies_of(inbox.take_exactly(20)) == numbered(20)


def test_requeue_into_a_full_queue_drops_the_oldest(declare, publisher, consumer, dead, to_dead):
    queue = declare(max_length=2, **to_dead)
    publish(publisher, queue, [b"0"])
    held = get(consumer, queue)
    publish(publisher, queue, [b"1", b"2"])
    consumer.basic_reject(held.tag)

    (letter,) = drain(consumer, dead, 1)
    assert (letter.body, letter.deaths) == (b"0", [(queue, "maxlen", 1)])
    assert bodies_of(get_all(consumer, queue)) == [b"1", b"2"]


@exact_limit
@pytest.mark.parametrize("settings", [{"max_length": 2}, {"max_length_bytes": 2}], ids=str)
def test_reject_publish_nacks_until_there_is_room(
    declare, publisher, consumer, dead, to_dead, settings
):
    queue = declare(overflow="reject-publish", **settings, **to_dead)
    assert outcomes(publisher, queue, numbered(4)) == [True, True, False, False]

    get(consumer, queue)
    assert outcomes(publisher, queue, [b"4", b"5"]) == [True, False]
    assert bodies_of(get_all(consumer, queue)) == [b"1", b"4"]
    assert message_count(consumer, dead) == 0


@exact_limit
def test_reject_publish_takes_a_small_message_after_refusing_a_large_one(declare, publisher):
    queue = declare(max_length_bytes=5, overflow="reject-publish")

    assert outcomes(publisher, queue, [b"abc", b"def", b"gh", b""]) == [True, False, True, True]


@exact_limit
def test_reject_publish_is_exact_in_a_burst(declare, raw, consumer):
    queue = declare(max_length=10, overflow="reject-publish")
    raw.call(spec.Confirm.Select())
    frames = [raw.publish_frames(queue, body, wire.PERSISTENT_PROPERTIES) for body in numbered(50)]
    raw.send_bytes(b"".join(frames))

    answers = {}
    while len(answers) < 50:
        answer = raw.read_method()
        for tag in range(1 if answer.multiple else answer.delivery_tag, answer.delivery_tag + 1):
            answers.setdefault(tag, answer.NAME)
    assert [answers[tag] for tag in range(1, 51)] == ["Basic.Ack"] * 10 + ["Basic.Nack"] * 40
    assert bodies_of(get_all(consumer, queue)) == numbered(10)


@exact_limit
def test_reject_publish_drops_silently_without_confirms(declare, consumer):
    queue = declare(max_length=1, overflow="reject-publish")
    publish(consumer, queue, numbered(3))

    assert bodies_of(drain(consumer, queue, 1)) == [b"0"]


@exact_limit
def test_reject_publish_lets_a_requeue_exceed_the_limit(declare, publisher, consumer):
    queue = declare(max_length=1, overflow="reject-publish")
    publish(publisher, queue, [b"0"])
    held = get(consumer, queue)
    publish(publisher, queue, [b"1"])
    consumer.basic_reject(held.tag)

    assert bodies_of(drain(consumer, queue, 2)) == [b"0", b"1"]


@exact_limit
def test_one_full_queue_nacks_a_publish_that_others_keep(declare, publisher, consumer):
    full, other = declare(max_length=0, overflow="reject-publish"), declare("other")

    assert not is_accepted(publisher, full, b"body", persistent(headers={"CC": [other]}))
    assert bodies_of(drain(consumer, other, 1)) == [b"body"]


@pytest.mark.warren_only(on="quorum")
def test_reject_publish_dlx_nacks_and_dead_letters_the_newest(
    declare, publisher, consumer, dead, to_dead
):
    queue = declare(max_length=2, overflow="reject-publish-dlx", **to_dead)
    assert outcomes(publisher, queue, numbered(4)) == [True, True, False, False]

    letters = drain(consumer, dead, 2)
    assert bodies_of(letters) == [b"2", b"3"]
    assert all(letter.deaths == [(queue, "maxlen", 1)] for letter in letters)
    assert bodies_of(get_all(consumer, queue)) == [b"0", b"1"]


@delivery_limit
@pytest.mark.parametrize("limit", [0, 2])
def test_message_dies_when_returned_more_often_than_the_limit(
    declare, publisher, consumer, dead, to_dead, limit
):
    queue = declare(delivery_limit=limit, **to_dead)
    inbox = Inbox(consumer, queue)
    publish(publisher, queue, [b"poison"])
    for _ in range(limit + 1):
        consumer.basic_nack(inbox.take(1)[0].tag)

    assert drain(consumer, dead, 1)[0].deaths == [(queue, "delivery_limit", 1)]
    inbox.take_exactly(0)


@delivery_limit
def test_delivery_limit_without_a_dead_letter_exchange_drops(declare, publisher, consumer):
    queue = declare(delivery_limit=1)
    publish(publisher, queue, [b"poison"])
    requeue(consumer, queue, 2)
    publish(publisher, queue, [b"next"])

    assert wait_and_get(consumer, queue).body == b"next"


@delivery_limit
@pytest.mark.parametrize("ending", ["close", "recover", "reject"])
def test_every_kind_of_return_counts(declare, home, publisher, consumer, dead, to_dead, ending):
    queue = declare(delivery_limit=1, **to_dead)
    publish(publisher, queue, [b"poison"])
    for _ in range(2):
        channel = consumer.connection.channel()
        delivery = wait_and_get(channel, queue)
        if ending == "close":
            channel.close()
        elif ending == "recover":
            channel.basic_recover(requeue=True)
        else:
            channel.basic_reject(delivery.tag)

    assert drain(home, dead, 1)[0].deaths == [(queue, "delivery_limit", 1)]


def test_quorum_queue_says_how_often_a_message_was_returned(declare_quorum, publisher, raw):
    queue = declare_quorum(delivery_limit=2)
    publish(publisher, queue, [b"poison"])
    raw.call(spec.Basic.Consume(queue=queue))

    seen = []
    for _ in range(3):
        delivery = raw.expect(spec.Basic.Deliver)
        seen.append((delivery.redelivered, raw.read_content().typed_headers()))
        raw.send(spec.Basic.Nack(delivery.delivery_tag, requeue=True))
    assert seen == [
        (False, None),
        (True, {"x-delivery-count": Field("l", 1)}),
        (True, {"x-delivery-count": Field("l", 2)}),
    ]


def test_delivery_count_starts_again_in_the_next_queue(declare_quorum, publisher, consumer):
    second = declare_quorum("second")
    first = declare_quorum(
        "first", delivery_limit=1, dead_letter_exchange="", dead_letter_routing_key=second
    )
    publish(publisher, first, [b"poison"])
    requeue(consumer, first, 2)

    counts = [it.headers.get("x-delivery-count") for it in requeue(consumer, second, 2)]
    assert counts == [None, 1]


def test_classic_queue_has_no_delivery_count_and_no_default_limit(
    declare_as, publisher, consumer, to_dead
):
    queue = declare_as({}, **to_dead)
    publish(publisher, queue, [b"poison"])

    assert [it.headers for it in requeue(consumer, queue, 25)] == [{}] * 25


def test_quorum_queue_with_a_dead_letter_exchange_has_a_default_limit_of_20(
    declare_quorum, publisher, consumer, dead, to_dead
):
    queue = declare_quorum(**to_dead)
    publish(publisher, queue, [b"poison"])

    assert requeue(consumer, queue, 21)[-1].headers == {"x-delivery-count": 20}
    assert drain(consumer, dead, 1)[0].deaths == [(queue, "delivery_limit", 1)]


@pytest.mark.warren_only
def test_quorum_queue_without_a_dead_letter_exchange_has_no_default_limit(
    declare_quorum, publisher, consumer
):
    queue = declare_quorum()
    publish(publisher, queue, [b"poison"])

    assert requeue(consumer, queue, 25)[-1].headers == {"x-delivery-count": 24}


def test_delivery_limit_of_minus_one_lifts_the_default(
    declare_quorum, publisher, consumer, dead, to_dead
):
    queue = declare_quorum(delivery_limit=-1, **to_dead)
    publish(publisher, queue, [b"poison"])
    requeue(consumer, queue, 25)

    wait_for_message_count(consumer, queue, 1)
    assert message_count(consumer, dead) == 0
