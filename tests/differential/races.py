"""Steps whose outcome is a matter of timing on any broker, which therefore prove nothing."""

from differential.layout import DEAD_QUEUES, PARTNERS, WORK_QUEUES


def queues_in_use(channel):
    queues = {held.queue for held in channel.unsettled()}
    if channel.consumer:
        queues.add(channel.consumer.queue)
    if any(step.operation == "publish" for step, _ in channel.uncommitted):
        queues.update(WORK_QUEUES)
    return queues


def is_race(state, step):
    channel, queue = state.channels[step.channel], step.fields.get("queue")
    match step.operation:
        case "declare":
            # Its dead letters would be dropped unseen, at no known moment.
            return queue in WORK_QUEUES and PARTNERS[queue] not in state.queues
        case "delete":
            # A later queue of that name would share its ranks with what is still held.
            return any(it.queue == queue for each in state.channels for it in each.unsettled())
        case "get":
            # One settlement could then send dead letters both ways between two queues.
            return PARTNERS[queue] in queues_in_use(channel)
        case "consume":
            return (
                # Two consumers would race for the channel's delivery tags.
                channel.consumer is not None
                or PARTNERS[queue] in queues_in_use(channel)
                or takes_turns(state, step)
            )
        case "publish":
            return channel.mode == "tx" and not queues_in_use(channel).isdisjoint(DEAD_QUEUES)
        case _:
            return False


def takes_turns(state, step):
    """Which of two equal consumers goes first is up to the broker."""
    queue = step.fields["queue"]
    if state.arguments(queue).get("x-single-active-consumer"):
        return False
    return any(other.priority == step.fields["priority"] for other in state.consumers(queue))
