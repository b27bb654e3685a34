"""Plays steps on one broker, and describes all that it answers until it has come to rest."""

import contextlib
import time

from pika import spec

from differential.differences import DIFFERENCES
from differential.layout import CHANNEL_COUNT, PARTNERS, WITNESS, WORK_QUEUES, exchange_into
from differential.state import State
from harness.raw import Field, RawClient
from harness.waiting import PATIENCE_S, POLL_INTERVAL_S

# Quorum queues act once their log has synced. They share it, so this one's confirm comes after.
FENCE = "fence"
CLOSE = spec.Channel.Close(200, "", 0, 0)
NAME_FIELDS = ("queue", "exchange", "source", "destination")
NAME_ARGUMENTS = ("alternate-exchange", "x-dead-letter-exchange")
PLAIN_METHODS = {
    "bind": spec.Queue.Bind,
    "unbind": spec.Queue.Unbind,
    "purge": spec.Queue.Purge,
    "delete": spec.Queue.Delete,
    "exchange_declare": spec.Exchange.Declare,
    "exchange_delete": spec.Exchange.Delete,
    "exchange_bind": spec.Exchange.Bind,
    "get": spec.Basic.Get,
    "confirm": spec.Confirm.Select,
    "tx": spec.Tx.Select,
    "commit": spec.Tx.Commit,
    "rollback": spec.Tx.Rollback,
}
SETTLEMENTS = {"ack": spec.Basic.Ack, "nack": spec.Basic.Nack, "reject": spec.Basic.Reject}
UNASKED = (
    spec.Basic.Deliver,
    spec.Basic.Return,
    spec.Basic.Cancel,
    spec.Basic.Ack,
    spec.Basic.Nack,
)
WITH_CONTENT = (spec.Basic.Deliver, spec.Basic.Return, spec.Basic.GetOk)
TAG_NEVER_ISSUED = 9999


class ChannelClosed(Exception):
    pass


def show(value):
    """Text in which each header value has its type octet."""
    if isinstance(value, Field):
        inner = dict(sorted(value.value.items())) if value.kind == "F" else value.value
        return f"{value.kind}:{show(inner)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={show(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    return repr(value).removeprefix("b")


class Player:
    """Each channel has a connection of its own, and the connections go to the nodes in turn.

    Names get `prefix` on their way to the broker, and lose it in the descriptions.
    """

    def __init__(self, addresses, queue_type, prefix):
        self.state = State(queue_type)
        self._queue_type = queue_type
        self._prefix = prefix
        self._address = addresses[0]
        *self._clients, self._observer = (
            RawClient(addresses[number % len(addresses)]).open()
            for number in range(CHANNEL_COUNT + 1)
        )
        self._events = []
        self._exchanges = set()
        self._to_empty = []
        self._awaits_confirm = False
        self._fence_count = 0
        self._build_layout()

    def close(self):
        for client in (*self._clients, self._observer):
            client.close()
        with contextlib.closing(RawClient(self._address).open()) as cleaner:
            for queue in (*PARTNERS, WITNESS, FENCE):
                cleaner.call(spec.Queue.Delete(queue=self._name(queue)))
            for exchange in self._exchanges:
                cleaner.call(spec.Exchange.Delete(exchange=exchange))

    def play(self, step, expected=None, calm_rounds=1, patience_s=PATIENCE_S):
        """Returns lines of text, once `calm_rounds` in a row have brought nothing new.

        Given the `expected` lines, it also waits for as long as they may yet come.
        """
        self._events = []
        self._to_empty = self._queues_to_empty(step)
        with contextlib.suppress(ChannelClosed):
            self._perform(step)

        deadline = time.monotonic() + patience_s
        lines, calm = self._look(step), 0
        while calm < calm_rounds:
            self._fence()
            previous, lines = lines, self._look(step)
            is_pending = self._has_pending_work() or expected not in (None, lines)
            if is_pending and time.monotonic() < deadline:
                time.sleep(POLL_INTERVAL_S)
                calm = 0
            else:
                calm = calm + 1 if lines == previous else 0
        return lines

    def _name(self, name):
        return name and self._prefix + name

    def _build_layout(self):
        call = self._observer.call
        call(spec.Confirm.Select())
        call(spec.Queue.Declare(queue=self._name(WITNESS), durable=True))
        arguments = {"x-queue-type": self._queue_type}
        call(spec.Queue.Declare(queue=self._name(FENCE), durable=True, arguments=arguments))
        for queue in PARTNERS:
            exchange = self._name(exchange_into(queue))
            self._exchanges.add(exchange)
            call(spec.Exchange.Declare(exchange=exchange, type="fanout"))
            call(spec.Queue.Bind(queue=self._name(WITNESS), exchange=exchange))

    def _perform(self, step):
        number, fields = step.channel, self._with_names(step.fields)
        client = self._clients[number]
        match step.operation:
            case "publish":
                self._publish(number, fields)
            case "ack" | "nack" | "reject":
                del fields["nth"]
                tag = (self.state.tags(step) or [TAG_NEVER_ISSUED])[-1]
                # First, since a redelivery may come ahead of the next reply.
                self.state.note_success(step)
                client.send(SETTLEMENTS[step.operation](tag, **fields))
                self._round_trip(number)
                return
            case "recover" | "commit" if step.operation == "recover" or self._is_in_tx(number):
                self.state.note_success(step)
                is_commit = step.operation == "commit"
                self._ask(number, spec.Tx.Commit() if is_commit else spec.Basic.Recover(True))
                return
            case "declare":
                self._declare(number, step.fields["queue"], fields)
            case "consume":
                self._call(number, spec.Basic.Qos(prefetch_count=fields.pop("prefetch")))
                priority = fields.pop("priority")
                arguments = {"x-priority": priority} if priority else {}
                self._ask(
                    number, spec.Basic.Consume(consumer_tag="c", arguments=arguments, **fields)
                )
            case "cancel":
                self._ask(number, spec.Basic.Cancel("c"))
            case "close":
                self._ask(number, CLOSE)
                client.call(spec.Channel.Open())
            case _:
                if step.operation == "exchange_declare":
                    self._exchanges.add(fields["exchange"])
                self._ask(number, PLAIN_METHODS[step.operation](**fields), step)
        self.state.note_success(step)

    def _is_in_tx(self, number):
        return self.state.channels[number].mode == "tx"

    def _with_names(self, fields):
        fields = {
            key: self._name(value) if key in NAME_FIELDS else value for key, value in fields.items()
        }
        if "arguments" in fields:
            arguments = fields["arguments"]
            names = NAME_ARGUMENTS
            if arguments.get("x-dead-letter-exchange") == "":
                names += ("x-dead-letter-routing-key",)
            fields["arguments"] = {
                key: self._name(value) if key in names else value
                for key, value in arguments.items()
            }
        return fields

    def _declare(self, number, queue, fields):
        fields["arguments"]["x-queue-type"] = self._queue_type
        self._ask(number, spec.Queue.Declare(durable=True, **fields))
        if queue not in self.state.queues:
            exchange = self._name(exchange_into(queue))
            self._observer.call(spec.Queue.Bind(queue=fields["queue"], exchange=exchange))

    def _publish(self, number, fields):
        properties = dict(fields.pop("properties"))
        if not fields["exchange"]:
            fields["routing_key"] = self._name(fields["routing_key"])
            if "headers" in properties:
                properties["headers"] = {
                    key: [self._name(it) for it in value] if key in ("CC", "BCC") else value
                    for key, value in properties["headers"].items()
                }
        self._awaits_confirm = self.state.channels[number].mode == "confirm"
        encoded = b"".join(spec.BasicProperties(**properties).encode())
        self._clients[number].publish(
            body=fields.pop("body").encode(), properties=encoded, **fields
        )
        self._round_trip(number)

    def _ask(self, number, method, step=None):
        """Calls a method whose reply is to be compared."""
        self._note(number, self._call(number, method), step)

    def _round_trip(self, number):
        self._call(number, spec.Exchange.Declare(exchange="amq.direct", passive=True))

    def _call(self, number, method):
        self._clients[number].send(method)
        return self._read_reply(number)

    def _read_reply(self, number):
        client = self._clients[number]
        while isinstance(reply := client.read_method(), UNASKED):
            self._note(number, reply)

        assert not isinstance(reply, spec.Connection.Close), f"channel {number} got {reply}"
        if isinstance(reply, spec.Channel.Close):
            self._note(number, reply)
            self.state.note_close(number)
            self._awaits_confirm = False
            client.send(spec.Channel.CloseOk())
            client.call(spec.Channel.Open())
            raise ChannelClosed
        return reply

    def _note(self, number, method, step=None):
        details = {key: value for key, value in vars(method).items() if key != "channel"}
        if isinstance(method, (spec.Basic.Ack, spec.Basic.Nack)):
            # Only one confirm is ever outstanding, so these flags say nothing.
            details = {"delivery_tag": method.delivery_tag}
            self._awaits_confirm = False
        if isinstance(method, WITH_CONTENT):
            details |= self._read_message(number, method, step)
        self._mask(details)
        stream = "deliveries" if isinstance(method, (spec.Basic.Deliver, spec.Basic.Cancel)) else ""
        self._events.append(((number, stream), f"{number}: {method.NAME} {show(details)}"))

    def _mask(self, details):
        if "queue" in details:
            details["queue"] = details["queue"].removeprefix(self._prefix)
        for difference in DIFFERENCES:
            difference.masks(self.state, details)
        return details

    def _read_message(self, number, method, step):
        content = self._clients[number].read_content()
        headers = content.typed_headers()
        deaths = headers["x-death"].value if headers and "x-death" in headers else []
        for death in deaths:
            moment = death.value["time"]
            is_recent = abs(moment.value - time.time()) < 3600
            death.value["time"] = Field(moment.kind, "recent") if is_recent else moment

        if not isinstance(method, spec.Basic.Return):
            consumer = self.state.channels[number].consumer
            source = step.fields if step else consumer._asdict()
            identity = (content.body, show(deaths))
            self.state.note_delivery(
                number, source["queue"], method.delivery_tag, identity, source["no_ack"]
            )
        properties = vars(content.decoded_properties())
        present = {key: value for key, value in properties.items() if value is not None}
        return {"body": content.body, **present, "headers": headers}

    def _fence(self):
        self._observer.publish(self._name(FENCE), b"")
        self._fence_count += 1
        self._observer.expect_acks([self._fence_count])

    def _look(self, step):
        """Asks every queue for its counts, and collects what the channels have been sent."""
        counts = []
        for queue in (*self.state.queues, WITNESS):
            found = self._call(step.channel, self._passive(queue))
            if queue != WITNESS:
                self.state.note_length(queue, found.message_count)
            details = self._mask(vars(found))
            counts.append(f"{queue}={found.message_count}/{details.get('consumer_count', '?')}")

        for number, channel in enumerate(self.state.channels):
            if channel.consumer:
                self._call(number, self._passive(channel.consumer.queue))
            self._round_trip(number)

        events = sorted(self._events, key=lambda event: event[0])
        lines = [line.replace(self._prefix, "") for _, line in events]
        return [*lines, "messages/consumers: " + " ".join(counts)]

    def _passive(self, queue):
        return spec.Queue.Declare(queue=self._name(queue), passive=True)

    def _queues_to_empty(self, step):
        """A message that has no time to live is sent only to queues that are empty."""
        if step.fields.get("properties", {}).get("expiration") != "0":
            return []
        queues = self.state.queues
        return [name for name in WORK_QUEUES if name in queues and not queues[name].length]

    def _has_pending_work(self):
        """Whether a confirm is still due, or a message with no time to live is still queued."""
        return self._awaits_confirm or any(
            queue.length and (queue.arguments.get("x-message-ttl") == 0 or name in self._to_empty)
            for name, queue in self.state.queues.items()
        )
