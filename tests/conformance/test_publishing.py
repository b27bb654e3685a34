"""What a message keeps on its way through, and what its publisher is told."""

import random
import struct

import pika
import pytest
from pika import spec

from harness import wire
from harness.amqp import (
    Inbox,
    bodies_of,
    get,
    get_all,
    message_count,
    no_exchange,
    numbered,
    wait_for_message_count,
)
from harness.raw import FRAME_MAX

pytestmark = pytest.mark.also_mirrored

BODY_PER_FRAME = FRAME_MAX - wire.FRAME_OVERHEAD

# In the order of their names, because RabbitMQ sorts headers.
EVERY_FIELD_TYPE = [
    (
        b"array",
        b"A" + wire.long_string(b"I\0\0\0\x01" + b"V" + b"F" + wire.table([(b"a", b"t\x01")])),
    ),
    (b"bool", b"t\x01"),
    (b"bytes", b"x" + wire.long_string(b"\x00\xff\xce")),
    (b"decimal", b"D" + struct.pack(">BI", 2, 314)),
    (b"double", b"d" + struct.pack(">d", -2.5e100)),
    (b"float", b"f" + struct.pack(">f", 1.5)),
    (b"i16", b"s" + struct.pack(">h", -300)),
    (b"i32", b"I" + struct.pack(">i", -70_000)),
    (b"i64", b"l" + struct.pack(">q", -(2**40))),
    (b"i8", b"b" + struct.pack(">b", -5)),
    (b"string", b"S" + wire.long_string("订单".encode())),
    (b"string-not-utf8", b"S" + wire.long_string(b"\xff\xfe")),
    (b"table", b"F" + wire.table([(b"z", b"V"), (b"a", b"F" + wire.table([]))])),
    (b"timestamp", b"T" + struct.pack(">Q", 1_700_000_000)),
    (b"u16", b"u" + struct.pack(">H", 65_000)),
    (b"u32", b"i" + struct.pack(">I", 4_000_000_000)),
    (b"u8", b"B" + struct.pack(">B", 250)),
    (b"void", b"V"),
]


@pytest.fixture
def confirming(raw):
    raw.call(spec.Confirm.Select())
    return raw


@pytest.fixture
def raw_consumer(broker, clients):
    return clients.raw(broker.consumer).open()


@pytest.mark.parametrize("delivery_mode", [1, 2], ids=["transient", "persistent"])
def test_every_property_arrives(publisher, consumer, queue, delivery_mode):
    properties = pika.BasicProperties(
        content_type="application/json",
        content_encoding="gzip",
        headers={"list": [1, None, {"a": "b"}]},
        delivery_mode=delivery_mode,
        priority=7,
        correlation_id="correlation",
        reply_to="replies",
        expiration="600000",
        message_id="id",
        timestamp=1_700_000_000,
        type="kind",
        user_id="guest",
        app_id="application",
        cluster_id="cluster",
    )
    publisher.basic_publish("", queue, b"body", properties)

    assert vars(get(consumer, queue).properties) == vars(properties)


@pytest.mark.parametrize(
    "properties",
    [
        pytest.param(wire.NO_PROPERTIES, id="none"),
        pytest.param(wire.headers_property(wire.table([])), id="empty-headers"),
        pytest.param(wire.headers_property(wire.table(EVERY_FIELD_TYPE)), id="every-field-type"),
        pytest.param(b"\x04\x00" + wire.short_string(b"\xff\x00\xfe"), id="binary-correlation-id"),
    ],
)
def test_properties_arrive_byte_for_byte(confirming, raw_consumer, queue, properties):
    confirming.publish(queue, b"body", properties)
    confirming.expect_acks([1])

    assert raw_consumer.get(queue) == (properties, b"body")


@pytest.mark.warren_only
def test_headers_keep_their_order_and_repeated_names(confirming, raw_consumer, queue):
    fields = [*reversed(EVERY_FIELD_TYPE), (b"bool", b"t\x00")]
    properties = wire.headers_property(wire.table(fields))
    confirming.publish(queue, b"body", properties)
    confirming.expect_acks([1])

    assert raw_consumer.get(queue).properties == properties


def test_every_field_type_is_accepted_in_arguments(raw, name):
    fields = b"\0\0" + wire.short_string(name.encode()) + b"\0" + wire.table(EVERY_FIELD_TYPE)
    raw.send_bytes(wire.frame(wire.METHOD, 1, struct.pack(">HH", 50, 10) + fields))

    assert raw.expect(spec.Queue.DeclareOk).queue == name


def test_headers_exchange_matches_integers_of_different_widths(confirming, home, queue, name):
    home.exchange_declare(name, "headers")
    home.queue_bind(queue, name, arguments={"n": 5})
    values = [b"b\x05", b"B\x05", b"s\0\x05", b"I\0\0\0\x05", b"l" + struct.pack(">q", 5)]
    for value in values:
        confirming.publish(
            "", value, wire.headers_property(wire.table([(b"n", value)])), exchange=name
        )
    confirming.expect_acks(range(1, len(values) + 1))

    assert bodies_of(get_all(home, queue)) == values


@pytest.mark.parametrize("size", [0, 1, BODY_PER_FRAME, BODY_PER_FRAME + 1, 5_000_000])
def test_body_arrives_whole(confirming, raw_consumer, queue, size):
    body = random.Random(size).randbytes(size)
    confirming.publish(queue, body, wire.PERSISTENT_PROPERTIES)
    confirming.publish(queue, b"next")
    confirming.expect_acks([1, 2])

    assert raw_consumer.get(queue).body == body
    assert raw_consumer.get(queue).body == b"next"


def test_body_is_split_again_for_a_consumer_with_smaller_frames(broker, clients, publisher, queue):
    body = random.Random(0).randbytes(300_000)
    publisher.basic_publish("", queue, body)

    assert clients.raw(broker.consumer).open(frame_max=8192).get(queue).body == body


def test_content_of_two_channels_may_interleave(raw, consumer, queue):
    raw.call(spec.Channel.Open(), channel=2)
    for frame_for in [
        lambda channel: wire.method_frame(channel, spec.Basic.Publish(routing_key=queue)),
        lambda channel: wire.header_frame(channel, 2),
        lambda channel: wire.frame(wire.BODY, channel, b"%d" % channel),
        lambda channel: wire.frame(wire.BODY, channel, b""),
        lambda channel: wire.frame(wire.HEARTBEAT, 0, b""),
        lambda channel: wire.frame(wire.BODY, channel, b"%d" % channel),
    ]:
        raw.send_bytes(frame_for(1) + frame_for(2))

    assert sorted(bodies_of(Inbox(consumer, queue).take(2))) == [b"11", b"22"]


def test_order_holds_across_exchanges_and_delivery_modes(raw, home, consumer, exchange, queue):
    home.queue_bind(queue, exchange, queue)
    inbox = Inbox(consumer, queue, auto_ack=True)
    bodies = numbered(600)
    for index, body in enumerate(bodies):
        properties = wire.NO_PROPERTIES if index % 3 else wire.PERSISTENT_PROPERTIES
        raw.publish(queue, body, properties, exchange=exchange if index % 2 else "")

    assert bodies_of(inbox.take(len(bodies))) == bodies


def test_get_finds_what_its_channel_has_just_published(raw, queue):
    raw.publish(queue, b"mine", wire.PERSISTENT_PROPERTIES)

    assert raw.get(queue).body == b"mine"


def test_publishes_sent_just_before_a_close_are_kept(raw, consumer, queue):
    publishes = b"".join(raw.publish_frames(queue, body) for body in numbered(200))
    raw.send_bytes(publishes + wire.method_frame(0, spec.Connection.Close(200, "", 0, 0)))
    raw.expect(spec.Connection.CloseOk)

    wait_for_message_count(consumer, queue, 200)


def test_unroutable_mandatory_message_is_returned_whole(raw, exchange):
    raw.publish("key", b"body", wire.PERSISTENT_PROPERTIES, exchange=exchange, mandatory=True)

    returned = raw.expect(spec.Basic.Return)
    assert (returned.reply_code, returned.reply_text) == (312, "NO_ROUTE")
    assert (returned.exchange, returned.routing_key) == (exchange, "key")
    assert raw.read_content() == (wire.PERSISTENT_PROPERTIES, b"body")


def test_return_precedes_the_confirm(confirming, exchange):
    confirming.publish("key", b"body", exchange=exchange, mandatory=True)

    confirming.expect(spec.Basic.Return)
    confirming.read_content()
    confirming.expect_acks([1])


def test_unroutable_message_is_confirmed_and_dropped(confirming, exchange):
    confirming.publish("key", b"body", exchange=exchange)

    confirming.expect_acks([1])


def test_immediate_is_not_implemented(raw, queue):
    raw.publish(queue, b"body", immediate=True)

    close = raw.expect_connection_error(540, "NOT_IMPLEMENTED - immediate=true")
    assert (close.class_id, close.method_id) == (60, 40)


def test_publish_to_a_missing_exchange_is_not_found(publisher, name):
    with no_exchange(name):
        publisher.basic_publish(name, "key", b"body")


def test_publish_to_an_exchange_deleted_since_the_last_one_is_not_found(home, publisher, exchange):
    publisher.basic_publish(exchange, "key", b"body")
    home.exchange_delete(exchange)

    with no_exchange(exchange):
        publisher.basic_publish(exchange, "key", b"body")


def test_each_publish_is_confirmed_once(confirming, home, queue, other_queue, name):
    home.exchange_declare(name, "topic")
    home.queue_bind(queue, name, "first.*")
    home.queue_bind(other_queue, name, "*.second")
    keys = ["first.only", "only.second", "first.second", "neither.one"] * 100
    for key in keys:
        confirming.publish(key, b"body", wire.PERSISTENT_PROPERTIES, exchange=name)

    confirming.expect_acks(range(1, len(keys) + 1))
    confirming.call(spec.Basic.Qos())
    assert [message_count(home, each) for each in (queue, other_queue)] == [200, 200]


def test_confirms_count_from_the_first_select_on_each_channel(raw, queue):
    raw.publish(queue, b"not counted")
    for tag in (1, 2):
        raw.call(spec.Confirm.Select())
        raw.publish(queue, b"counted")
        raw.expect_acks([tag])

    raw.call(spec.Channel.Close(200, "", 0, 0))
    raw.call(spec.Channel.Open())
    raw.call(spec.Confirm.Select())
    raw.publish(queue, b"counted afresh")
    raw.expect_acks([1])
