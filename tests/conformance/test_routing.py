"""Which queues a publish reaches."""

import itertools

import pytest

from harness.amqp import channel_error, get_all, is_routed, message_count

TOPIC_CASES = [
    # Binding, keys that match, keys that do not.
    ("a.b", ["a.b"], ["a", "a.b.c", "A.b", "a.b."]),
    ("", [""], ["a", "."]),
    ("#", ["", "a", "a.b.c", "."], []),
    ("*", ["a", "*", "#"], ["", "a.b", "."]),
    ("a*", ["a*"], ["ab", "a"]),
    ("a#", ["a#"], ["a", "a.b"]),
    ("*.*", ["a.b", ".", "a."], ["a", "a.b.c"]),
    ("a.#", ["a", "a.", "a.b.c"], ["ab", "b.a"]),
    ("#.a", ["a", "b.c.a", "a.a"], ["a.b"]),
    ("a.*.c", ["a.b.c", "a..c"], ["a.c", "a.b.b.c"]),
    ("a.*.c.#", ["a.b.c", "a.b.c.d.e"], ["a.c"]),
    ("a.#.#.b", ["a.b", "a.x.y.z.b"], ["a", "a.b.c"]),
    ("#.*", ["a", "a.b"], [""]),
    ("#.b.#", ["b", "a.b.c", "b.b.b"], ["a.c"]),
]

HEADERS_CASES = {
    # Binding arguments, headers that match, headers that do not.
    "all": (
        {"x-match": "all", "a": 1, "b": "two"},
        [{"a": 1, "b": "two"}, {"b": "two", "c": 3, "a": 1}],
        [{"a": 1}, {"a": 1, "b": "other"}, {"a": "1", "b": "two"}, {}, None],
    ),
    "any": (
        {"x-match": "any", "a": 1, "b": "two"},
        [{"a": 1}, {"a": 2, "b": "two"}],
        [{"a": 2}, {"c": 1}, None],
    ),
    "all-by-default": ({"a": 1, "b": 2}, [{"a": 1, "b": 2}], [{"a": 1}]),
    "all-of-nothing": ({}, [{"a": 1}, {}, None], []),
    "any-of-nothing": ({"x-match": "any"}, [], [{"a": 1}, None]),
    "x-keys-are-ignored": ({"x-key": 1, "a": 1}, [{"a": 1}, {"a": 1, "x-key": 2}], [{"x-key": 1}]),
    "all-with-x": (
        {"x-match": "all-with-x", "x-key": 1, "a": 1},
        [{"a": 1, "x-key": 1}],
        [{"a": 1}, {"a": 1, "x-key": 2}],
    ),
    "any-with-x": (
        {"x-match": "any-with-x", "x-key": 1, "a": 1},
        [{"x-key": 1}, {"a": 1}],
        [{"x-key": 2}, {"x-match": "any-with-x"}],
    ),
    "void-asks-for-presence": ({"a": None}, [{"a": 1}, {"a": None}], [{"b": 1}]),
}


def test_default_exchange_routes_by_queue_name(publisher, queue, name):
    assert is_routed(publisher, "", queue)
    assert not is_routed(publisher, "", name)
    assert not is_routed(publisher, "", "")


def test_direct_exchange_routes_by_the_whole_key(home, publisher, exchange, queue, other_queue):
    home.queue_bind(queue, exchange, "a.*")
    home.queue_bind(queue, exchange, "both")
    home.queue_bind(other_queue, exchange, "both")
    home.queue_bind(other_queue, exchange, "")

    routed = [
        key for key in ["a.*", "a.b", "both", "Both", ""] if is_routed(publisher, exchange, key)
    ]
    assert routed == ["a.*", "both", ""]
    assert [got.method.routing_key for got in get_all(home, queue)] == ["a.*", "both"]
    assert [got.method.routing_key for got in get_all(home, other_queue)] == ["both", ""]


def test_fanout_exchange_ignores_keys(home, publisher, consumer, queue, other_queue, name):
    home.exchange_declare(name, "fanout")
    home.queue_bind(queue, name, "one")
    home.queue_bind(queue, name, "two")
    home.queue_bind(other_queue, name, "three")

    assert is_routed(publisher, name, "four")
    assert [message_count(consumer, each) for each in (queue, other_queue)] == [1, 1]


@pytest.mark.parametrize(
    ("binding", "matching", "others"), TOPIC_CASES, ids=[case[0] for case in TOPIC_CASES]
)
def test_topic_exchange_matches_by_words(home, publisher, queue, name, binding, matching, others):
    home.exchange_declare(name, "topic")
    home.queue_bind(queue, name, binding)

    assert [key for key in matching + others if is_routed(publisher, name, key)] == matching


def test_overlapping_topic_bindings_deliver_one_copy(home, publisher, queue, name):
    home.exchange_declare(name, "topic")
    for binding in ["#", "a.*", "*.b", "a.b", "#.#"]:
        home.queue_bind(queue, name, binding)

    assert is_routed(publisher, name, "a.b")
    assert message_count(publisher, queue) == 1


def test_topic_unbind_spares_patterns_that_share_a_prefix(home, publisher, queue, name):
    home.exchange_declare(name, "topic")
    for binding in ["a", "a.b", "a.b.c"]:
        home.queue_bind(queue, name, binding)
    home.queue_unbind(queue, name, "a.b")

    assert [is_routed(publisher, name, key) for key in ["a", "a.b", "a.b.c"]] == [True, False, True]


@pytest.mark.warren_only
def test_topic_pattern_full_of_hashes_does_not_hang(home, publisher, queue, name):
    home.exchange_declare(name, "topic")
    home.queue_bind(queue, name, "#.a." * 40 + "b")
    home.queue_bind(queue, name, "#." * 120 + "b")

    assert not is_routed(publisher, name, "a." * 120 + "c")
    assert is_routed(publisher, name, "a." * 120 + "b")


@pytest.mark.parametrize(
    ("arguments", "matching", "others"), HEADERS_CASES.values(), ids=HEADERS_CASES.keys()
)
def test_headers_exchange_matches_by_headers(
    home, publisher, queue, name, arguments, matching, others
):
    home.exchange_declare(name, "headers")
    home.queue_bind(queue, name, "ignored", arguments)

    routed = [each for each in matching + others if is_routed(publisher, name, headers=each)]
    assert routed == matching


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("some", 'value <<"some">>; expected all, any, all-with-x, or any-with-x'),
        (1, "type signedint (value 1); expected longstr"),
    ],
    ids=["unknown", "not-a-string"],
)
def test_invalid_x_match_is_refused(home, queue, value, text):
    with channel_error(406, f"PRECONDITION_FAILED - Invalid x-match field {text}"):
        home.queue_bind(queue, "amq.headers", arguments={"x-match": value})


@pytest.mark.parametrize(
    "exchange", ["amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"]
)
def test_built_in_exchange_routes(home, publisher, queue, name, exchange):
    home.queue_bind(queue, exchange, name, {"test": name})

    assert is_routed(publisher, exchange, name, {"test": name})
    assert home.queue_delete(queue).method.message_count == 1


def test_exchange_binding_routes_and_keeps_the_first_exchange_name(
    home, publisher, consumer, exchange, queue, name
):
    home.exchange_declare(name, "topic")
    consumer.exchange_bind(destination=exchange, source=name, routing_key="a.*")
    home.queue_bind(queue, exchange, "a.b")

    assert is_routed(publisher, name, "a.b")
    assert not is_routed(publisher, name, "a.c")
    (got,) = get_all(consumer, queue)
    assert (got.method.exchange, got.method.routing_key) == (name, "a.b")

    consumer.exchange_unbind(destination=exchange, source=name, routing_key="a.*")
    assert not is_routed(publisher, name, "a.b")


def test_cycles_and_parallel_paths_deliver_one_copy(home, publisher, queue, name):
    exchanges = [f"{name}-{index}" for index in range(3)]
    for exchange in exchanges:
        home.exchange_declare(exchange, "fanout")
    for destination, source in itertools.product(exchanges, repeat=2):
        home.exchange_bind(destination, source)
    assert not is_routed(publisher, exchanges[0])

    for exchange in exchanges:
        home.queue_bind(queue, exchange)
    assert is_routed(publisher, exchanges[0])
    assert message_count(publisher, queue) == 1


def test_chain_of_29_topic_exchanges_routes(home, publisher, queue, name):
    exchanges = [f"{name}-{level}" for level in range(29)]
    for exchange in exchanges:
        home.exchange_declare(exchange, "topic")
    for level, (source, destination) in enumerate(itertools.pairwise(exchanges)):
        home.exchange_bind(destination, source, "*." * level + "0.#")
    home.queue_bind(queue, exchanges[-1], "#.end")

    assert is_routed(publisher, exchanges[0], "0." * 28 + "end")
    assert not is_routed(publisher, exchanges[0], "0." * 27 + "1.end")
