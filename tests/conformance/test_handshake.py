"""Logging in, tuning, heartbeats, and opening and closing connections and channels."""

import pytest
from pika import spec

from harness import wire


def login_refused(mechanism):
    return (
        f"ACCESS_REFUSED - Login was refused using authentication mechanism {mechanism}. "
        "For details see the broker logfile."
    )


def amqplain(user, password):
    fields = [(b"LOGIN", user), (b"PASSWORD", password)]
    return wire.table_fields((key, b"S" + wire.long_string(value)) for key, value in fields)


def test_start_offers_the_protocol_version_mechanisms_and_locale(unopened):
    start = unopened.greet()

    assert (start.version_major, start.version_minor) == (0, 9)
    assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())
    assert start.locales == b"en_US"


def test_product_and_version_are_those_of_rabbitmq(unopened):
    properties = unopened.greet().server_properties

    assert (properties["product"], properties["version"]) == ("RabbitMQ", "4.2.5")
    assert properties["cluster_name"]


@pytest.mark.warren_only
def test_other_server_properties_name_warren(unopened):
    assert "warren" in str(unopened.greet().server_properties).lower()


def test_capabilities_are_announced(unopened):
    capabilities = unopened.greet().server_properties["capabilities"]

    assert {key for key, value in capabilities.items() if value is True} >= {
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    }


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [
        pytest.param("PLAIN", b"\0guest\0guest", id="plain"),
        pytest.param("AMQPLAIN", amqplain(b"guest", b"guest"), id="amqplain"),
    ],
)
def test_login_is_answered_with_the_default_tuning(unopened, mechanism, response):
    unopened.send_login(mechanism, response)

    tune = unopened.expect(spec.Connection.Tune)
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [
        pytest.param("PLAIN", b"\0guest\0wrong", id="wrong-password"),
        pytest.param("PLAIN", b"\0nobody\0guest", id="unknown-user"),
        pytest.param("PLAIN", b"\0guest\0", id="empty-password"),
        pytest.param("AMQPLAIN", amqplain(b"guest", b"wrong"), id="amqplain-wrong-password"),
        pytest.param("AMQPLAIN", amqplain(b"", b""), id="amqplain-empty-credentials"),
    ],
)
def test_wrong_credentials_are_refused(unopened, mechanism, response):
    unopened.send_login(mechanism, response)

    unopened.expect_connection_error(403, login_refused(mechanism))


@pytest.mark.parametrize(
    "login",
    [
        pytest.param({"mechanism": "AMQPLAIN", "response": b""}, id="amqplain-empty-response"),
        pytest.param({"response": b"guest"}, id="plain-without-separators"),
        pytest.param({"mechanism": "NOPE"}, id="unknown-mechanism"),
    ],
)
def test_malformed_login_is_refused(unopened, login):
    unopened.send_login(**login)

    unopened.expect_refusal()


@pytest.mark.warren_only
def test_empty_amqplain_response_is_told_of_its_refusal(unopened):
    unopened.send_login("AMQPLAIN", b"")

    unopened.expect_connection_error(403, login_refused("AMQPLAIN"))


def test_client_without_the_capability_is_refused_by_closing_the_socket(unopened):
    unopened.send_login(response=b"\0guest\0wrong", capabilities={})

    assert unopened.read_until_closed() == b""


def test_unknown_vhost_is_refused(unopened):
    unopened.send_login()
    unopened.tune()
    unopened.send(spec.Connection.Open("nope"), channel=0)

    close = unopened.expect_connection_error(530, "NOT_ALLOWED - vhost nope not found")
    assert (close.class_id, close.method_id) == (10, 40)


@pytest.mark.parametrize(
    "tuning",
    [{"frame_max": 1024}, {"frame_max": 131073}, {"channel_max": 2048}],
    ids=str,
)
def test_tuning_beyond_the_limits_is_refused(unopened, tuning):
    unopened.send_login()
    unopened.tune(**tuning)

    unopened.expect_refusal()


@pytest.mark.warren_only
def test_frame_max_4096_splits_bodies(unopened, queue):
    client = unopened.open(frame_max=4096)
    body = bytes(range(256)) * 100
    client.call(spec.Confirm.Select())
    client.publish(queue, body)
    client.expect_acks([1])

    assert client.get(queue).body == body


@pytest.mark.warren_only
def test_channel_max_0_allows_channels_up_to_the_limit(unopened):
    client = unopened.open(channel_max=0)

    assert client.call(spec.Channel.Open(), channel=2047).channel == 2047


def test_idle_connection_is_sent_heartbeats_and_lives_on_them(unopened):
    client = unopened.open(heartbeat=1)

    # More beats than a silent client would live to see.
    for _ in range(7):
        assert client.read_frame() == (wire.HEARTBEAT, 0, b"")
        client.send_bytes(wire.frame(wire.HEARTBEAT, 0, b""))

    client.call(spec.Channel.Close(200, "", 0, 0))


def test_silent_client_is_dropped_without_a_close_method(unopened):
    client = unopened.open(heartbeat=1)

    assert client.read_until_closed().replace(wire.frame(wire.HEARTBEAT, 0, b""), b"") == b""


def test_handshake_may_arrive_one_byte_at_a_time(unopened):
    start_ok = spec.Connection.StartOk({}, "PLAIN", b"\0guest\0guest")
    for byte in wire.PROTOCOL_HEADER + wire.method_frame(0, start_ok):
        unopened.send_bytes(bytes([byte]))

    unopened.expect(spec.Connection.Start)
    unopened.expect(spec.Connection.Tune)


def test_connection_close_is_answered(raw):
    assert raw.call(spec.Connection.Close(200, "bye", 0, 0), channel=0).channel == 0


def test_closed_channel_number_can_be_opened_again(raw):
    raw.call(spec.Channel.Close(200, "bye", 0, 0))

    assert raw.call(spec.Channel.Open()).channel == 1


def test_channel_error_names_its_method_and_spares_other_channels(raw, name, queue):
    raw.call(spec.Channel.Open(), channel=2)
    raw.send(spec.Queue.Declare(queue=name, passive=True))

    close = raw.expect_channel_error(404, f"NOT_FOUND - no queue '{name}' in vhost '/'")
    assert (close.channel, close.class_id, close.method_id) == (1, 50, 10)
    raw.call(spec.Queue.Declare(queue=queue, passive=True), channel=2)
    raw.call(spec.Channel.Open())


def test_failed_channel_discards_methods_and_content_until_close_ok(raw, name, queue):
    raw.send(spec.Queue.Declare(queue=name, passive=True))
    raw.publish(queue, b"discarded")
    raw.send(spec.Queue.Delete(queue=queue))
    raw.expect_channel_error(404, f"NOT_FOUND - no queue '{name}' in vhost '/'")

    raw.call(spec.Channel.Open())
    assert raw.call(spec.Queue.Declare(queue=queue, passive=True)).message_count == 0


def test_channel_closes_that_cross_are_both_answered(raw, name):
    raw.send(spec.Queue.Declare(queue=name, passive=True))
    raw.expect(spec.Channel.Close)

    raw.call(spec.Channel.Close(200, "bye", 0, 0))
    raw.send(spec.Channel.CloseOk())
    assert raw.call(spec.Channel.Open()).channel == 1


def test_pipelined_methods_are_answered_in_order(raw, name):
    methods = [
        spec.Exchange.Declare(exchange=name),
        spec.Queue.Declare(queue=name),
        spec.Queue.Bind(queue=name, exchange=name, routing_key="key"),
        spec.Basic.Qos(prefetch_count=1),
        spec.Queue.Purge(queue=name),
        spec.Queue.Delete(queue=name),
        spec.Exchange.Delete(exchange=name),
    ]
    raw.send_bytes(b"".join(wire.method_frame(1, method) for method in methods))

    assert [raw.read_method().NAME for _ in methods] == [f"{method.NAME}Ok" for method in methods]


def test_new_secret_is_acknowledged_and_changes_nothing(raw):
    raw.call(spec.Connection.UpdateSecret("another", "renewed"), channel=0)

    raw.call(spec.Basic.Qos())


def test_channel_flow_on_is_acknowledged(raw):
    assert raw.call(spec.Channel.Flow(active=True)).active is True


def test_channel_flow_off_is_not_implemented(raw):
    raw.send(spec.Channel.Flow(active=False))

    raw.expect_connection_error(540, "NOT_IMPLEMENTED - active=false")
