"""Where a message goes when it dies, and what it then says about its past."""

import time

import pika
import pytest

from harness import wire
from harness.amqp import (
    Inbox,
    bodies_of,
    dead_letters_to,
    drain,
    get,
    get_all,
    message_count,
    numbered,
    persistent,
    publish,
    sleep_until,
    wait_and_get,
    wait_for_message_count,
)
from harness.raw import Field


def reject_next(channel, queue):
    delivery = wait_and_get(channel, queue)
    channel.basic_reject(delivery.tag, requeue=False)
    return delivery


def text(value):
    return Field("S", value.encode())


@pytest.mark.parametrize(
    ("settle", "died"),
    [
        pytest.param(lambda channel: channel.basic_reject(2, False), [b"1"], id="reject"),
        pytest.param(lambda channel: channel.basic_nack(2, False, False), [b"1"], id="nack"),
        pytest.param(lambda channel: channel.basic_nack(3, True, False), numbered(3), id="many"),
    ],
)
def test_rejected_messages_are_dead_lettered_in_order(
    declare, publisher, consumer, dead, to_dead, settle, died
):
    queue = declare(**to_dead)
    publish(publisher, queue, numbered(4))
    Inbox(consumer, queue).take(4)
    settle(consumer)

    letters = drain(publisher, dead, len(died))
    assert bodies_of(letters) == died
    assert all(letter.deaths == [(queue, "rejected", 1)] for letter in letters)


def test_ack_requeue_purge_and_delete_dead_letter_nothing(
    declare, publisher, consumer, dead, to_dead
):
    queue = declare(**to_dead)
    publish(publisher, queue, [b"acked", b"requeued", b"purged"])
    consumer.basic_ack(get(consumer, queue).tag)
    consumer.basic_reject(get(consumer, queue).tag)
    wait_for_message_count(consumer, queue, 2)
    consumer.queue_purge(queue)
    publish(publisher, queue, [b"rejected", b"deleted"])
    reject_next(consumer, queue)
    wait_for_message_count(consumer, dead, 1)
    consumer.queue_delete(queue)

    assert bodies_of(get_all(consumer, dead)) == [b"rejected"]


@pytest.mark.parametrize(
    ("reason", "settings"),
    [("rejected", {}), ("expired", {"message_ttl": 0}), ("maxlen", {"max_length": 0})],
)
def test_death_is_recorded_in_typed_headers(
    declare, declare_as, home, publisher, consumer, raw, exchange, reason, settings
):
    dead = declare_as({}, "dead")
    queue = declare(**settings, **dead_letters_to(dead))
    home.queue_bind(queue, exchange, "key")
    started = int(time.time())
    publisher.basic_publish(exchange, "key", b"body")
    if reason == "rejected":
        reject_next(consumer, queue)
    wait_for_message_count(home, dead, 1)

    headers = raw.get(dead).typed_headers()
    died = headers["x-death"].value[0].value["time"].value
    assert started <= died <= time.time()
    death = {
        "count": Field("l", 1),
        "exchange": text(exchange),
        "queue": text(queue),
        "reason": text(reason),
        "routing-keys": Field("A", [text("key")]),
        "time": Field("T", died),
    }
    assert headers == {
        "x-death": Field("A", [Field("F", death)]),
        **{
            f"x-{which}-death-{field}": death[field]
            for which in ("first", "last")
            for field in ("exchange", "queue", "reason")
        },
    }


@pytest.mark.warren_only(on="quorum")
def test_dead_letter_keeps_its_properties_and_is_not_redelivered(
    declare, publisher, consumer, dead, to_dead
):
    queue = declare(**to_dead)
    properties = {
        "content_type": "text/plain",
        "content_encoding": "identity",
        "delivery_mode": 2,
        "priority": 3,
        "correlation_id": "correlation",
        "reply_to": "replies",
        "message_id": "id",
        "timestamp": 1_700_000_000,
        "type": "type",
        "user_id": "guest",
        "app_id": "app",
    }
    body = bytes(range(256)) * 1000
    publish(publisher, queue, [body], pika.BasicProperties(**properties))
    consumer.basic_reject(get(consumer, queue).tag)
    assert reject_next(consumer, queue).redelivered

    (letter,) = drain(consumer, dead, 1)
    assert {key: getattr(letter.properties, key) for key in properties} == properties
    assert (letter.body, letter.redelivered) == (body, False)


def test_expiration_moves_into_x_death_and_other_headers_stay_intact(
    declare, raw, home, dead, to_dead
):
    queue = declare(**to_dead)
    nested = b"F" + wire.table([(b"a", b"S" + wire.long_string(b"b"))])
    headers = wire.table([(b"list", b"A" + wire.long_string(b"b\x01" + b"V" + nested))])
    raw.publish(queue, b"body", b"\x21\x00" + headers + wire.short_string(b"100"))
    wait_for_message_count(home, dead, 1)

    letter = raw.get(dead)
    headers = letter.typed_headers()
    items = [Field("b", 1), Field("V", ()), Field("F", {"a": text("b")})]
    assert headers["list"] == Field("A", items)
    assert headers["x-death"].value[0].value["original-expiration"] == text("100")
    assert letter.decoded_properties().expiration is None


@pytest.mark.parametrize("key", [None, "new", ""], ids=["own", "new", "empty"])
def test_dead_letter_is_routed_by_its_own_key_unless_the_queue_names_one(
    declare, home, publisher, exchange, dead, key
):
    settings = {} if key is None else {"dead_letter_routing_key": key}
    queue = declare(message_ttl=0, dead_letter_exchange=exchange, **settings)
    expected = queue if key is None else key
    home.queue_bind(dead, exchange, expected)
    publish(publisher, queue, [b"body"])

    (letter,) = drain(home, dead, 1)
    assert (letter.method.exchange, letter.method.routing_key) == (exchange, expected)
    assert letter.headers["x-death"][0]["routing-keys"] == [queue]


def test_dead_letter_reaches_every_bound_queue_through_an_internal_exchange(
    declare, home, publisher, dead, name
):
    home.exchange_declare(name, "fanout", internal=True)
    other = declare("other")
    for each in (dead, other):
        home.queue_bind(each, name)
    publish(publisher, declare(message_ttl=0, dead_letter_exchange=name), [b"body"])

    assert bodies_of(drain(home, dead, 1) + drain(home, other, 1)) == [b"body", b"body"]


def test_unroutable_dead_letter_goes_to_the_alternate_exchange(
    declare, home, publisher, exchange, dead, name
):
    home.exchange_declare(name, "direct", arguments={"alternate-exchange": exchange})
    queue = declare(message_ttl=0, dead_letter_exchange=name)
    home.queue_bind(dead, exchange, queue)
    publish(publisher, queue, [b"body"])

    assert drain(home, dead, 1)[0].method.exchange == name


def test_dead_letter_that_is_routed_nowhere_is_dropped(
    declare, home, publisher, consumer, exchange, dead
):
    queue = declare(dead_letter_exchange=exchange)
    home.queue_bind(dead, exchange, "marker")
    publish(publisher, queue, [b"dropped"])
    publish(publisher, queue, [b"marker"], persistent(headers={"CC": ["marker"]}))
    reject_next(consumer, queue)
    reject_next(consumer, queue)
    wait_for_message_count(home, dead, 1)

    home.queue_bind(dead, exchange, queue)
    # Longer than the pause before a kept dead letter is tried again.
    time.sleep(1.2)
    assert bodies_of(get_all(home, dead)) == [b"marker"]


def test_headers_exchange_routes_by_the_death_headers(declare, home, publisher, dead, name):
    home.exchange_declare(name, "headers")
    match = {"x-match": "all-with-x", "x-first-death-reason": "expired"}
    home.queue_bind(dead, name, arguments=match)
    publish(publisher, declare(message_ttl=0, dead_letter_exchange=name), [b"body"])

    assert bodies_of(drain(home, dead, 1)) == [b"body"]


def test_cc_and_bcc_route_a_dead_letter_that_keeps_its_keys(
    declare, home, publisher, exchange, dead
):
    queue, hidden = declare(message_ttl=0, dead_letter_exchange=exchange), declare("hidden")
    home.queue_bind(dead, exchange, "cc")
    home.queue_bind(hidden, exchange, "bcc")
    publish(publisher, queue, [b"body"], persistent(headers={"CC": ["cc"], "BCC": ["bcc"]}))

    for letter in drain(home, dead, 1) + drain(home, hidden, 1):
        assert letter.method.routing_key == queue
        assert letter.headers["x-death"][0]["routing-keys"] == [queue, "cc"]
        assert (letter.headers["CC"], letter.headers.get("BCC")) == (["cc"], None)


def test_dead_letter_routing_key_overrides_cc_and_bcc(declare, home, publisher, exchange, dead):
    queue = declare(message_ttl=0, dead_letter_exchange=exchange, dead_letter_routing_key="new")
    copied = declare("copied")
    home.queue_bind(dead, exchange, "new")
    home.queue_bind(copied, exchange, "cc")
    home.queue_bind(copied, exchange, "bcc")
    publish(publisher, queue, [b"body"], persistent(headers={"CC": ["cc"], "BCC": ["bcc"]}))

    (letter,) = drain(home, dead, 1)
    assert letter.headers["x-death"][0]["routing-keys"] == [queue, "cc"]
    assert (letter.headers.get("CC"), letter.headers.get("BCC")) == (["cc"], None)
    assert message_count(home, copied) == 0


def test_first_and_last_death_name_the_ends_of_a_chain(declare, publisher, consumer, dead, to_dead):
    last = declare("last", max_length=0, **to_dead)
    middle = declare("middle", message_ttl=0, **dead_letters_to(last))
    first = declare("first", **dead_letters_to(middle))
    publish(publisher, first, [b"body"])
    reject_next(consumer, first)

    (letter,) = drain(consumer, dead, 1)
    assert letter.deaths == [(last, "maxlen", 1), (middle, "expired", 1), (first, "rejected", 1)]
    ends = [
        letter.headers[f"x-{which}-death-{field}"]
        for which in ("first", "last")
        for field in ("queue", "reason")
    ]
    assert ends == [first, "rejected", last, "maxlen"]


@pytest.fixture
def retried(declare, publisher, consumer, name):
    """A message that `work` has rejected into `wait` three times, and that has come back."""
    wait = declare("wait", message_ttl=10, **dead_letters_to(f"{name}-work"))
    work = declare("work", **dead_letters_to(wait))
    publish(publisher, work, [b"job"])
    for _ in range(3):
        reject_next(consumer, work)
    return work, wait, wait_and_get(consumer, work)


def test_loop_with_a_rejection_is_no_cycle_and_counts_its_rounds(retried):
    work, wait, delivery = retried

    assert delivery.deaths == [(wait, "expired", 3), (work, "rejected", 3)]


def test_republished_message_starts_its_x_death_again(retried, publisher, consumer):
    work, wait, delivery = retried
    publish(publisher, wait, [delivery.body], delivery.properties)

    again = wait_and_get(consumer, work)
    assert again.deaths == [(wait, "expired", 1)]
    assert again.headers["x-first-death-queue"] == again.headers["x-last-death-queue"] == wait


def test_message_may_be_rejected_into_its_own_queue(declare, publisher, consumer):
    queue = declare(dead_letter_exchange="")
    publish(publisher, queue, [b"body"])
    reject_next(consumer, queue)
    reject_next(consumer, queue)

    assert wait_and_get(consumer, queue).deaths == [(queue, "rejected", 2)]


@pytest.mark.parametrize("settings", [{"message_ttl": 0}, {"max_length": 0}], ids=["ttl", "length"])
def test_cycle_without_a_rejection_is_cut_only_where_it_closes(
    declare, home, publisher, dead, name, settings
):
    home.exchange_declare(name, "fanout")
    second = declare("second", dead_letter_exchange=name, **settings)
    first = declare("first", **dead_letters_to(second), **settings)
    for each in (first, dead):
        home.queue_bind(each, name)
    publish(publisher, first, [b"body"])
    wait_for_message_count(home, dead, 1)
    publish(publisher, first, [b"marker"])

    letters = Inbox(home, dead).take_exactly(2)
    assert bodies_of(letters) == [b"body", b"marker"]
    assert [(queue, count) for queue, _, count in letters[0].deaths] == [(second, 1), (first, 1)]


def test_delay_chain_of_29_exchanges_delivers_through_its_set_bits(
    declare_as, home, publisher, consumer, dead, name
):
    """Each level delays by its bit of the routing key, or passes the message straight on."""
    levels = [f"{name}-level-{level}" for level in range(28)]
    delay_ms = 0b101101
    home.exchange_declare(name, "topic")
    home.queue_bind(dead, name, "#.destination")
    for level, (exchange, below) in enumerate(zip(levels, [name, *levels], strict=False)):
        home.exchange_declare(exchange, "topic")
        above = "*." * (27 - level)
        home.exchange_bind(below, exchange, f"{above}0.#")
        if level < delay_ms.bit_length():
            queue = declare_as(
                {}, f"level-{level}", message_ttl=2**level, dead_letter_exchange=below
            )
            home.queue_bind(queue, exchange, f"{above}1.#")

    key = ".".join(f"{delay_ms:028b}") + ".destination"
    publisher.basic_publish(levels[-1], key, b"delayed", mandatory=True)

    (letter,) = drain(consumer, dead, 1)
    assert letter.deaths == [(levels[level], "expired", 1) for level in (0, 2, 3, 5)]
    assert letter.method.routing_key == key


@pytest.mark.warren_only
def test_dead_letters_wait_for_their_exchange_and_leave_the_queue_running(
    declare, home, publisher, consumer, dead, name
):
    home.exchange_declare(f"{name}-spare", "fanout")
    home.queue_bind(dead, f"{name}-spare")
    queue = declare(dead_letter_exchange=name, max_length=3)
    publish(publisher, queue, numbered(3))
    for _ in range(3):
        reject_next(consumer, queue)
    publish(publisher, queue, [b"live"])
    assert bodies_of(drain(consumer, queue, 1)) == [b"live"]

    # The alternate exchange gives it a route from its first moment.
    home.exchange_declare(name, "direct", arguments={"alternate-exchange": f"{name}-spare"})

    letters = drain(consumer, dead, 3)
    assert sorted(bodies_of(letters)) == numbered(3)
    assert all(letter.deaths == [(queue, "rejected", 1)] for letter in letters)


@pytest.mark.warren_only
def test_dead_letter_waits_for_a_full_queue_and_holds_up_no_other(
    declare, broker, home, publisher, consumer, exchange, dead
):
    full = declare("full", at=broker.consumer, max_length=1, overflow="reject-publish")
    queue = declare(message_ttl=0, dead_letter_exchange=exchange)
    home.queue_bind(full, exchange, "full")
    home.queue_bind(dead, exchange, "free")
    publish(publisher, full, [b"occupant"])
    publish(publisher, queue, [b"kept"], persistent(headers={"CC": ["full"]}))
    publish(publisher, queue, [b"passing"], persistent(headers={"CC": ["free"]}))

    assert bodies_of(drain(consumer, dead, 1)) == [b"passing"]
    assert get(consumer, full, auto_ack=True).body == b"occupant"
    letter = wait_and_get(consumer, full)
    assert (letter.body, letter.deaths) == (b"kept", [(queue, "expired", 1)])


@pytest.mark.warren_only
def test_retry_for_a_full_queue_does_not_repeat_the_copy_for_another(
    declare, home, publisher, consumer, dead, name
):
    home.exchange_declare(name, "fanout")
    full = declare("full", max_length=1, overflow="reject-publish")
    for each in (full, dead):
        home.queue_bind(each, name)
    publish(publisher, full, [b"occupant"])
    publish(publisher, declare(message_ttl=0, dead_letter_exchange=name), [b"kept"])
    wait_for_message_count(consumer, dead, 1)

    get(consumer, full, auto_ack=True)
    assert wait_and_get(consumer, full).body == b"kept"
    assert bodies_of(get_all(consumer, dead)) == [b"kept"]


@pytest.mark.warren_only
def test_thousands_of_scattered_letters_that_wait_for_one_queue_reach_another_once(
    declare, home, publisher, consumer, dead, name
):
    count = 5000
    home.exchange_declare(name, "fanout")
    full = declare("full", max_length=0, overflow="reject-publish")
    for each in (full, dead):
        home.queue_bind(each, name)
    queue = declare(dead_letter_exchange=name)
    for _ in range(count):
        home.basic_publish("", queue, b"dies", persistent(expiration="0"))
        home.basic_publish("", queue, b"lives", persistent())
    wait_for_message_count(consumer, dead, count)

    # Rounds of retries come each second.
    sleep_until(time.monotonic() + 3)
    assert message_count(consumer, dead) == count


@pytest.mark.warren_only
def test_kept_letter_waits_while_its_new_exchange_has_no_binding(
    declare, home, publisher, consumer, dead, name
):
    queue = declare(message_ttl=0, dead_letter_exchange=name)
    publish(publisher, queue, [b"kept"])
    sleep_until(time.monotonic() + 0.5)
    home.exchange_declare(name, "fanout")
    sleep_until(time.monotonic() + 1.5)
    home.queue_bind(dead, name)

    assert bodies_of(drain(consumer, dead, 1)) == [b"kept"]
