"""Makes up steps from a seed. It looks at the state only to make most of them useful."""

import itertools
import random

from differential.layout import (
    CHANNEL_COUNT,
    DEAD_QUEUES,
    EXCHANGES,
    PARTNERS,
    WORK_QUEUES,
    Step,
    exchange_into,
)

HOUR_MS = 3_600_000
KEYS = ("a", "b", "a.b", "a.b.c", "")
PATTERNS = (*KEYS, "#", "#", "a.*", "*.b.#", "a.#")
HEADER_VALUES = ("red", "blue", 1, 2**40, True, None, [1, None, {"a": "b"}], {"deep": [b"\xff"]})
MATCH_MODES = ("all", "any", "all-with-x", "any-with-x")
WEIGHTS = {
    "publish": 36,
    "get": 12,
    "consume": 9,
    "cancel": 2,
    "ack": 5,
    "nack": 10,
    "reject": 10,
    "recover": 2,
    "close": 2,
    "confirm": 2,
    "tx": 2.5,
    "commit": 12,
    "rollback": 2,
    "purge": 1,
    "declare": 2,
    "delete": 1,
    "bind": 4,
    "unbind": 1,
    "exchange_declare": 1,
    "exchange_delete": 0.3,
    "exchange_bind": 1,
}


class Generator:
    def __init__(self, seed, state):
        self._random = random.Random(seed)
        self._state = state
        self._numbers = itertools.count()
        self._bindings = []
        # On quorum queues a sequence can have high priorities or requeues, but not both.
        has_high = not state.is_quorum or seed % 3 == 2
        self._priorities = [0, 1, 4, 5, 9, 255] if has_high else [0, 1, 4]

    def __iter__(self):
        for queue in DEAD_QUEUES + WORK_QUEUES:
            yield self._step("declare", self._declare(queue))
        for exchange in EXCHANGES:
            yield self._step("exchange_declare", self._exchange_declare(exchange))
        for _ in range(4):
            yield self._step("bind", self._bind())

        while True:
            missing = [queue for queue in WORK_QUEUES if queue not in self._state.queues]
            if missing and self._chance(0.4):
                yield self._step("declare", self._declare(missing[0]))
            missing = [name for name in EXCHANGES if name not in self._state.exchanges]
            if missing and self._chance(0.4):
                yield self._step("exchange_declare", self._exchange_declare(missing[0]))

            (operation,) = self._random.choices(list(WEIGHTS), WEIGHTS.values())
            channels = self._channels_for(operation)
            if channels:
                channel = self._pick(channels)
                yield Step(channel, operation, self._fields(operation, channel))

    def _step(self, operation, fields):
        return Step(self._random.randrange(CHANNEL_COUNT), operation, fields)

    def _chance(self, probability):
        return self._random.random() < probability

    def _pick(self, options):
        return self._random.choice(options)

    def _some(self, **options):
        """Each option is its probability and the values to choose from."""
        return {
            key: self._pick(values)
            for key, (probability, values) in options.items()
            if self._chance(probability)
        }

    def _channels_for(self, operation):
        def fits(channel):
            match operation:
                case "ack" | "nack" | "reject" | "recover":
                    return channel.held
                case "commit" | "rollback":
                    return channel.uncommitted
                case "cancel":
                    return channel.consumer
                case "consume":
                    return not channel.consumer
                case _:
                    return True

        misuse = self._chance(0.02)
        return [number for number, it in enumerate(self._state.channels) if misuse or fits(it)]

    def _fields(self, operation, channel):
        nth = self._random.randrange(len(self._state.channels[channel].held) or 1)
        match operation:
            case "ack":
                return {"nth": nth, "multiple": self._chance(0.3)}
            case "nack":
                return {"nth": nth, "multiple": self._chance(0.4), "requeue": self._chance(0.5)}
            case "reject":
                return {"nth": nth, "requeue": self._chance(0.5)}
            case "get":
                return {"queue": self._queue_to_read(), "no_ack": self._chance(0.15)}
            case "purge":
                return {"queue": self._queue_to_read()}
            case "delete":
                conditions = self._some(if_empty=(0.2, [True]), if_unused=(0.2, [True]))
                return {"queue": self._pick(WORK_QUEUES), **conditions}
            case "declare":
                return self._redeclare(self._pick(WORK_QUEUES))
            case "unbind":
                return self._pick(self._bindings)
            case "exchange_declare":
                return self._exchange_declare(self._pick(EXCHANGES))
            case "exchange_delete":
                return {"exchange": self._pick(EXCHANGES), "if_unused": self._chance(0.5)}
            case "exchange_bind":
                ends = {"source": self._pick(EXCHANGES), "destination": self._pick(EXCHANGES)}
                return ends | self._binding_rule()
            case "publish" | "consume" | "bind":
                return getattr(self, f"_{operation}")()
            case _:
                return {}

    def _queue_to_read(self):
        filled = [name for name, queue in self._state.queues.items() if queue.length]
        return self._pick(filled if filled and self._chance(0.85) else list(PARTNERS))

    def _declare(self, queue):
        is_work = queue in WORK_QUEUES
        settings = self._some(
            message_ttl=(0.25, [0, HOUR_MS, 2**33]),
            expires=(0.1, [HOUR_MS]),
            max_priority=(0.3, [1, 5, 10]),
            delivery_limit=(0.5, [0, 1, 2, 3]),
            single_active_consumer=(0.25, [True, True, False]),
        )
        settings.pop("max_priority" if self._state.is_quorum else "delivery_limit", None)
        if is_work:
            settings |= self._some(
                max_length=(0.4, [0, 1, 2, 3, 5]),
                max_length_bytes=(0.2, [0, 10, 25, 40]),
                overflow=(0.4, ["drop-head", "reject-publish", "reject-publish-dlx"]),
            )

        if is_work and self._chance(0.2):
            settings |= {"dead_letter_exchange": "", "dead_letter_routing_key": PARTNERS[queue]}
        elif self._chance(0.85 if is_work else 0.5):
            settings["dead_letter_exchange"] = exchange_into(PARTNERS[queue])
            settings |= self._some(dead_letter_routing_key=(0.4, KEYS))
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in settings.items()}
        return {"queue": queue, "arguments": arguments}

    def _redeclare(self, queue):
        """The same arguments, or all but one, so that a refusal has a single reason."""
        if queue not in self._state.queues:
            return self._declare(queue)
        arguments = dict(self._state.arguments(queue))
        if arguments and self._chance(0.5):
            del arguments[self._pick(list(arguments))]
        return {"queue": queue, "arguments": arguments}

    def _exchange_declare(self, exchange):
        return {
            "exchange": exchange,
            "type": self._pick(["direct", "fanout", "topic", "topic", "headers"]),
            "internal": self._chance(0.05),
            "arguments": self._some(**{"alternate-exchange": (0.4, EXCHANGES)}),
        }

    def _binding_rule(self):
        arguments = {}
        if self._chance(0.4):
            arguments = self._some(
                **{
                    "x-match": (0.8, MATCH_MODES),
                    "colour": (0.6, HEADER_VALUES[:3]),
                    "x-size": (0.4, HEADER_VALUES[:3]),
                }
            )
        return {"routing_key": self._pick(PATTERNS), "arguments": arguments}

    def _bind(self):
        ends = {"queue": self._pick(WORK_QUEUES), "exchange": self._pick(EXCHANGES)}
        self._bindings.append(ends | self._binding_rule())
        return self._bindings[-1]

    def _consume(self):
        no_ack = self._chance(0.15)
        return {
            "queue": self._pick(WORK_QUEUES * 2 + DEAD_QUEUES),
            "no_ack": no_ack,
            "exclusive": self._chance(0.05),
            "prefetch": 0 if no_ack else self._pick([0, 1, 1, 2, 3]),
            "priority": self._pick([0, 0, 0, -1, 1, 5]),
        }

    def _publish(self):
        exchange = "" if self._chance(0.55) else self._pick(EXCHANGES)
        keys = KEYS if exchange else (*WORK_QUEUES * 4, "nowhere")
        copies = [[], *([key] for key in keys), list(keys[:2])]
        headers = self._some(
            **{
                "colour": (0.4, HEADER_VALUES),
                "x-size": (0.2, HEADER_VALUES),
                "CC": (0.15, copies),
                "BCC": (0.15, copies),
            }
        )
        properties = self._some(
            delivery_mode=(0.7, [1, 2, 2]),
            priority=(0.5, self._priorities),
            expiration=(0.25, ["0"] * 10 + [str(HOUR_MS), str(2**33)] * 5 + ["soon"]),
            user_id=(0.1, ["guest"] * 9 + ["mallory"]),
            content_type=(0.1, ["text/plain"]),
            correlation_id=(0.1, ["7", ""]),
            reply_to=(0.1, ["replies"]),
            message_id=(0.1, ["id"]),
            timestamp=(0.1, [1_700_000_000]),
        )
        if headers or self._chance(0.1):
            properties["headers"] = headers
        return {
            "exchange": exchange,
            "routing_key": self._pick(keys),
            "mandatory": self._chance(0.3),
            "body": f"m{next(self._numbers)}".ljust(self._pick([0, 5, 12]), "."),
            "properties": properties,
        }
