"""The names that every sequence uses, and the dead-letter routes between them.

Two messages that race for one queue would make a run unrepeatable. So each work queue has a dead
queue of its own, which no binding of a sequence reaches. A dead queue may feed its work queue.
Both directions also feed the witness, whose length shows when a move has ended.
"""

from typing import NamedTuple

CHANNEL_COUNT = 5
WORK_QUEUES = ("work0", "work1")
DEAD_QUEUES = ("dead0", "dead1")
WITNESS = "witness"
EXCHANGES = ("x0", "x1", "x2")
PARTNERS = dict(zip(WORK_QUEUES + DEAD_QUEUES, DEAD_QUEUES + WORK_QUEUES, strict=True))


def exchange_into(queue):
    """The fanout exchange by which the partner's dead letters reach `queue` and the witness."""
    return f"to-{queue}"


class Step(NamedTuple):
    """One operation. Its `repr` as a plain tuple is a line of a replay file."""

    channel: int
    operation: str
    fields: dict
