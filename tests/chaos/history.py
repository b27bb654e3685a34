"""What the clients did and saw. The checker reads nothing else."""

import collections
import dataclasses
import enum
import hashlib
from typing import NamedTuple

SMALL_PADDING = 100
# Some large bodies make a backlog outgrow memory, so that it reaches segments.
LARGE_PADDING = 24_000
LARGE_EVERY = 16


class Message(NamedTuple):
    """`publisher` names one channel, which numbers its messages upwards."""

    queue: str
    publisher: str
    number: int

    def body(self):
        label = f"{self.queue} {self.publisher} {self.number} ".encode()
        size = SMALL_PADDING if self.number % LARGE_EVERY else LARGE_PADDING
        return label + hashlib.shake_128(label).digest(size)

    @classmethod
    def of(cls, body):
        """The message with exactly this body, or None."""
        try:
            queue, publisher, number, _ = body.split(b" ", 3)
            message = cls(queue.decode(), publisher.decode(), int(number))
        except ValueError:
            return None
        return message if message.body() == body else None


class Outcome(enum.Enum):
    UNANSWERED = enum.auto()
    CONFIRMED = enum.auto()
    NACKED = enum.auto()


class Subscription(NamedTuple):
    """Recorded before `basic.consume` is sent. A consumer that reconnects has a new name."""

    queue: str
    consumer: str


class Delivery(NamedTuple):
    queue: str
    consumer: str
    # None if the body is not that of any message.
    message: Message | None
    redelivered: bool


@dataclasses.dataclass
class History:
    """Client threads add to it, each time with one atomic operation."""

    outcomes: dict[Message, Outcome] = dataclasses.field(default_factory=dict)
    events: list[Subscription | Delivery] = dataclasses.field(default_factory=list)
    # Queues that are read once, after the faults and without acks. They show just what is stored.
    backlogs: set[str] = dataclasses.field(default_factory=set)
    # The catalog changes that were accepted.
    changes: list[str] = dataclasses.field(default_factory=list)
    # What each node says of the catalog after healing.
    catalogs: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    # What no fault excuses, such as a cancelled consumer or a cluster that did not recover.
    failures: list[str] = dataclasses.field(default_factory=list)
    # Lost connections, which a fault on the client's own node excuses.
    disconnections: list[str] = dataclasses.field(default_factory=list)

    def deliveries(self):
        return [event for event in self.events.copy() if isinstance(event, Delivery)]

    def undelivered(self):
        """The confirmed messages that their queues have not delivered."""
        delivered = {(delivery.queue, delivery.message) for delivery in self.deliveries()}
        return [
            message
            for message, outcome in self.outcomes.copy().items()
            if outcome is Outcome.CONFIRMED and (message.queue, message) not in delivered
        ]

    def totals(self):
        totals = collections.Counter(outcome.name.lower() for outcome in self.outcomes.values())
        deliveries = self.deliveries()
        totals["delivered"] = len(deliveries)
        totals["redelivered"] = sum(delivery.redelivered for delivery in deliveries)
        totals["catalog changes"] = len(self.changes)
        totals["disconnections"] = len(self.disconnections)
        return totals

    def save(self, path):
        with path.open("w") as file:
            for message, outcome in self.outcomes.items():
                print(message, outcome.name, file=file)
            for line in [*self.events, *self.changes, *self.catalogs.items(), *self.disconnections]:
                print(line, file=file)
