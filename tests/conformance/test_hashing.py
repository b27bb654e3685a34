"""The consistent-hash exchange."""

import pika
import pytest

from harness.amqp import channel_error, get_all, is_routed

HASH = "x-consistent-hash"
KEYS = [str(number) for number in range(60)]


def spread(publisher, exchange, queues, properties_of=None):
    """Publishes each of `KEYS`, and returns the queue that it reached."""
    for key in KEYS:
        properties = properties_of and properties_of(key)
        publisher.basic_publish(exchange, "same" if properties else key, key.encode(), properties)

    found = [(got.body.decode(), queue) for queue in queues for got in get_all(publisher, queue)]
    assert sorted(key for key, _ in found) == sorted(KEYS)
    return dict(found)


@pytest.fixture
def queues(queue, other_queue):
    return [queue, other_queue]


def bind_all(channel, name, queues, arguments=None):
    channel.exchange_declare(name, HASH, arguments=arguments)
    for queue in queues:
        channel.queue_bind(queue, name, "10")


def test_each_key_reaches_one_queue_from_whichever_node(home, publisher, name, queues):
    bind_all(home, name, queues)
    home.confirm_delivery()

    first = spread(publisher, name, queues)
    assert set(first.values()) == set(queues)
    assert spread(home, name, queues) == first


def test_binding_key_is_a_weight(home, publisher, name, queues):
    home.exchange_declare(name, HASH)
    home.queue_bind(queues[0], name, "1")
    home.queue_bind(queues[1], name, "99")

    assert list(spread(publisher, name, queues).values()).count(queues[1]) > 50


@pytest.mark.parametrize(
    ("arguments", "properties_of"),
    [
        ({"hash-header": "by"}, lambda key: {"headers": {"by": key}}),
        ({"hash-header": "by"}, lambda key: {"headers": {"by": int(key)}}),
        ({"hash-property": "message_id"}, lambda key: {"message_id": key}),
        ({"hash-property": "correlation_id"}, lambda key: {"correlation_id": key}),
        ({"hash-property": "timestamp"}, lambda key: {"timestamp": int(key)}),
    ],
)
def test_header_or_property_is_hashed_instead_of_the_key(
    home, publisher, name, queues, arguments, properties_of
):
    bind_all(home, name, queues, arguments)

    found = spread(publisher, name, queues, lambda key: pika.BasicProperties(**properties_of(key)))
    assert set(found.values()) == set(queues)
    assert len(set(spread(publisher, name, queues).values())) == 1


def test_keys_of_a_queue_that_goes_move_to_the_others(home, publisher, name, queues):
    bind_all(home, name, queues)
    home.queue_delete(queues[0])
    assert set(spread(publisher, name, queues[1:]).values()) == {queues[1]}

    home.queue_unbind(queues[1], name, "10")
    assert not is_routed(publisher, name, "key")


@pytest.mark.warren_only
def test_order_of_binds_does_not_matter_and_a_bind_moves_few_keys(home, publisher, name, queues):
    bind_all(home, name, queues)
    bind_all(home, f"{name}-reversed", reversed(queues))
    before = spread(publisher, name, queues)
    assert spread(publisher, f"{name}-reversed", queues) == before

    home.queue_declare(name, durable=True)
    home.queue_bind(name, name, "10")
    after = spread(publisher, name, [*queues, name])
    assert {queue for key, queue in after.items() if queue != before[key]} == {name}


@pytest.mark.parametrize(
    ("key", "text"),
    [("1.5", 'an integer: <<"1.5">>'), ("", "an integer: <<>>"), ("0", "greater than 0")],
)
def test_binding_key_that_is_no_weight_is_refused(home, queue, name, key, text):
    home.exchange_declare(name, HASH)
    with channel_error(406, f"PRECONDITION_FAILED - The binding key must be {text}"):
        home.queue_bind(queue, name, key)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"hash-property": "app_id"}, "Unsupported property: app_id"),
        (
            {"hash-property": "message_id", "hash-header": "by"},
            "hash-header and hash-property are mutually exclusive",
        ),
    ],
)
def test_invalid_choice_of_what_to_hash_is_refused(home, name, arguments, text):
    with channel_error(406, f"PRECONDITION_FAILED - {text}"):
        home.exchange_declare(name, HASH, arguments=arguments)


def test_redeclare_as_another_type_is_refused(home, name):
    home.exchange_declare(name, HASH)
    with channel_error(
        406,
        f"PRECONDITION_FAILED - inequivalent arg 'type' for exchange '{name}' in vhost '/': "
        f"received 'direct' but current is ''{HASH}''",
    ):
        home.exchange_declare(name, "direct")
