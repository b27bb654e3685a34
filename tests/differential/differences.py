"""The differences from RabbitMQ that a sequence could run into, and how each is kept out of view.

`topic` is the first cell of the difference's row in docs/rabbitmq.md. `avoids` says which steps
are left out, and `masks` erases a part of what both brokers send.
"""

from collections.abc import Callable
from typing import NamedTuple

from differential.layout import PARTNERS, WORK_QUEUES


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


def may_requeue_out_of_order(state, step):
    channel = state.channels[step.channel]
    if step.operation in ("ack", "nack", "reject") and state.tags(step):
        tags = state.tags(step) if step.fields.get("requeue") else []
        batches = [[channel.held[tag] for tag in tags]]
    elif step.operation == "commit" and channel.mode == "tx":
        batches = [[it for each, held in channel.uncommitted for it in held if requeues(each)]]
    elif step.operation == "recover":
        batches = [list(channel.held.values())]
    elif step.operation in ("get", "cancel", "rollback") and not is_misuse(state, step):
        batches = []
    else:
        # Any error closes the channel.
        batches = [channel.unsettled()]

    def is_in_order(name, queue, batch):
        ranks = queue.returned + [held.rank for held in batch if held.queue == name]
        return ranks == sorted(ranks)

    return state.is_quorum and not all(
        is_in_order(name, queue, batch) for batch in batches for name, queue in state.queues.items()
    )


def requeues(step):
    return step.fields.get("requeue")


def is_misuse(state, step):
    if step.operation == "get":
        return step.fields["queue"] not in state.queues
    return step.operation == "rollback" and state.channels[step.channel].mode != "tx"


def forget_count_of_single_consumers(state, reply):
    if state.is_quorum and state.arguments(reply.get("queue")).get("x-single-active-consumer"):
        reply.pop("consumer_count", None)


def sort_headers(_state, message):
    if message.get("headers"):
        message["headers"] = dict(sorted(message["headers"].items()))


def forget_count_of_a_rejected_message(state, message):
    headers = message.get("headers") or {}
    deaths = headers["x-death"].value if "x-death" in headers else []
    if state.is_quorum and any(it.value["reason"].value == b"rejected" for it in deaths):
        headers.pop("x-delivery-count", None)
        message.pop("redelivered", None)


DIFFERENCES = [
    Difference("Order of headers", masks=sort_headers),
    Difference("Expiry behind the head", may_expire_behind_the_head),
    Difference("Dead letter for a full or absent queue", may_refuse_dead_letters),
    Difference("Rejection into a quorum queue", masks=forget_count_of_a_rejected_message),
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
