"""Input that breaks the protocol closes its own connection or channel, and nothing else."""

import struct

import pytest
from pika import spec

from harness import wire
from harness.amqp import bodies_of, get_all, publish

PUBLISH = wire.method_frame(1, spec.Basic.Publish(routing_key="nowhere"))
QOS = wire.method_frame(1, spec.Basic.Qos())
MESSAGE_SIZE_MAX = 128 * 1024 * 1024
NESTING_MAX = 64


@pytest.fixture(autouse=True)
def bystander_is_unharmed(publisher, queue):
    yield
    publish(publisher, queue, [b"unharmed"])
    assert bodies_of(get_all(publisher, queue)) == [b"unharmed"]


def bare_method(channel, class_id, method_id, arguments=b""):
    return wire.frame(wire.METHOD, channel, struct.pack(">HH", class_id, method_id) + arguments)


def declare_with_arguments(queue, encoded_table):
    fields = b"\0\0" + wire.short_string(queue.encode()) + b"\0" + encoded_table
    return bare_method(1, 50, 10, fields)


def nested_tables(depth):
    encoded = wire.table([])
    for _ in range(depth - 1):
        encoded = wire.table([(b"n", b"F" + encoded)])
    return encoded


def nested_arrays(depth):
    encoded = b"V"
    for _ in range(depth - 1):
        encoded = b"A" + wire.long_string(encoded)
    return wire.table([(b"n", encoded)])


def test_unknown_protocol_version_is_answered_with_the_right_one(unopened):
    unopened.send_bytes(b"AMQP\x00\x00\x09\x02")

    assert unopened.read_until_closed() == wire.PROTOCOL_HEADER


@pytest.mark.parametrize("header", [b"GET / HTTP/1.1\r\n\r\n", b"amqp\x00\x00\x09\x01"])
def test_another_protocol_is_answered_with_an_amqp_header(unopened, header):
    unopened.send_bytes(header)

    # RabbitMQ names AMQP 1.0 here.
    assert unopened.read_until_closed() in (wire.PROTOCOL_HEADER, b"AMQP\x03\x01\x00\x00")


@pytest.mark.parametrize(
    "frame",
    [
        pytest.param(wire.method_frame(0, spec.Connection.Open("/")), id="connection-open"),
        pytest.param(wire.method_frame(1, spec.Channel.Open()), id="channel-open"),
    ],
)
def test_skipping_the_login_is_refused(unopened, frame):
    unopened.greet()
    unopened.send_bytes(frame)

    unopened.expect_refusal()


MALFORMED_FRAMES = {
    "bad-end": (
        wire.frame(wire.BODY, 1, b"abc")[:-1] + b"\x00",
        'type 3, all octets = <<"abc">>: {invalid_frame_end_marker,0}',
    ),
    "unknown-type": (wire.frame(9, 1, b"abc"), 'type 9, all octets = <<"abc">>: unknown_frame'),
    "too-large": (
        wire.frame(wire.BODY, 1, bytes(140_000)),
        "type 3, all octets = <<>>: {frame_too_large,140000,131064}",
    ),
    "claims-4-gib": (
        struct.pack(">BHI", wire.BODY, 1, 0xFFFFFFFF),
        "type 3, all octets = <<>>: {frame_too_large,4294967295,131064}",
    ),
    "method-without-ids": (
        wire.frame(wire.METHOD, 1, b"\x00"),
        "type 1, all octets = <<0>>: unknown_frame",
    ),
    "truncated-method": (bare_method(1, 50, 10, b"\x00"), "cannot decode <<0>>"),
    "method-with-extra-bytes": (bare_method(1, 20, 20, b"\x01\x00"), "cannot decode <<1,0>>"),
    "truncated-header": (
        PUBLISH + wire.frame(wire.HEADER, 1, b"\x00\x3c"),
        "type 2, all octets = <<0,60>>: unknown_frame",
    ),
    "name-not-utf8": (
        wire.method_frame(1, spec.Queue.Declare(queue=b"\xff\xfe")),
        "Malformed UTF-8 in shortstr",
    ),
}

UNIMPLEMENTED = (503, "COMMAND_INVALID - unimplemented method")
NOT_WHILE_RUNNING = (504, "CHANNEL_ERROR - unexpected method in connection state running")
MISPLACED_METHODS = {
    "server-method": (1, spec.Basic.QosOk(), UNIMPLEMENTED),
    "connection-method-on-a-channel": (1, spec.Connection.Open("/"), UNIMPLEMENTED),
    "second-connection-open": (0, spec.Connection.Open("/"), NOT_WHILE_RUNNING),
    "channel-method-on-0": (0, spec.Basic.Qos(), NOT_WHILE_RUNNING),
    "second-channel-open": (
        1,
        spec.Channel.Open(),
        (504, "CHANNEL_ERROR - second 'channel.open' seen"),
    ),
    "unopened-channel": (2, spec.Basic.Qos(), (504, "CHANNEL_ERROR - expected 'channel.open'")),
}

EXPECTED_METHOD = "expected method frame, got non method frame instead"
EXPECTED_HEADER = "expected content header for class 60, got non content header frame instead"
EXPECTED_BODY = "expected content body, got non content body frame instead"
UNEXPECTED_FRAMES = {
    "header-without-publish": (wire.header_frame(1, 3), EXPECTED_METHOD),
    "body-without-publish": (wire.frame(wire.BODY, 1, b"abc"), EXPECTED_METHOD),
    "body-on-unopened-channel": (wire.frame(wire.BODY, 2, b"abc"), EXPECTED_METHOD),
    "body-without-header": (PUBLISH + wire.frame(wire.BODY, 1, b"abc"), EXPECTED_HEADER),
    "method-for-header": (PUBLISH + QOS, EXPECTED_HEADER),
    "method-for-body": (PUBLISH + wire.header_frame(1, 3) + QOS, EXPECTED_BODY),
    "second-header": (PUBLISH + wire.header_frame(1, 3) * 2, EXPECTED_BODY),
    "header-of-another-class": (
        PUBLISH + wire.header_frame(1, 3, class_id=50),
        "expected content header for class 60, got one for class 50 instead",
    ),
    "content-on-0": (
        wire.header_frame(0, 3),
        "type 2, all octets = <<0,60,0,0,0,0,0,0,0,0,0,3,0,0>>",
    ),
    "heartbeat-on-a-channel": (wire.frame(wire.HEARTBEAT, 1, b""), "type 8, all octets = <<>>"),
}

UNDECODABLE_METHODS = {
    "unknown-class": bare_method(1, 99, 10),
    "unknown-method": bare_method(1, 60, 99),
    "unknown-field-type": declare_with_arguments("q", wire.table([(b"key", b"?")])),
    "string-claims-4-gib": declare_with_arguments(
        "q", wire.table([(b"key", b"S\xff\xff\xff\xff")])
    ),
    "table-claims-4-gib": declare_with_arguments("q", b"\xff\xff\xff\xff"),
}


@pytest.mark.parametrize("case", MALFORMED_FRAMES)
def test_malformed_frame_closes_the_connection(raw, case):
    data, reason = MALFORMED_FRAMES[case]
    raw.send_bytes(data)

    raw.expect_connection_error(501, f"FRAME_ERROR - {reason}")


@pytest.mark.parametrize("case", MISPLACED_METHODS)
def test_misplaced_method_closes_the_connection(raw, case):
    channel, method, error = MISPLACED_METHODS[case]
    raw.send(method, channel)

    raw.expect_connection_error(*error)


@pytest.mark.parametrize("case", UNEXPECTED_FRAMES)
def test_frame_out_of_order_closes_the_connection(raw, case):
    data, reason = UNEXPECTED_FRAMES[case]
    raw.send_bytes(data)

    raw.expect_connection_error(505, f"UNEXPECTED_FRAME - {reason}")


@pytest.mark.parametrize("case", UNDECODABLE_METHODS)
def test_undecodable_method_ends_the_connection(raw, case):
    raw.send_bytes(UNDECODABLE_METHODS[case])

    raw.expect_refusal()


@pytest.mark.warren_only
@pytest.mark.parametrize("case", UNDECODABLE_METHODS)
def test_undecodable_method_is_answered_with_a_protocol_error(raw, case):
    raw.send_bytes(UNDECODABLE_METHODS[case])

    assert raw.expect(spec.Connection.Close).reply_code in (501, 502, 503, 540)


@pytest.mark.warren_only
def test_body_longer_than_its_header_says_closes_the_connection(raw):
    raw.send_bytes(PUBLISH + wire.header_frame(1, 3) + wire.frame(wire.BODY, 1, b"abcd"))

    assert raw.expect(spec.Connection.Close).reply_code in (501, 505)


def test_socket_closes_after_the_client_answers_a_connection_error(raw):
    raw.send(spec.Channel.Open())
    raw.expect(spec.Connection.Close)
    raw.send(spec.Connection.CloseOk(), channel=0)

    assert raw.read_until_closed() == b""


def test_message_cut_off_by_a_disconnect_is_not_enqueued(raw, queue):
    raw.send_bytes(raw.publish_frames(queue, b"cut off")[:-4])
    raw.shut_down_output()

    assert raw.read_until_closed() == b""


def test_more_channels_than_negotiated_are_refused(unopened):
    client = unopened.open(channel_max=2)
    client.call(spec.Channel.Open(), channel=2)
    client.send(spec.Channel.Open(), channel=3)

    client.expect_connection_error(
        530,
        "NOT_ALLOWED - number of channels opened (2) has reached the negotiated channel_max (2)",
    )


@pytest.mark.warren_only
def test_2047_channels_open_and_no_more(unopened):
    client = unopened.open(channel_max=0)
    numbers = range(2, 2048)
    client.send_bytes(
        b"".join(wire.method_frame(number, spec.Channel.Open()) for number in numbers)
    )
    assert {client.expect(spec.Channel.OpenOk).channel for _ in numbers} == set(numbers)

    client.send(spec.Channel.Open(), channel=2048)
    assert client.expect(spec.Connection.Close).reply_code == 530


@pytest.mark.warren_only
@pytest.mark.parametrize("size", [MESSAGE_SIZE_MAX + 1, 2**64 - 1])
def test_oversize_message_is_refused_on_its_header_alone(raw, size):
    raw.send_bytes(PUBLISH + wire.header_frame(1, size))

    raw.expect_channel_error(
        406,
        f"PRECONDITION_FAILED - message size {size} is larger than "
        f"configured max size {MESSAGE_SIZE_MAX}",
    )


@pytest.mark.warren_only
@pytest.mark.parametrize("nest", [nested_tables, nested_arrays])
def test_arguments_may_nest_64_deep(raw, name, nest):
    raw.send_bytes(declare_with_arguments(name, nest(NESTING_MAX)))

    assert raw.expect(spec.Queue.DeclareOk).queue == name


@pytest.mark.warren_only
@pytest.mark.parametrize("depth", [NESTING_MAX + 1, 10_000])
@pytest.mark.parametrize("nest", [nested_tables, nested_arrays])
def test_arguments_nested_deeper_close_the_connection(raw, name, nest, depth):
    raw.send_bytes(declare_with_arguments(name, nest(depth)))

    assert raw.expect(spec.Connection.Close).reply_code in (501, 502)


@pytest.mark.warren_only
def test_deeply_nested_headers_do_not_crash_a_headers_exchange(raw, home, name, other_queue):
    home.exchange_declare(name, "headers")
    home.queue_bind(other_queue, name, arguments={"n": "never"})
    raw.call(spec.Confirm.Select())
    raw.publish("", b"", wire.headers_property(nested_tables(10_000)), exchange=name)

    # Headers are parsed on demand, so the message may be refused or merely match nothing.
    assert raw.read_method().NAME in ("Basic.Ack", "Channel.Close", "Connection.Close")
    assert get_all(home, other_queue) == []
