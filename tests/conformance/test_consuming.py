"""Starting and cancelling consumers, and fetching single messages."""

import re

import pytest
from pika import spec

from harness import wire
from harness.amqp import (
    Inbox,
    bodies_of,
    channel_error,
    consumer_count,
    get,
    get_all,
    message_count,
    no_queue,
    numbered,
    publish,
    round_trip,
    wait_for_consumer_count,
    wait_for_message_count,
)

pytestmark = pytest.mark.also_mirrored


def in_exclusive_use(queue):
    return channel_error(403, f"ACCESS_REFUSED - queue '{queue}' in vhost '/' in exclusive use")


def test_delivery_names_its_consumer_exchange_and_key(home, publisher, consumer, exchange, queue):
    home.queue_bind(queue, exchange, "key")
    inbox = Inbox(consumer, queue, consumer_tag="mine")
    publisher.basic_publish(exchange, "key", b"body")

    (delivery,) = inbox.take_exactly(1)
    assert delivery.body == b"body"
    assert (delivery.method.consumer_tag, delivery.tag, delivery.redelivered) == ("mine", 1, False)
    assert (delivery.method.exchange, delivery.method.routing_key) == (exchange, "key")


def test_consume_ok_precedes_the_first_delivery(raw, publisher, queue):
    publish(publisher, queue, numbered(3))
    tag = raw.call(spec.Basic.Consume(queue=queue)).consumer_tag

    assert raw.expect(spec.Basic.Deliver).consumer_tag == tag


@pytest.mark.warren_only
def test_consume_ok_comes_first_even_with_a_cancel_right_behind(raw, publisher, queue):
    publish(publisher, queue, numbered(3))
    methods = [spec.Basic.Consume(queue=queue, consumer_tag="brief"), spec.Basic.Cancel("brief")]
    raw.send_bytes(b"".join(wire.method_frame(1, method) for method in methods))

    raw.expect(spec.Basic.ConsumeOk)


def test_empty_consumer_tags_are_generated(raw, queue):
    tags = [raw.call(spec.Basic.Consume(queue=queue)).consumer_tag for _ in range(2)]

    assert tags[0] != tags[1]
    assert all(re.fullmatch(r"amq\.ctag-[\w-]{22}", tag) for tag in tags), tags


def test_consumer_tag_in_use_on_the_channel_closes_the_connection(raw, queue, other_queue):
    raw.call(spec.Basic.Consume(queue=queue, consumer_tag="twice"))
    raw.send(spec.Basic.Consume(queue=other_queue, consumer_tag="twice"))

    raw.expect_connection_error(530, "NOT_ALLOWED - attempt to reuse consumer tag 'twice'")


def test_consumer_tag_is_free_on_other_channels_and_after_a_cancel(raw, home, queue):
    consume = spec.Basic.Consume(queue=queue, consumer_tag="same")
    raw.call(consume)
    raw.call(spec.Channel.Open(), channel=2)
    raw.call(consume, channel=2)
    assert raw.call(spec.Basic.Cancel("same")).consumer_tag == "same"
    raw.call(consume)

    assert consumer_count(home, queue) == 2


def test_no_wait_consume_and_cancel_take_effect_without_a_reply(raw, publisher, queue):
    publish(publisher, queue, [b"body"])
    raw.send(spec.Basic.Consume(queue=queue, consumer_tag="quiet", nowait=True))
    assert raw.expect(spec.Basic.Deliver).consumer_tag == "quiet"
    raw.read_content()

    raw.send(spec.Basic.Cancel("quiet", nowait=True))
    assert raw.call(spec.Queue.Declare(queue=queue, passive=True)).consumer_count == 0


def test_no_local_is_ignored(raw, queue):
    raw.call(spec.Basic.Consume(queue=queue, no_local=True))
    raw.publish(queue, b"mine")

    raw.expect(spec.Basic.Deliver)
    assert raw.read_content().body == b"mine"


@pytest.mark.parametrize("read", [Inbox, get], ids=["consume", "get"])
def test_reading_a_missing_queue_is_not_found(consumer, name, read):
    with no_queue(name):
        read(consumer, name)


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True), (True, True)])
def test_exclusive_consumer_shares_with_no_other(publisher, consumer, queue, first, second):
    Inbox(consumer, queue, exclusive=first)

    with in_exclusive_use(queue):
        Inbox(publisher, queue, exclusive=second)


def test_exclusive_consumer_does_not_stop_a_get(publisher, consumer, queue):
    consumer.basic_qos(prefetch_count=1)
    inbox = Inbox(consumer, queue, exclusive=True)
    publish(publisher, queue, numbered(2))

    assert bodies_of(inbox.take(1)) == [b"0"]
    assert get(publisher, queue).body == b"1"


def test_cancelled_exclusive_consumer_frees_the_queue(publisher, consumer, queue):
    consumer.basic_cancel(Inbox(consumer, queue, exclusive=True).tags[0])
    Inbox(publisher, queue, exclusive=True)

    assert consumer_count(consumer, queue) == 1


def test_consumers_take_turns(home, publisher, consumer, queue):
    inboxes = [Inbox(channel, queue) for channel in (home, consumer, consumer)]
    bodies = numbered(9)
    publish(publisher, queue, bodies)

    shares = [bodies_of(inbox.take_exactly(3)) for inbox in inboxes]
    assert sorted(shares) == [bodies[0::3], bodies[1::3], bodies[2::3]]


def test_cancelled_consumer_gets_no_more(raw, publisher, queue):
    raw.call(spec.Basic.Consume(queue=queue, consumer_tag="gone"))
    raw.call(spec.Basic.Cancel("gone"))
    publish(publisher, queue, [b"body"])

    declared = raw.call(spec.Queue.Declare(queue=queue, passive=True))
    assert (declared.message_count, declared.consumer_count) == (1, 0)


def test_cancel_during_deliveries_loses_nothing_and_nothing_follows_it(raw, publisher, queue):
    bodies = numbered(50)
    publish(publisher, queue, bodies)
    raw.call(spec.Basic.Consume(queue=queue, consumer_tag="brief", no_ack=True))
    raw.send(spec.Basic.Cancel("brief"))

    delivered = []
    while isinstance(reply := raw.read_method(), spec.Basic.Deliver):
        delivered.append(raw.read_content().body)
    assert reply.NAME == "Basic.CancelOk"

    raw.call(spec.Queue.Declare(queue=queue, passive=True))
    assert delivered + bodies_of(get_all(publisher, queue)) == bodies


def test_cancel_of_an_unknown_tag_succeeds(raw):
    assert raw.call(spec.Basic.Cancel("nope")).consumer_tag == "nope"


def test_deliveries_stay_unacked_after_a_cancel_and_can_be_settled(publisher, consumer, queue):
    publish(publisher, queue, numbered(2))
    inbox = Inbox(consumer, queue)
    first, _ = inbox.take(2)
    consumer.basic_cancel(inbox.tags[0])
    assert message_count(consumer, queue) == 0

    consumer.basic_ack(first.tag)
    round_trip(consumer)
    consumer.close()
    wait_for_message_count(publisher, queue, 1)
    assert bodies_of(get_all(publisher, queue)) == [b"1"]


def test_deleting_a_queue_cancels_its_consumers(raw, consumer, queue, other_queue):
    raw.call(spec.Basic.Consume(queue=queue, consumer_tag="told"))
    consumer.queue_delete(queue)

    cancel = raw.expect(spec.Basic.Cancel)
    assert (cancel.consumer_tag, cancel.nowait) == ("told", True)
    raw.call(spec.Basic.Consume(queue=other_queue, consumer_tag="told"))


def test_client_without_the_capability_is_not_told_of_a_cancel(unopened, queue):
    client = unopened.open(capabilities={})
    client.call(spec.Basic.Consume(queue=queue))
    client.call(spec.Queue.Delete(queue=queue))

    assert client.call(spec.Queue.Declare(queue=queue)).consumer_count == 0


def test_dropped_socket_removes_its_consumers(raw, consumer, queue):
    raw.call(spec.Basic.Consume(queue=queue))
    assert consumer_count(consumer, queue) == 1

    raw.close()
    wait_for_consumer_count(consumer, queue, 0)


def test_get_counts_the_messages_behind_it(publisher, consumer, queue):
    publish(publisher, queue, numbered(3))

    got = get_all(consumer, queue, auto_ack=False)
    assert [(each.body, each.tag, each.method.message_count) for each in got] == [
        (b"0", 1, 2),
        (b"1", 2, 1),
        (b"2", 3, 0),
    ]
    assert (got[0].method.exchange, got[0].method.routing_key) == ("", queue)


def test_get_from_an_empty_queue_says_so(raw, queue):
    raw.send(spec.Basic.Get(queue=queue))

    raw.expect(spec.Basic.GetEmpty)


def test_gets_and_deliveries_share_the_channels_tags(publisher, consumer, queue, other_queue):
    publish(publisher, queue, numbered(2))
    publish(publisher, other_queue, numbered(1))

    first = get(consumer, queue, auto_ack=True)
    (second,) = Inbox(consumer, other_queue).take(1)
    assert [first.tag, second.tag, get(consumer, queue).tag] == [1, 2, 3]
