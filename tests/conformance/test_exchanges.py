"""Declaring and deleting exchanges, and binding queues and exchanges to them."""

import pytest
from pika import spec

from harness.amqp import (
    channel_error,
    exchange_exists,
    is_routed,
    message_count,
    no_exchange,
    no_queue,
)
from harness.waiting import wait_until

BUILT_IN = {
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


def inequivalent(exchange, argument, received, current):
    return channel_error(
        406,
        f"PRECONDITION_FAILED - inequivalent arg '{argument}' for exchange '{exchange}' "
        f"in vhost '/': received {received} but current is {current}",
    )


def wait_until_gone(channel, exchange):
    wait_until(lambda: not exchange_exists(channel, exchange), f"{exchange} to go")


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic", "headers"])
def test_exchange_is_visible_everywhere_and_can_be_redeclared(home, consumer, name, kind):
    home.exchange_declare(name, kind)

    assert exchange_exists(consumer, name)
    consumer.exchange_declare(name, kind)


@pytest.mark.parametrize(("exchange", "kind"), BUILT_IN.items())
def test_built_in_exchange_is_durable_and_has_its_type(home, exchange, kind):
    home.exchange_declare(exchange, kind, durable=True)

    other = "fanout" if kind == "direct" else "direct"
    with inequivalent(exchange, "type", f"'{other}'", f"'{kind}'"):
        home.exchange_declare(exchange, other, durable=True)


def test_passive_declare_of_a_missing_exchange_is_not_found(home, name):
    with no_exchange(name):
        home.exchange_declare(name, passive=True)


def test_passive_declare_ignores_type_and_flags(raw, exchange):
    declare = spec.Exchange.Declare(exchange=exchange, type="nope", passive=True, internal=True)

    assert raw.call(declare).channel == 1


def test_unknown_type_is_refused(home, name):
    with channel_error(406, "PRECONDITION_FAILED - unknown exchange type 'nope'"):
        home.exchange_declare(name, "nope")


@pytest.mark.parametrize("flag", ["durable", "auto_delete", "internal"])
@pytest.mark.parametrize("current", [True, False])
def test_redeclare_with_another_flag_is_refused(home, consumer, name, flag, current):
    home.exchange_declare(name, **{flag: current})

    with inequivalent(name, flag, f"'{not current}'".lower(), f"'{current}'".lower()):
        consumer.exchange_declare(name, **{flag: not current})


@pytest.mark.parametrize(
    ("first", "second", "received", "current"),
    [
        (None, "a", "the value 'a' of type 'longstr'", "none"),
        ("a", None, "none", "the value 'a' of type 'longstr'"),
        ("a", "b", "'b'", "'a'"),
    ],
    ids=["added", "removed", "changed"],
)
def test_redeclare_with_another_alternate_exchange_is_refused(
    home, consumer, name, first, second, received, current
):
    key = "alternate-exchange"
    home.exchange_declare(name, arguments={key: first} if first else {})

    with inequivalent(name, key, received, current):
        consumer.exchange_declare(name, arguments={key: second} if second else {})


def test_redeclare_ignores_other_arguments(home, consumer, name):
    home.exchange_declare(name, arguments={"x-unknown": 1})

    declared = consumer.exchange_declare(name, arguments={"x-unknown": 2, "colour": "red"})
    assert declared.method.NAME == "Exchange.DeclareOk"


def test_reserved_prefix_is_refused(home):
    with channel_error(
        403, "ACCESS_REFUSED - exchange name 'amq.x' contains reserved prefix 'amq.*'"
    ):
        home.exchange_declare("amq.x")


@pytest.mark.parametrize("exchange", ["amq.direct", "amq.missing"])
def test_reserved_exchange_cannot_be_deleted(home, exchange):
    text = f"ACCESS_REFUSED - deletion of system exchange '{exchange}' in vhost '/' not allowed"

    with channel_error(403, text):
        home.exchange_delete(exchange)


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda channel, _: channel.exchange_declare("", durable=True), id="declare"),
        pytest.param(lambda channel, _: channel.exchange_declare("", passive=True), id="passive"),
        pytest.param(lambda channel, _: channel.exchange_delete(""), id="delete"),
        pytest.param(lambda channel, queue: channel.queue_bind(queue, "", "key"), id="bind"),
        pytest.param(lambda channel, queue: channel.queue_unbind(queue, "", queue), id="unbind"),
        pytest.param(lambda channel, _: channel.exchange_bind("amq.direct", ""), id="source"),
        pytest.param(lambda channel, _: channel.exchange_bind("", "amq.direct"), id="destination"),
    ],
)
def test_default_exchange_takes_only_publishes(consumer, queue, use):
    with channel_error(403, "ACCESS_REFUSED - operation not permitted on the default exchange"):
        use(consumer, queue)


def test_line_breaks_are_stripped_from_names(home, publisher, queue, name):
    home.exchange_declare(f"{name}\r\n")
    home.queue_bind(f"{queue}\n", f"\n{name}", "key")
    assert is_routed(publisher, name, "key")

    home.exchange_delete(f"{name}\n")
    assert not exchange_exists(publisher, name)


def test_no_wait_methods_take_effect_without_a_reply(raw, home, consumer, exchange, queue, name):
    home.queue_bind(queue, exchange, "key")
    binding = {"destination": exchange, "source": name, "routing_key": "key", "nowait": True}
    raw.call(spec.Confirm.Select())

    raw.send(spec.Exchange.Declare(exchange=name, nowait=True))
    raw.send(spec.Exchange.Bind(**binding))
    raw.publish("key", b"routed", exchange=name)
    raw.send(spec.Exchange.Unbind(**binding))
    raw.publish("key", b"dropped", exchange=name)
    raw.expect_acks([1, 2])
    raw.send(spec.Exchange.Delete(exchange=name, nowait=True))
    raw.call(spec.Basic.Qos())

    assert message_count(consumer, queue) == 1
    assert not exchange_exists(consumer, name)


def test_delete_of_a_missing_exchange_succeeds(home, name):
    assert home.exchange_delete(name).method.NAME == "Exchange.DeleteOk"


def test_delete_if_unused_refuses_the_source_of_a_binding(home, consumer, exchange, queue):
    home.queue_bind(queue, exchange, "key")

    with channel_error(406, f"PRECONDITION_FAILED - exchange '{exchange}' in vhost '/' in use"):
        consumer.exchange_delete(exchange, if_unused=True)


def test_delete_if_unused_allows_the_destination_of_a_binding(home, consumer, exchange, name):
    home.exchange_bind(exchange, "amq.direct", name)
    consumer.exchange_delete(exchange, if_unused=True)

    assert not exchange_exists(home, exchange)


def test_recreated_exchange_has_no_old_bindings(home, publisher, consumer, exchange, queue):
    home.queue_bind(queue, exchange, "key")
    assert is_routed(publisher, exchange, "key")

    consumer.exchange_delete(exchange)
    consumer.exchange_declare(exchange)
    assert not is_routed(publisher, exchange, "key")


def test_recreated_exchange_is_no_longer_a_destination(home, publisher, exchange, queue, name):
    home.exchange_bind(exchange, "amq.direct", name)
    home.exchange_delete(exchange)
    home.exchange_declare(exchange)
    home.queue_bind(queue, exchange, name)

    assert not is_routed(publisher, "amq.direct", name)


def test_internal_exchange_refuses_publishes(home, publisher, name):
    home.exchange_declare(name, internal=True)

    text = f"ACCESS_REFUSED - cannot publish to internal exchange '{name}' in vhost '/'"
    with channel_error(403, text):
        publisher.basic_publish(name, "", b"")


def test_internal_exchange_routes_from_another_exchange(home, publisher, exchange, queue, name):
    home.exchange_declare(name, "fanout", internal=True)
    home.exchange_bind(name, exchange, "key")
    home.queue_bind(queue, name)

    assert is_routed(publisher, exchange, "key")


def test_auto_delete_exchange_goes_with_its_last_binding(home, consumer, queue, name):
    home.exchange_declare(name, auto_delete=True)
    home.queue_bind(queue, name, "first")
    home.queue_bind(queue, name, "last")

    consumer.queue_unbind(queue, name, "first")
    assert exchange_exists(home, name)
    consumer.queue_unbind(queue, name, "last")
    wait_until_gone(home, name)


def test_auto_delete_exchange_that_was_never_bound_stays(home, consumer, queue, name):
    home.exchange_declare(name, auto_delete=True)
    home.queue_unbind(queue, name, "never-bound")
    home.connection.close()

    assert exchange_exists(consumer, name)


def test_deleting_a_queue_deletes_a_chain_of_auto_delete_exchanges(home, consumer, queue, name):
    home.exchange_declare(f"{name}-near", auto_delete=True)
    home.exchange_declare(f"{name}-far", auto_delete=True)
    home.exchange_bind(f"{name}-near", f"{name}-far")
    home.queue_bind(queue, f"{name}-near")

    consumer.queue_delete(queue)
    wait_until_gone(home, f"{name}-near")
    wait_until_gone(home, f"{name}-far")


def test_bind_of_a_missing_queue_is_not_found(home, exchange, name):
    with no_queue(name):
        home.queue_bind(name, exchange)


def test_bind_to_a_missing_exchange_is_not_found(consumer, queue, name):
    with no_exchange(name):
        consumer.queue_bind(queue, name)


def test_bind_with_both_ends_missing_names_the_exchange(home, name):
    with no_exchange(f"{name}-exchange"):
        home.queue_bind(name, f"{name}-exchange")


@pytest.mark.parametrize("missing", ["source", "destination"])
def test_exchange_bind_with_a_missing_end_is_not_found(home, exchange, name, missing):
    with no_exchange(name):
        home.exchange_bind(**{"source": exchange, "destination": exchange, missing: name})


def test_unbind_of_what_is_missing_succeeds(consumer, exchange, queue, name):
    for ends in [(queue, exchange), (name, exchange), (queue, name), (name, name)]:
        assert consumer.queue_unbind(*ends, "key").method.NAME == "Queue.UnbindOk"
    for ends in [(exchange, exchange), (name, exchange), (exchange, name)]:
        assert consumer.exchange_unbind(*ends, "key").method.NAME == "Exchange.UnbindOk"


def test_repeated_bind_is_one_binding(home, publisher, consumer, exchange, queue):
    home.queue_bind(queue, exchange, "key", {"a": 1, "b": 2})
    consumer.queue_bind(queue, exchange, "key", {"b": 2, "a": 1})
    assert is_routed(publisher, exchange, "key")
    assert message_count(consumer, queue) == 1

    consumer.queue_unbind(queue, exchange, "key", {"a": 1, "b": 2})
    assert not is_routed(publisher, exchange, "key")


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic"])
def test_bindings_that_differ_in_arguments_are_distinct(home, publisher, queue, name, kind):
    home.exchange_declare(name, kind)
    home.queue_bind(queue, name, "key", {"n": 1})
    home.queue_bind(queue, name, "key", {"n": 2})

    home.queue_unbind(queue, name, "key")
    home.queue_unbind(queue, name, "key", {"n": 1})
    assert is_routed(publisher, name, "key")
    home.queue_unbind(queue, name, "key", {"n": 2})
    assert not is_routed(publisher, name, "key")
