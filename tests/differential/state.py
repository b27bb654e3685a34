"""What a sequence has built so far, as far as the broker's answers tell."""

import dataclasses
from typing import NamedTuple

from differential.layout import CHANNEL_COUNT


def is_high_priority(step):
    return step.operation == "publish" and step.fields["properties"].get("priority", 0) > 4


class Held(NamedTuple):
    queue: str
    # Rises with a message's first delivery from this queue.
    rank: int


class Consumer(NamedTuple):
    queue: str
    priority: int
    no_ack: bool


@dataclasses.dataclass
class QueueState:
    arguments: dict
    length: int = 0
    ranks: dict = dataclasses.field(default_factory=dict)
    # The ranks of requeued messages that may still be waiting, in the order of their return.
    returned: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class ChannelState:
    mode: str = "plain"
    consumer: Consumer | None = None
    held: dict = dataclasses.field(default_factory=dict)
    # What waits for the commit: steps, and the deliveries that they settle.
    uncommitted: list = dataclasses.field(default_factory=list)
    settling: dict = dataclasses.field(default_factory=dict)

    def unsettled(self):
        """Every delivery that closing the channel would requeue, in the order of their tags."""
        return [held for _, held in sorted((self.held | self.settling).items())]


class State:
    def __init__(self, queue_type):
        self.is_quorum = queue_type == "quorum"
        self.queues = {}
        self.exchanges = set()
        self.public_exchanges = set()
        self.has_high_priorities = False
        self.has_requeued = False
        self.channels = [ChannelState() for _ in range(CHANNEL_COUNT)]

    def arguments(self, queue):
        return self.queues[queue].arguments if queue in self.queues else {}

    def consumers(self, queue):
        return [it.consumer for it in self.channels if it.consumer and it.consumer.queue == queue]

    def tags(self, step):
        """The tags that a settling step covers. The last is the one that it names."""
        tags = sorted(self.channels[step.channel].held)
        if step.fields["nth"] >= len(tags):
            return []
        tags = tags[: step.fields["nth"] + 1]
        return tags if step.fields.get("multiple") else tags[-1:]

    def note_delivery(self, channel, queue, tag, identity, no_ack):
        known = self.queues[queue]
        rank = known.ranks.setdefault(identity, len(known.ranks))
        if rank in known.returned:
            known.returned.remove(rank)
        if not no_ack:
            self.channels[channel].held[tag] = Held(queue, rank)

    def note_length(self, queue, length):
        self.queues[queue].length = length
        if length == 0:
            self.queues[queue].returned.clear()

    def note_close(self, channel):
        self._note_requeue(self.channels[channel].unsettled())
        self.channels[channel] = ChannelState()

    def note_success(self, step):
        """Takes in a step that the broker has accepted."""
        channel, fields = self.channels[step.channel], step.fields
        self.has_high_priorities |= is_high_priority(step)
        match step.operation:
            case "declare":
                self.queues.setdefault(fields["queue"], QueueState(fields["arguments"]))
            case "delete":
                self._note_delete(fields["queue"])
            case "exchange_declare":
                self.exchanges.add(fields["exchange"])
                if not fields["internal"]:
                    self.public_exchanges.add(fields["exchange"])
            case "exchange_delete":
                self.exchanges.discard(fields["exchange"])
                self.public_exchanges.discard(fields["exchange"])
            case "consume":
                channel.consumer = Consumer(fields["queue"], fields["priority"], fields["no_ack"])
            case "cancel":
                channel.consumer = None
            case "confirm" | "tx":
                channel.mode = step.operation
            case "publish" if channel.mode == "tx":
                channel.uncommitted.append((step, []))
            case "ack" | "nack" | "reject":
                self._note_settlement(step)
            case "recover":
                self._note_requeue(channel.held.values())
                channel.held = {}
            case "commit":
                for waiting, deliveries in channel.uncommitted:
                    if waiting.fields.get("requeue"):
                        self._note_requeue(deliveries)
                channel.uncommitted, channel.settling = [], {}
            case "rollback":
                channel.held = dict(sorted((channel.held | channel.settling).items()))
                channel.uncommitted, channel.settling = [], {}
            case "close":
                self.note_close(step.channel)

    def _note_settlement(self, step):
        channel = self.channels[step.channel]
        settled = {tag: channel.held.pop(tag) for tag in self.tags(step)}
        if channel.mode == "tx":
            channel.uncommitted.append((step, list(settled.values())))
            channel.settling |= settled
        elif step.fields.get("requeue"):
            self._note_requeue(settled.values())

    def _note_requeue(self, deliveries):
        for queue, rank in deliveries:
            self.has_requeued = True
            if queue in self.queues:
                self.queues[queue].returned.append(rank)

    def _note_delete(self, queue):
        self.queues.pop(queue, None)
        for channel in self.channels:
            if channel.consumer and channel.consumer.queue == queue:
                channel.consumer = None
