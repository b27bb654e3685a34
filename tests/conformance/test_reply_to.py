"""Direct reply-to: replies that go straight to the requester's channel, from any node."""

import pytest

from harness.amqp import (
    Inbox,
    bodies_of,
    channel_error,
    get,
    is_routed,
    listen_until,
    no_queue,
    numbered,
    persistent,
    publish,
    queue_exists,
    round_trip,
)
from harness.waiting import wait_until

REPLY_TO = "amq.rabbitmq.reply-to"


class Requester:
    def __init__(self, channel):
        self.channel = channel
        self.replies = []
        self.tag = channel.basic_consume(
            REPLY_TO, lambda _, *reply: self.replies.append(reply), auto_ack=True
        )

    def ask(self, server, queue):
        """Sends a request, and returns the address that the server finds in it."""
        publish(self.channel, queue, [b"request"], persistent(reply_to=REPLY_TO))
        request = wait_until(lambda: get(server, queue, auto_ack=True), "the request")
        return request.properties.reply_to

    def wait_for(self, count):
        listen_until(self.channel, lambda: len(self.replies) >= count, f"{count} replies")
        return [body for _, _, body in self.replies]


@pytest.fixture
def requester(consumer):
    return Requester(consumer)


@pytest.fixture
def address(requester, publisher, queue):
    return requester.ask(publisher, queue)


@pytest.mark.also_mirrored
def test_reply_reaches_the_requester_with_its_properties(requester, publisher, address):
    assert address.startswith(f"{REPLY_TO}.")
    properties = persistent(correlation_id="7", headers={"a": 1})
    publish(publisher, address, [b"reply"], properties)

    assert requester.wait_for(1) == [b"reply"]
    method, received, _ = requester.replies[0]
    assert (method.consumer_tag, method.exchange, method.routing_key) == (
        requester.tag,
        "",
        address,
    )
    assert (method.delivery_tag, method.redelivered, received) == (1, False, properties)


def test_replies_keep_their_order_at_any_size(requester, clients, broker, address):
    bodies = [*numbered(300), bytes(500_000), b""]
    clients.fill(broker.publisher, address, bodies)

    assert requester.wait_for(len(bodies)) == bodies


def test_each_channel_has_one_address_of_its_own(requester, publisher, queue, address):
    sibling = Requester(requester.channel.connection.channel())
    sibling_address = sibling.ask(publisher, queue)
    assert requester.ask(publisher, queue) == address != sibling_address

    publish(publisher, sibling_address, [b"second"])
    publish(publisher, address, [b"first"])
    assert (requester.wait_for(1), sibling.wait_for(1)) == ([b"first"], [b"second"])


def test_mandatory_reply_is_not_returned(requester, publisher, address):
    assert is_routed(publisher, "", address)
    assert requester.wait_for(1) == [b"probe"]


@pytest.mark.parametrize("leave", ["cancel", "close"])
def test_declare_tells_whether_the_requester_is_still_there(requester, home, address, leave):
    declared = home.queue_declare(address, passive=True).method
    assert (declared.queue, declared.message_count, declared.consumer_count) == (address, 0, 1)

    if leave == "cancel":
        requester.channel.basic_cancel(requester.tag)
    else:
        requester.channel.close()
    wait_until(lambda: not queue_exists(home, address), "the address to go")


def test_reply_to_a_requester_that_has_left_is_confirmed_and_dropped(
    requester, publisher, queue, address
):
    requester.channel.basic_cancel(requester.tag)
    successor = Requester(requester.channel)
    new_address = successor.ask(publisher, queue)

    publish(publisher, address, [b"late"])
    publish(publisher, new_address, [b"fresh"])
    assert successor.wait_for(1) == [b"fresh"]


@pytest.mark.warren_only
def test_made_up_address_leads_nowhere(home, publisher):
    address = f"{REPLY_TO}.made-up"
    assert not is_routed(publisher, "", address)

    with no_queue(address):
        home.queue_declare(address, passive=True)


def test_pseudo_queue_can_be_declared(home):
    declared = home.queue_declare(REPLY_TO).method

    assert (declared.queue, declared.message_count, declared.consumer_count) == (REPLY_TO, 0, 1)


def test_reply_consumer_must_not_ack(consumer):
    with channel_error(406, "PRECONDITION_FAILED - reply consumer cannot acknowledge"):
        Inbox(consumer, REPLY_TO)


def test_channel_has_at_most_one_reply_consumer(requester):
    with channel_error(406, "PRECONDITION_FAILED - reply consumer already set"):
        Requester(requester.channel)


def test_request_needs_a_reply_consumer_on_its_own_channel(requester, queue):
    sibling = requester.channel.connection.channel()

    with channel_error(406, "PRECONDITION_FAILED - fast reply consumer does not exist"):
        publish(sibling, queue, [b"request"], persistent(reply_to=REPLY_TO))
        round_trip(sibling)


def test_replies_share_the_channels_tags_and_ignore_its_prefetch(
    requester, publisher, other_queue, address
):
    requester.channel.basic_qos(prefetch_count=1)
    inbox = Inbox(requester.channel, other_queue)
    publish(publisher, other_queue, [b"held"])
    assert bodies_of(inbox.take(1)) == [b"held"]

    publish(publisher, address, numbered(2))
    assert requester.wait_for(2) == numbered(2)
    assert [method.delivery_tag for method, _, _ in requester.replies] == [2, 3]
