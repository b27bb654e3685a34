"""The `user-id` property, which the broker vouches for."""

import pytest

from harness.amqp import channel_error, get, message_count, persistent, publish


def test_own_user_id_reaches_the_consumer(publisher, consumer, queue):
    publish(publisher, queue, [b"signed"], persistent(user_id="guest"))
    publish(publisher, queue, [b"unsigned"])

    assert [get(consumer, queue).properties.user_id for _ in range(2)] == ["guest", None]


@pytest.mark.parametrize("user", ["mallory", "Guest", ""])
def test_another_user_id_is_refused(home, publisher, queue, user):
    reason = f"user_id property set to '{user}' but authenticated user was 'guest'"
    with channel_error(406, f"PRECONDITION_FAILED - {reason}"):
        publish(publisher, queue, [b"forged"], persistent(user_id=user))

    assert message_count(home, queue) == 0
