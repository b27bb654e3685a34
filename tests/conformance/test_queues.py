"""Declaring, deleting and purging queues, and the life of exclusive and auto-delete ones."""

import re

import pytest
from pika import spec

from harness.amqp import (
    Inbox,
    bodies_of,
    channel_error,
    get,
    get_all,
    is_routed,
    message_count,
    no_queue,
    numbered,
    publish,
    queue_exists,
    round_trip,
    wait_for_consumer_count,
    wait_for_message_count,
)
from harness.waiting import wait_until


def inequivalent(queue, argument, received, current):
    return channel_error(
        406,
        f"PRECONDITION_FAILED - inequivalent arg '{argument}' for queue '{queue}' in vhost '/': "
        f"received {received} but current is {current}",
    )


def locked(queue):
    return channel_error(
        405,
        f"RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '{queue}' in vhost '/'. "
        "It could be originally declared on another connection or the exclusive property value "
        "does not match that of the original declaration.",
    )


def wait_until_gone(channel, queue):
    wait_until(lambda: not queue_exists(channel, queue), f"{queue} to go")


@pytest.mark.parametrize("durable", [True, False], ids=["durable", "transient"])
def test_new_queue_is_empty_and_visible_everywhere(home, consumer, name, durable):
    declared = home.queue_declare(name, durable=durable).method

    assert (declared.queue, declared.message_count, declared.consumer_count) == (name, 0, 0)
    assert queue_exists(consumer, name)


@pytest.mark.parametrize("passive", [True, False], ids=["passive", "active"])
def test_redeclare_counts_ready_messages_and_consumers(publisher, consumer, queue, passive):
    publish(publisher, queue, numbered(3))
    consumer.basic_qos(prefetch_count=1)
    Inbox(consumer, queue).take(1)

    declared = publisher.queue_declare(queue, passive=passive, durable=True).method
    assert (declared.message_count, declared.consumer_count) == (2, 1)


def test_passive_declare_of_a_missing_queue_is_not_found(home):
    with channel_error(404, "NOT_FOUND - no queue 'nope' in vhost '/'"):
        home.queue_declare("nope", passive=True)


def test_passive_declare_ignores_flags_and_arguments(consumer, queue):
    declared = consumer.queue_declare(
        queue, passive=True, exclusive=True, auto_delete=True, arguments={"x-queue-type": "other"}
    )

    assert declared.method.queue == queue


@pytest.mark.parametrize("flag", ["durable", "auto_delete"])
@pytest.mark.parametrize("current", [True, False])
def test_redeclare_with_another_flag_is_refused(home, consumer, name, flag, current):
    home.queue_declare(name, **{flag: current})

    with inequivalent(name, flag, f"'{not current}'".lower(), f"'{current}'".lower()):
        consumer.queue_declare(name, **{flag: not current})


def test_redeclare_of_a_shared_queue_as_exclusive_is_refused(consumer, queue):
    with locked(queue):
        consumer.queue_declare(queue, durable=True, exclusive=True)


def test_owner_cannot_redeclare_an_exclusive_queue_as_shared(home, name):
    home.queue_declare(name, exclusive=True)

    with locked(name):
        home.queue_declare(name)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"x-queue-type": "classic"}),
        ({"x-queue-type": "classic"}, {}),
        ({"x-consumer-timeout": 60_000}, {"x-consumer-timeout": 120_000}),
        ({"x-queue-leader-locator": "client-local"}, {"x-queue-leader-locator": "client-local"}),
        ({"x-unknown": 1, "colour": "red"}, {"x-unknown": 2}),
    ],
    ids=str,
)
def test_redeclare_with_equivalent_arguments_is_accepted(home, consumer, name, first, second):
    home.queue_declare(name, durable=True, arguments=first)

    assert consumer.queue_declare(name, durable=True, arguments=second).method.queue == name


@pytest.mark.parametrize(
    ("first", "second", "received", "current"),
    [
        (None, False, "the value 'false' of type 'bool'", "none"),
        (False, None, "none", "the value 'false' of type 'bool'"),
        (False, True, "'true'", "'false'"),
    ],
    ids=["added", "removed", "changed"],
)
def test_redeclare_with_another_argument_is_refused(
    home, consumer, name, first, second, received, current
):
    key = "x-single-active-consumer"
    home.queue_declare(name, arguments={} if first is None else {key: first})

    with inequivalent(name, key, received, current):
        consumer.queue_declare(name, arguments={} if second is None else {key: second})


def test_single_active_consumer_false_is_off(home, publisher, consumer, name):
    home.queue_declare(name, arguments={"x-single-active-consumer": False})
    inboxes = [Inbox(home, name), Inbox(consumer, name)]
    publish(publisher, name, numbered(2))

    assert sorted(inbox.take(1)[0].body for inbox in inboxes) == numbered(2)


@pytest.mark.parametrize(
    ("value", "reason"),
    [("nope", "\"unsupported queue type 'nope'\""), (1, "{unacceptable_type,signedint}")],
    ids=["unknown", "not-a-string"],
)
def test_invalid_queue_type_is_refused(home, name, value, reason):
    text = f"invalid arg 'x-queue-type' for queue '{name}' in vhost '/': {reason}"

    with channel_error(406, f"PRECONDITION_FAILED - {text}"):
        home.queue_declare(name, durable=True, arguments={"x-queue-type": value})


@pytest.mark.warren_only
def test_stream_is_refused_and_not_served_as_another_type(raw, home, name):
    raw.send(spec.Queue.Declare(queue=name, durable=True, arguments={"x-queue-type": "stream"}))

    close = raw.read_method()
    assert close.reply_code in (406, 540)
    assert "stream" in close.reply_text
    assert not queue_exists(home, name)


def test_no_wait_methods_take_effect_without_a_reply(raw, consumer, name):
    raw.send(spec.Queue.Declare(queue=name, nowait=True))
    raw.send(spec.Queue.Bind(queue=name, exchange="amq.direct", routing_key=name, nowait=True))
    raw.send(spec.Confirm.Select(nowait=True))
    raw.publish(name, b"purged", exchange="amq.direct", mandatory=True)
    raw.expect_acks([1])

    raw.send(spec.Queue.Purge(queue=name, nowait=True))
    assert raw.call(spec.Queue.Declare(queue=name, passive=True)).message_count == 0

    raw.send(spec.Queue.Delete(queue=name, nowait=True))
    raw.call(spec.Basic.Qos())
    assert not queue_exists(consumer, name)


def test_server_named_queues_get_distinct_names(home, consumer):
    names = [channel.queue_declare("").method.queue for channel in (home, home, consumer)]

    assert len(set(names)) == 3
    assert all(re.fullmatch(r"amq\.gen-[\w-]{22}", name) for name in names), names
    assert queue_exists(consumer, names[0])


def test_empty_name_means_the_queue_last_declared_on_the_channel(home, publisher, exchange, name):
    home.queue_declare(f"{name}-earlier")
    home.queue_declare(name)

    home.queue_bind("", exchange, "key")
    for _ in range(3):
        assert is_routed(publisher, exchange, "key")
    assert get(home, "", auto_ack=True).body == b"probe"
    assert home.queue_purge("").method.message_count == 2

    inbox = Inbox(home, "")
    publish(publisher, name, [b"consumed"])
    assert bodies_of(inbox.take(1)) == [b"consumed"]

    home.queue_delete("")
    assert not queue_exists(publisher, name)
    assert queue_exists(publisher, f"{name}-earlier")


def test_empty_name_and_key_bind_the_last_queue_by_its_name(home, publisher, exchange, name):
    home.queue_declare(name)
    home.queue_bind("", exchange, "")

    assert is_routed(publisher, exchange, name)
    assert not is_routed(publisher, exchange, "")


@pytest.mark.parametrize(
    "method",
    [
        spec.Basic.Get(queue=""),
        spec.Basic.Consume(queue=""),
        spec.Queue.Purge(queue=""),
        spec.Queue.Delete(queue=""),
        spec.Queue.Bind(queue="", exchange="amq.direct"),
    ],
    ids=lambda method: method.NAME,
)
def test_empty_name_without_an_earlier_declare_is_not_found(raw, method):
    raw.send(method)

    raw.expect_channel_error(404, "NOT_FOUND - no previously declared queue")


def test_passive_declare_of_the_empty_name_is_not_found(home, queue):
    with no_queue(""):
        home.queue_declare("", passive=True)


def test_reserved_prefix_is_refused(home):
    with channel_error(403, "ACCESS_REFUSED - queue name 'amq.x' contains reserved prefix 'amq.*'"):
        home.queue_declare("amq.x")


def test_server_named_queue_cannot_be_redeclared_by_name(home):
    queue = home.queue_declare("").method.queue

    with channel_error(
        403, f"ACCESS_REFUSED - queue name '{queue}' contains reserved prefix 'amq.*'"
    ):
        home.queue_declare(queue)


def test_line_breaks_are_stripped_from_names(raw, home, name):
    assert raw.call(spec.Queue.Declare(queue=f"{name}\r\n-a\n")).queue == f"{name}-a"
    assert raw.call(spec.Queue.Declare(queue=f"{name}\n-a", passive=True)).queue == f"{name}-a"

    raw.call(spec.Queue.Delete(queue=f"\n{name}-a"))
    assert not queue_exists(home, f"{name}-a")


def test_awkward_names_are_distinct_queues(home, publisher, consumer):
    names = ["celery@host.pidbox", "../x/y", "订单 Q", "Q", "q", "n" * 255]
    for name in names:
        assert home.queue_declare(name, durable=True).method.queue == name
        publish(publisher, name, [name.encode()])

    for name in names:
        assert bodies_of(get_all(consumer, name)) == [name.encode()]


def test_reply_text_is_cut_to_255_bytes(home):
    name = "m" * 255

    with channel_error(404, f"NOT_FOUND - no queue '{name}"[:252] + "..."):
        home.queue_declare(name, passive=True)


def test_delete_counts_ready_messages_and_removes_the_queue(home, publisher, consumer, queue):
    publish(publisher, queue, numbered(3))
    get(home, queue)

    assert consumer.queue_delete(queue).method.message_count == 2
    assert not queue_exists(home, queue)
    assert not is_routed(publisher, "", queue)


def test_delete_of_a_missing_queue_succeeds(home, name):
    assert home.queue_delete(name).method.message_count == 0


def test_delete_if_unused_refuses_a_queue_with_a_consumer(publisher, consumer, queue):
    Inbox(consumer, queue)

    with channel_error(406, f"PRECONDITION_FAILED - queue '{queue}' in vhost '/' in use"):
        publisher.queue_delete(queue, if_unused=True)
    assert queue_exists(consumer, queue)


def test_delete_if_empty_refuses_a_queue_with_a_message(publisher, consumer, queue):
    publish(publisher, queue, [b"kept"])

    with channel_error(406, f"PRECONDITION_FAILED - queue '{queue}' in vhost '/' not empty"):
        consumer.queue_delete(queue, if_empty=True)
    assert message_count(publisher, queue) == 1


def test_delete_if_empty_and_unused_ignores_unacked_messages(publisher, consumer, queue):
    publish(publisher, queue, [b"held"])
    held = get(consumer, queue)

    assert publisher.queue_delete(queue, if_empty=True, if_unused=True).method.message_count == 0
    consumer.basic_ack(held.tag)
    assert not queue_exists(consumer, queue)
    round_trip(consumer)


def test_recreated_queue_has_no_old_messages_or_bindings(
    home, publisher, consumer, queue, exchange
):
    home.queue_bind(queue, exchange, "key")
    publish(publisher, queue, [b"old"])
    home.queue_delete(queue)
    consumer.queue_declare(queue, durable=True)

    assert not is_routed(publisher, exchange, "key")
    publish(publisher, queue, [b"new"])
    assert bodies_of(get_all(home, queue)) == [b"new"]


def test_purge_drops_ready_messages_and_spares_unacked_ones(publisher, consumer, queue):
    publish(publisher, queue, numbered(4))
    held = get(consumer, queue)

    assert publisher.queue_purge(queue).method.message_count == 3
    consumer.basic_reject(held.tag, requeue=True)
    wait_for_message_count(consumer, queue, 1)
    assert bodies_of(get_all(consumer, queue)) == [b"0"]


def test_purge_of_a_missing_queue_is_not_found(home, name):
    with no_queue(name):
        home.queue_purge(name)


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(
            lambda channel, queue: channel.queue_declare(queue, exclusive=True), id="declare"
        ),
        pytest.param(
            lambda channel, queue: channel.queue_declare(queue, passive=True), id="passive"
        ),
        pytest.param(lambda channel, queue: channel.queue_bind(queue, "amq.direct"), id="bind"),
        pytest.param(lambda channel, queue: channel.queue_unbind(queue, "amq.direct"), id="unbind"),
        pytest.param(lambda channel, queue: channel.queue_purge(queue), id="purge"),
        pytest.param(lambda channel, queue: channel.queue_delete(queue), id="delete"),
        pytest.param(get, id="get"),
        pytest.param(Inbox, id="consume"),
    ],
)
def test_exclusive_queue_is_locked_against_other_connections(home, consumer, name, use):
    home.queue_declare(name, exclusive=True)
    home.queue_bind(name, "amq.direct")

    with locked(name):
        use(consumer, name)


def test_exclusive_queue_takes_anyones_publishes_and_outlives_its_channel(home, publisher, name):
    home.queue_declare(name, exclusive=True)
    sibling = home.connection.channel()
    home.close()
    publish(publisher, name, [b"reply"])

    assert sibling.queue_declare(name, exclusive=True).method.message_count == 1
    assert bodies_of(get_all(sibling, name)) == [b"reply"]


@pytest.mark.parametrize("durable", [True, False], ids=["durable", "transient"])
def test_exclusive_queue_goes_with_its_connection(home, consumer, name, durable):
    home.queue_declare(name, durable=durable, exclusive=True)
    home.connection.close()

    wait_until_gone(consumer, name)
    assert consumer.queue_declare(name, exclusive=True).method.queue == name


def test_exclusive_queue_ignores_the_durable_flag(home, name):
    home.queue_declare(name, durable=True, exclusive=True)

    assert home.queue_declare(name, durable=False, exclusive=True).method.queue == name


def test_exclusive_queue_goes_when_its_socket_drops(raw, consumer, name):
    raw.call(spec.Queue.Declare(queue=name, exclusive=True))
    assert queue_exists(consumer, name)

    raw.close()
    wait_until_gone(consumer, name)


@pytest.mark.parametrize("leave", ["cancel", "close-channel", "close-connection"])
def test_auto_delete_queue_goes_with_its_last_consumer(home, publisher, consumer, name, leave):
    home.queue_declare(name, auto_delete=True)
    first, last = Inbox(publisher, name), Inbox(consumer, name)
    publisher.basic_cancel(first.tags[0])
    wait_for_consumer_count(home, name, 1)

    if leave == "cancel":
        consumer.basic_cancel(last.tags[0])
    elif leave == "close-channel":
        consumer.close()
    else:
        consumer.connection.close()
    wait_until_gone(home, name)


def test_auto_delete_queue_stays_until_it_has_had_a_consumer(home, publisher, consumer, name):
    home.queue_declare(name, auto_delete=True)
    publish(publisher, name, [b"only"])
    get(consumer, name, auto_ack=True)
    consumer.connection.close()
    home.connection.close()

    assert queue_exists(publisher, name)
