"""Routes beyond a message's own key: alternate exchanges, and the CC and BCC headers."""

import pytest

from harness.amqp import (
    bodies_of,
    channel_error,
    get,
    get_all,
    is_routed,
    message_count,
    persistent,
    publish,
)

pytestmark = pytest.mark.also_mirrored


def declare_with_alternate(channel, exchange, alternate, kind="direct"):
    channel.exchange_declare(exchange, kind, arguments={"alternate-exchange": alternate})


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic", "headers"])
def test_unroutable_message_goes_to_the_alternate_unchanged(
    home, publisher, consumer, exchange, queue, name, kind
):
    declare_with_alternate(home, name, exchange, kind)
    home.queue_bind(queue, exchange, "key")

    assert is_routed(publisher, name, "key")
    assert not is_routed(publisher, name, "another key")
    (delivery,) = get_all(consumer, queue)
    assert (delivery.method.exchange, delivery.method.routing_key) == (name, "key")


def test_routed_message_skips_the_alternate(home, publisher, exchange, queue, other_queue, name):
    declare_with_alternate(home, name, exchange)
    home.queue_bind(queue, name, "key")
    home.queue_bind(other_queue, exchange, "key")

    assert is_routed(publisher, name, "key")
    assert (message_count(home, queue), message_count(home, other_queue)) == (1, 0)


def test_alternate_may_come_and_go(home, publisher, queue, name):
    alternate = f"{name}-alternate"
    declare_with_alternate(home, name, alternate)
    assert not is_routed(publisher, name)

    home.exchange_declare(alternate, "fanout", internal=True)
    home.queue_bind(queue, alternate)
    assert is_routed(publisher, name)

    home.exchange_delete(alternate)
    assert not is_routed(publisher, name)


def test_alternates_chain_and_their_cycle_ends(home, publisher, queue, name):
    for number in range(3):
        declare_with_alternate(home, f"{name}-{number}", f"{name}-{(number + 1) % 3}")
    home.queue_bind(queue, f"{name}-2", "key")

    assert is_routed(publisher, f"{name}-0", "key")
    assert not is_routed(publisher, f"{name}-0", "another key")
    assert message_count(home, queue) == 1


def test_default_exchange_is_no_alternate(home, publisher, queue, name):
    declare_with_alternate(home, name, "")

    assert not is_routed(publisher, name, queue)


def test_match_of_an_exchange_binding_counts_as_a_route(home, publisher, exchange, queue, name):
    home.exchange_declare(f"{name}-dead-end", "fanout")
    declare_with_alternate(home, name, exchange)
    home.exchange_bind(f"{name}-dead-end", name, "key")
    home.queue_bind(queue, exchange, "key")

    assert not is_routed(publisher, name, "key")


def test_bound_exchange_uses_its_own_alternate(home, publisher, exchange, queue, other_queue, name):
    declare_with_alternate(home, name, exchange)
    home.exchange_declare(f"{name}-front", "fanout")
    home.exchange_bind(name, f"{name}-front")
    home.queue_bind(other_queue, f"{name}-front")
    home.queue_bind(queue, exchange, "key")

    assert is_routed(publisher, f"{name}-front", "key")
    assert (message_count(home, queue), message_count(home, other_queue)) == (1, 1)


@pytest.mark.parametrize("header", ["CC", "BCC"])
@pytest.mark.parametrize("kind", ["direct", "topic"])
def test_header_adds_routing_keys(
    home, publisher, consumer, queue, other_queue, name, header, kind
):
    home.exchange_declare(name, kind)
    home.queue_bind(queue, name, "to")
    home.queue_bind(other_queue, name, "copy")
    assert is_routed(publisher, name, "to", {header: ["unbound", "copy"], "other": 1})

    visible = {"CC": ["unbound", "copy"]} if header == "CC" else {}
    for each in (queue, other_queue):
        (delivery,) = get_all(consumer, each)
        assert delivery.method.routing_key == "to"
        assert delivery.headers == visible | {"other": 1}


def test_queue_named_by_several_keys_gets_one_copy(publisher, consumer, queue, other_queue):
    headers = {"CC": [queue, other_queue, other_queue], "BCC": [other_queue, queue]}
    publish(publisher, queue, [b"once"], persistent(headers=headers))

    assert bodies_of(get_all(consumer, queue) + get_all(consumer, other_queue)) == [b"once"] * 2


def test_bcc_alone_routes_a_mandatory_message_and_leaves_empty_headers(
    publisher, consumer, queue, name
):
    assert is_routed(publisher, "", name, {"BCC": [queue]})

    assert get(consumer, queue).properties.headers == {}


def test_cc_passes_through_exchange_bindings_and_alternates(home, publisher, exchange, queue, name):
    home.exchange_declare(f"{name}-front", "direct")
    declare_with_alternate(home, name, exchange)
    home.exchange_bind(name, f"{name}-front", "first")
    home.queue_bind(queue, exchange, "second")

    assert is_routed(publisher, f"{name}-front", "unbound", {"CC": ["first"], "BCC": ["second"]})


def test_only_strings_in_upper_case_headers_are_keys(publisher, queue, name):
    assert not is_routed(publisher, "", name, {"cc": [queue], "Bcc": [queue]})
    assert not is_routed(publisher, "", name, {"CC": [1, None, [queue]]})
    assert is_routed(publisher, "", name, {"CC": [1, queue]})


@pytest.mark.parametrize("header", ["CC", "BCC"])
@pytest.mark.parametrize(("value", "kind"), [("key", "longstr"), (7, "signedint")])
def test_header_that_is_no_array_is_refused(publisher, header, value, kind):
    reason = f'{{unacceptable_type_in_header,"{header}",{kind}}}'
    with channel_error(406, f"PRECONDITION_FAILED - invalid message: {reason}"):
        is_routed(publisher, "", "key", {header: value})
