"""Judges a history. A message that was nacked or never answered may or may not be stored."""

import collections
from typing import NamedTuple

from chaos.history import Outcome, Subscription

EXAMPLES_MAX = 5
# A broker counts time in whole milliseconds.
CLOCK_TICK_MS = 1


class Violation(NamedTuple):
    kind: str
    detail: str


def check(history):
    return [
        *(Violation("failure", failure) for failure in history.failures),
        *(Violation("lost", str(message)) for message in history.undelivered()),
        *_inventions(history),
        *_misplaced_first_deliveries(history),
        *_misplaced_backlog(history),
        *_misranked_backlog(history),
        *_wrong_dead_letters(history),
        *(Violation("catalogs differ", entry) for entry in catalog_differences(history.catalogs)),
    ]


def describe(violations):
    by_kind = collections.defaultdict(list)
    for violation in violations:
        by_kind[violation.kind].append(violation.detail)

    lines = []
    for kind, details in by_kind.items():
        lines.append(f"{kind}: {len(details)}")
        lines += [f"    {detail}" for detail in details[:EXAMPLES_MAX]]
    return "\n".join(lines)


def catalog_differences(catalogs):
    for entry in sorted({entry for catalog in catalogs.values() for entry in catalog}):
        answers = {node: catalog.get(entry) for node, catalog in catalogs.items()}
        if len(set(answers.values())) > 1:
            yield f"{entry}: {answers}"


def _was_published(history, delivery):
    return delivery.message in history.outcomes and delivery.message.queue == delivery.queue


def _lane(history, message):
    """Order holds among the messages that share this."""
    return (message.queue, message.publisher, history.plan(message.queue).priority(message))


def _inventions(history):
    for delivery in history.deliveries():
        if not _was_published(history, delivery):
            yield Violation("invented", str(delivery))


def _misplaced_first_deliveries(history):
    """A delivery without `redelivered` is the only such, and follows nothing that is as new.

    Two consumers can read their sockets in another order than the queue wrote them. So a delivery
    is known to follow only its own consumer's, and those seen before that consumer subscribed.
    """
    newest = {}
    newest_known_to = {}
    seen = set()
    seen_unflagged = set()

    for event in history.events:
        if isinstance(event, Subscription):
            newest_known_to[event.consumer] = newest.copy()
            continue
        if not _was_published(history, event):
            continue

        message, known = event.message, newest_known_to[event.consumer]
        source = _lane(history, message)
        if not event.redelivered:
            is_late = message.number <= known.get(source, -1)
            if message in seen_unflagged or (is_late and message in seen):
                yield Violation("unflagged repeat", str(event))
            elif is_late:
                yield Violation("reordered", f"{event} came after number {known[source]}")
            seen_unflagged.add(message)

        seen.add(message)
        for numbers in (newest, known):
            numbers[source] = max(numbers.get(source, -1), message.number)


def _misplaced_backlog(history):
    """Nothing in a backlog was ever requeued, so there the flag excuses nothing."""
    newest = {}
    seen = set()

    for delivery in history.deliveries():
        if delivery.queue not in history.backlogs or not _was_published(history, delivery):
            continue

        message = delivery.message
        source = _lane(history, message)
        if message in seen:
            yield Violation("stored twice", str(delivery))
        elif message.number < newest.get(source, -1):
            yield Violation("stored out of order", f"{delivery} came after number {newest[source]}")

        seen.add(message)
        newest[source] = max(newest.get(source, -1), message.number)


def _misranked_backlog(history):
    """Confirmed messages were stored before their backlog was read, so priority orders them."""
    lowest = {}

    for delivery in history.deliveries():
        queue, plan = delivery.queue, history.plan(delivery.queue)
        if queue not in history.backlogs or not plan.is_strictly_ranked:
            continue
        if history.outcomes.get(delivery.message) is not Outcome.CONFIRMED:
            continue

        priority = plan.priority(delivery.message)
        if priority > lowest.setdefault(queue, priority):
            yield Violation("priority ignored", f"{delivery} came after priority {lowest[queue]}")
        lowest[queue] = min(lowest[queue], priority)


def _wrong_dead_letters(history):
    """Dead letters move at least once and in no promised order, so a repeat is no fault."""
    for letter in history.dead_letters:
        message = letter.message
        if message not in history.outcomes:
            yield Violation("invented", str(letter))
            continue

        plan = history.plan(message.queue)
        expected = (plan.dead_letter_queue, message.queue, plan.death(message))
        if not plan.death(message) or (letter.queue, letter.source, letter.reason) != expected:
            yield Violation("wrongly dead-lettered", str(letter))
        elif letter.reason == "expired":
            age_ms, ttl_ms = (
                1000 * (letter.seen_at - history.sent_at[message]),
                plan.ttl_ms(message),
            )
            if age_ms < ttl_ms - CLOCK_TICK_MS - history.clock_spread_ms():
                yield Violation("expired early", f"{message} after {age_ms:.0f} of {ttl_ms} ms")
