"""The differences from RabbitMQ that a sequence could run into, and how each is kept out of view.

`topic` is the first cell of the difference's row in docs/rabbitmq.md. `avoids` says which steps
are left out, and `masks` erases a part of what both brokers send.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from differential.layout import PARTNERS, WORK_QUEUES
from differential.state import is_high_priority


class Difference(NamedTuple):
    topic: str
    avoids: Callable = lambda state, step: False
    masks: Callable = lambda state, message: None


def declares(step, argument, *values):
    return step.operation == "declare" and step.fields["arguments"].get(argument) in values


def refuses_publishes(step):
    return declares(step, "x-overflow", "reject-publish", "reject-publish-dlx")


def has_single_consumer(state, step):
    return state.arguments(step.fields.get("queue")).get("x-single-active-consumer")


def may_expire_behind_the_head(state, step):
    if step.operation != "publish" or step.fields["properties"].get("expiration") != "0":
        return False
    headers = step.fields["properties"].get("headers", {})
    is_direct = not (step.fields["exchange"] or headers.get("CC") or headers.get("BCC"))
    targets = [step.fields["routing_key"]] if is_direct else WORK_QUEUES
    # A consumer could take the message, and later requeue it behind another.
    return state.channels[step.channel].mode == "tx" or any(
        state.queues[queue].length or not all(it.no_ack for it in state.consumers(queue))
        for queue in targets
        if queue in state.queues
    )


def may_refuse_dead_letters(state, step):
    return refuses_publishes(step) and "x-dead-letter-exchange" in state.arguments(
        PARTNERS[step.fields["queue"]]
    )


def may_requeue(state, step):
    """The deliveries that the step could requeue, in the order of their return."""
    channel = state.channels[step.channel]
    if step.operation in ("ack", "nack", "reject") and state.tags(step):
        return [channel.held[tag] for tag in state.tags(step) if step.fields.get("requeue")]
    if step.operation == "commit" and channel.mode == "tx":
        requeues = [held for it, held in channel.uncommitted if it.fields.get("requeue")]
        return list(itertools.chain(*requeues))
    if step.operation == "recover":
        return list(channel.held.values())
    if step.operation in ("get", "cancel", "rollback", "publish") and not is_misuse(state, step):
        return []
    # Any error closes the channel.
    return channel.unsettled()


def may_requeue_out_of_order(state, step):
    if not state.is_quorum:
        return False
    returning = may_requeue(state, step)
    if is_high_priority(step):
        return bool(returning) or state.has_requeued
    if returning and state.has_high_priorities:
        return True

    def is_in_order(name, queue):
        ranks = queue.returned + [held.rank for held in returning if held.queue == name]
        return ranks == sorted(ranks)

    return not all(is_in_order(name, queue) for name, queue in state.queues.items())


def may_requeue_past_a_limit(state, step):
    limits = {"x-max-length", "x-max-length-bytes"}
    return not state.is_quorum and any(
        limits & set(state.arguments(held.queue)) and state.consumers(held.queue)
        for held in may_requeue(state, step)
    )


def is_misuse(state, step):
    if step.operation == "get":
        return step.fields["queue"] not in state.queues
    if step.operation == "publish":
        exchange, properties = step.fields["exchange"], step.fields["properties"]
        return (
            (exchange and exchange not in state.public_exchanges)
            or not properties.get("expiration", "0").isdigit()
            or properties.get("user_id", "guest") != "guest"
        )
    return step.operation == "rollback" and state.channels[step.channel].mode != "tx"


def forget_count_of_single_consumers(state, reply):
    if state.is_quorum and state.arguments(reply.get("queue")).get("x-single-active-consumer"):
        reply.pop("consumer_count", None)


def forget_count_of_holders(state, reply):
    held_from = {held.queue for channel in state.channels for held in channel.unsettled()}
    if state.is_quorum and reply.get("queue") in held_from:
        reply.pop("consumer_count", None)


def sort_headers(_state, message):
    if message.get("headers"):
        message["headers"] = dict(sorted(message["headers"].items()))


def forget_count_of_a_dead_letter(state, message):
    headers = message.get("headers") or {}
    if state.is_quorum and "x-death" in headers:
        headers.pop("x-delivery-count", None)
        message.pop("redelivered", None)


DIFFERENCES = [
    Difference("Order of headers", masks=sort_headers),
    Difference("Expiry behind the head", may_expire_behind_the_head),
    Difference("Dead letter for a full or absent queue", may_refuse_dead_letters),
    Difference("Dead letter between quorum queues", masks=forget_count_of_a_dead_letter),
    Difference("Consumer count of a quorum queue", masks=forget_count_of_holders),
    Difference("Requeue into a full classic queue", may_requeue_past_a_limit),
    Difference("Requeue on a quorum queue", may_requeue_out_of_order),
    Difference(
        "Refusing publishes on a quorum queue",
        lambda state, step: state.is_quorum and refuses_publishes(step),
    ),
    Difference(
        "Conditional delete of a quorum queue",
        lambda state, step: state.is_quorum and step.operation == "delete" and len(step.fields) > 1,
    ),
    Difference(
        "Exclusive consumer of a quorum queue",
        lambda state, step: state.is_quorum and step.fields.get("exclusive"),
    ),
    Difference(
        "Single active consumer of a quorum queue",
        lambda state, step: (
            state.is_quorum and step.operation == "get" and has_single_consumer(state, step)
        ),
        forget_count_of_single_consumers,
    ),
    Difference(
        "Single active consumer of a classic queue",
        lambda state, step: (
            not state.is_quorum and step.fields.get("priority") and has_single_consumer(state, step)
        ),
    ),
]
