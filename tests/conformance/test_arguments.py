"""Which arguments a declaration may have, and which must match when it is repeated."""

import pytest

from harness.amqp import channel_error, exchange_exists, queue_exists

TYPES = ["classic", "quorum"]
TEN_YEARS_MS = 315_360_000_000
NO_INTEGER = '"expected integer, got longstr"'

INVALID = [
    ("x-expires", 0, "{value_zero,0}"),
    ("x-expires", -1, "{value_negative,-1}"),
    ("x-expires", TEN_YEARS_MS + 1, f"{{value_too_large,{TEN_YEARS_MS + 1}}}"),
    ("x-message-ttl", -1, "{value_negative,-1}"),
    ("x-message-ttl", "1", NO_INTEGER),
    ("x-message-ttl", True, '"expected integer, got bool"'),
    ("x-message-ttl", TEN_YEARS_MS + 1, f"{{value_too_large,{TEN_YEARS_MS + 1}}}"),
    ("x-dead-letter-routing-key", "key", "routing_key_but_no_dlx_defined"),
    ("x-dead-letter-routing-key", 1, "{unacceptable_type,signedint}"),
    ("x-max-length", -1, "{value_negative,-1}"),
    ("x-max-length-bytes", "1", NO_INTEGER),
    ("x-overflow", "spill", "invalid_overflow"),
    ("x-overflow", 1, "{unacceptable_type,signedint}"),
    ("x-single-active-consumer", "true", "{unacceptable_type,longstr}"),
    ("x-queue-leader-locator", "far", "invalid_queue_locator_arg"),
]
INVALID_ON_ONE_TYPE = [
    ("classic", "x-max-priority", 256, "{max_value_exceeded,256}"),
    ("classic", "x-max-priority", "1", NO_INTEGER),
    ("classic", "x-queue-mode", "eager", "\"unsupported queue mode 'eager'\""),
    ("classic", "x-queue-version", 3, "\"unsupported queue version '3'\""),
    ("quorum", "x-dead-letter-strategy", "twice", "invalid_dlx_strategy"),
    ("quorum", "x-quorum-initial-group-size", "3", NO_INTEGER),
]


def declare(channel, name, kind, arguments):
    channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind, **arguments})


def refusal(text):
    return channel_error(406, f"PRECONDITION_FAILED - {text}")


@pytest.mark.parametrize("kind", TYPES)
def test_argument_of_the_wrong_type_or_range_is_refused(home, name, kind):
    own = [case for only, *case in INVALID_ON_ONE_TYPE if only == kind]

    for argument, value, reason in INVALID + own:
        with refusal(f"invalid arg '{argument}' for queue '{name}' in vhost '/': {reason}"):
            declare(home.connection.channel(), name, kind, {argument: value})
    assert not queue_exists(home, name)


@pytest.mark.parametrize(
    ("kind", "argument", "value"),
    [
        ("classic", "x-quorum-initial-group-size", 3),
        ("classic", "x-dead-letter-strategy", "at-least-once"),
        ("classic", "x-max-age", "1D"),
        ("quorum", "x-queue-mode", "lazy"),
    ],
)
def test_argument_of_another_queue_type_is_refused(home, name, kind, argument, value):
    resource = f"queue '{name}' in vhost '/'"
    with refusal(f"invalid arg '{argument}' for {resource} of queue type rabbit_{kind}_queue"):
        declare(home, name, kind, {argument: value})


def test_dead_letter_exchange_must_be_text(home, name):
    resource = f"queue '{name}' in vhost '/'"
    with refusal(f"invalid type 'signedint' for arg 'x-dead-letter-exchange' in {resource}"):
        home.queue_declare(name, durable=True, arguments={"x-dead-letter-exchange": 1})


def test_alternate_exchange_must_be_text(home, consumer, name):
    resource = f"exchange '{name}' in vhost '/'"
    with refusal(f"invalid type 'void' for arg 'alternate-exchange' in {resource}"):
        home.exchange_declare(name, arguments={"alternate-exchange": None})
    assert not exchange_exists(consumer, name)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("classic", {"x-queue-mode": "lazy", "x-queue-version": 2, "x-max-priority": 255}),
        ("classic", {"x-queue-leader-locator": "balanced", "x-single-active-consumer": False}),
        ("classic", {"x-message-ttl": TEN_YEARS_MS, "x-expires": 2**33, "x-max-length": 0}),
        ("quorum", {"x-delivery-limit": -1, "x-dead-letter-strategy": "at-least-once"}),
        ("quorum", {"x-overflow": "reject-publish-dlx", "x-unknown": [1]}),
    ],
)
def test_valid_arguments_are_accepted_twice(home, consumer, name, kind, arguments):
    declare(home, name, kind, arguments)
    declare(consumer, name, kind, arguments)
    assert queue_exists(consumer, name)


@pytest.mark.warren_only
@pytest.mark.parametrize(
    ("kind", "argument"), [("quorum", "x-max-priority"), ("classic", "x-delivery-limit")]
)
def test_feature_of_the_other_type_is_accepted_and_must_then_match(home, name, kind, argument):
    declare(home, name, kind, {argument: 255})

    resource = f"queue '{name}' in vhost '/'"
    with refusal(
        f"inequivalent arg '{argument}' for {resource}: received '9' but current is '255'"
    ):
        declare(home, name, kind, {argument: 9})


@pytest.mark.warren_only
def test_delivery_limit_of_a_classic_queue_must_be_an_integer(home, name):
    resource = f"queue '{name}' in vhost '/'"
    with refusal(
        f"invalid arg 'x-delivery-limit' for {resource}: \"expected integer, got longstr\""
    ):
        declare(home, name, "classic", {"x-delivery-limit": "abc"})


def test_redeclare_compares_the_delivery_limit_but_not_the_consumer_timeout(home, consumer, name):
    declare(home, name, "quorum", {"x-consumer-timeout": 100_000})
    declare(consumer, name, "quorum", {"x-consumer-timeout": 200_000})

    with refusal(
        f"inequivalent arg 'x-delivery-limit' for queue '{name}' in vhost '/': "
        "received the value '1' of type 'signedint' but current is none"
    ):
        declare(consumer, name, "quorum", {"x-delivery-limit": 1})
