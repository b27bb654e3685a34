"""Records what RabbitMQ answers, requires the same of Warren, and shortens what fails."""

import contextlib
import difflib
import itertools
import secrets
import time
from typing import NamedTuple

from differential.differences import DIFFERENCES
from differential.generator import Generator
from differential.layout import PARTNERS, Step
from differential.player import ChannelClosed, Player
from differential.races import is_race
from harness import rabbitmq
from harness.waiting import PATIENCE_S

QUEUE_TYPES = ("classic", "quorum")
# Nothing tells when RabbitMQ has come to rest. After a mismatch it is watched for longer.
CALM_ROUNDS = 2
CAREFUL_CALM_ROUNDS = 6
# A shorter sequence is only a convenience, so one that is slow to fail is taken for failing.
SHRINK_PATIENCE_S = 0.5
# Bounds the reading at the end, so that a queue that never empties can't hang a run.
FINAL_READS_MAX = 200


class Recording(NamedTuple):
    queue_type: str
    steps: list
    answers: list


class Mismatch(NamedTuple):
    queue_type: str
    steps: list
    expected: list
    got: list

    def replay_file(self):
        return "\n".join([self.queue_type, *(repr(tuple(step)) for step in self.steps)])

    def __str__(self):
        lines = difflib.unified_diff(self.expected, self.got, "RabbitMQ", "Warren", lineterm="")
        return f"{self.replay_file()}\n\nanswers to the last step:\n" + "\n".join(lines)


def open_player(addresses, queue_type):
    prefix = f"diff-{secrets.token_hex(4)}-"
    return contextlib.closing(Player(addresses, queue_type, prefix))


def is_allowed(state, step):
    return not is_race(state, step) and not any(it.avoids(state, step) for it in DIFFERENCES)


def seeded_steps(seed, count):
    """Random steps, and then those that read what is left in the queues."""

    def steps(state):
        allowed = (step for step in Generator(seed, state) if is_allowed(state, step))
        yield from itertools.islice(allowed, count)
        for number, channel in enumerate(state.channels):
            if channel.consumer:
                yield Step(number, "cancel", {})
        for number, channel in enumerate(state.channels):
            if channel.unsettled() or channel.uncommitted:
                yield Step(number, "close", {})
        for name in PARTNERS:
            for _ in range(
                min(state.queues[name].length, FINAL_READS_MAX) if name in state.queues else 0
            ):
                yield Step(0, "get", {"queue": name, "no_ack": True})

    return steps


def record(queue_type, steps_for, calm_rounds=CALM_ROUNDS):
    """Plays on RabbitMQ those of `steps_for(state)` that are allowed when their turn comes."""
    recording = Recording(queue_type, [], [])
    with open_player([rabbitmq.ADDRESS], queue_type) as player:
        for step in steps_for(player.state):
            if is_allowed(player.state, step):
                recording.steps.append(step)
                recording.answers.append(player.play(step, calm_rounds=calm_rounds))
    return recording


def first_mismatch(recording, addresses, patience_s):
    with open_player(addresses, recording.queue_type) as player:
        for index, (step, expected) in enumerate(zip(*recording[1:], strict=True)):
            try:
                got = player.play(step, expected, patience_s=patience_s)
            except (AssertionError, ChannelClosed, EOFError, OSError) as error:
                got = [repr(error)]
            if got != expected:
                return Mismatch(recording.queue_type, recording.steps[: index + 1], expected, got)
    return None


def compare(recording, addresses, patience_s=PATIENCE_S):
    """The first step that the nodes at `addresses` answer differently, if any."""
    mismatch = first_mismatch(recording, addresses, patience_s)
    if not mismatch:
        return None

    # Only RabbitMQ gets a second try: if it repeats its answers, the mismatch stands.
    careful = record(recording.queue_type, lambda _: mismatch.steps, CAREFUL_CALM_ROUNDS)
    if careful.answers == recording.answers[: len(mismatch.steps)]:
        return mismatch
    careful = record(recording.queue_type, lambda _: recording.steps, CAREFUL_CALM_ROUNDS)
    return first_mismatch(careful, addresses, patience_s)


def shrink(mismatch, addresses, time_s):
    """Leaves out ever smaller runs of steps, for as long as some mismatch remains."""
    deadline = time.monotonic() + time_s
    size = len(mismatch.steps) // 2
    while size:
        end = len(mismatch.steps) - 1
        while end > 0 and time.monotonic() < deadline:
            start = max(0, end - size)
            steps = mismatch.steps[:start] + mismatch.steps[end:]
            recording = record(mismatch.queue_type, lambda _, steps=steps: steps)
            mismatch = first_mismatch(recording, addresses, SHRINK_PATIENCE_S) or mismatch
            end = min(start, len(mismatch.steps) - 1)
        size //= 2
    return mismatch
