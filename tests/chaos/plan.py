"""What should become of a queue's messages. Each message's fate follows from its number."""

from typing import NamedTuple

from pika import spec

QUEUE_TTL_MS = 1500
# Some come due before those ahead of them, and one would outlast the queue's TTL. Like the other
# cycles here, it is 5 long, which shares no factor with any publisher's count of queues.
EXPIRATIONS_MS = (None, 300, None, 900, 600_000)
REJECTED_EVERY = 5
PRIORITIES = (0, 9, 3, 7, 1)


class Plan(NamedTuple):
    dead_letter_queue: str | None = None
    # The queue has a TTL and no consumer, so every message expires.
    expires: bool = False
    # Its consumer rejects some messages, each time that it gets them.
    rejects: bool = False
    # Its messages have priorities.
    is_ranked: bool = False
    # It has `x-max-priority`. Without that, a quorum queue only favours high priorities.
    is_strictly_ranked: bool = False

    def arguments(self):
        arguments = {}
        if self.dead_letter_queue:
            arguments["x-dead-letter-exchange"] = ""
            arguments["x-dead-letter-routing-key"] = self.dead_letter_queue
        if self.expires:
            arguments["x-message-ttl"] = QUEUE_TTL_MS
        if self.is_strictly_ranked:
            arguments["x-max-priority"] = max(PRIORITIES)
        return arguments

    def properties(self, message):
        expiration_ms = self._expiration_ms(message)
        properties = spec.BasicProperties(
            delivery_mode=2,
            expiration=expiration_ms and str(expiration_ms),
            priority=self.priority(message),
        )
        return b"".join(properties.encode())

    def priority(self, message):
        return PRIORITIES[message.number % len(PRIORITIES)] if self.is_ranked else None

    def ttl_ms(self, message):
        return min(self._expiration_ms(message) or QUEUE_TTL_MS, QUEUE_TTL_MS)

    def death(self, message):
        """The reason for which the message should be dead-lettered, or None."""
        if self.expires:
            return "expired"
        return "rejected" if self.rejects and message.number % REJECTED_EVERY == 0 else None

    def destination(self, message):
        return self.dead_letter_queue if self.death(message) else message.queue

    def _expiration_ms(self, message):
        return EXPIRATIONS_MS[message.number % len(EXPIRATIONS_MS)] if self.expires else None


PLAIN = Plan()
