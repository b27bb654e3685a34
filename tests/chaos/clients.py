"""The workload's clients. Each is a thread that stays with one node, and reconnects to it."""

import collections
import itertools
import threading
import time
import traceback

from pika import spec

from chaos.connection import Connection, Refused, is_alarm
from chaos.history import Delivery, Message, Outcome, Subscription
from harness import wire

RECONNECT_DELAY_S = 0.1
POLL_INTERVAL_S = 0.1

# 150 messages a second from each publisher, which leaves a debug build room on a busy machine.
BURST_INTERVAL_S = 0.02
BURST_SIZE = 3
UNANSWERED_MAX = 300

PREFETCH = 50
# A consumer acks this far behind, so that every fault finds it holding deliveries.
HELD_COUNT = 10


class Client(threading.Thread):
    def __init__(self, role, node, login, history):
        super().__init__(name=f"{role}@{node.name}", daemon=True)
        self.node = node
        self.history = history
        self.finishing = threading.Event()
        self._login = login
        self._connection = None
        self._is_aborted = False

    def converse(self, connection, name):
        """Uses one connection. Returns only when `finishing` is set."""
        raise NotImplementedError

    def abort(self):
        self._is_aborted = True
        self.finishing.set()
        if self._connection:
            self._connection.interrupt()

    def run(self):
        for attempt in itertools.count(1):
            try:
                self._connect_and_converse(f"{self.name}#{attempt}")
            except Refused as refusal:
                self.history.failures.append(f"{self.name} got {refusal}")
            except Exception:
                self.history.failures.append(f"{self.name}: {traceback.format_exc()}")
                return
            if self.finishing.wait(RECONNECT_DELAY_S):
                return

    def _connect_and_converse(self, name):
        is_open = False
        try:
            with Connection(self.node.amqp, self._login) as self._connection:
                self._connection.open()
                is_open = True
                self.converse(self._connection, name)
        except OSError as error:
            if is_open and isinstance(error, TimeoutError):
                self.history.failures.append(f"{name} got no answer")
            elif is_open and not self._is_aborted:
                self.history.disconnections.append(f"{name}: {error!r}")


class Publisher(Client):
    """Publishes to each queue in turn, without waiting for confirms. It never sends twice."""

    def __init__(self, node, login, history, exchange, queues):
        super().__init__("publisher", node, login, history)
        self.confirms = collections.Counter(dict.fromkeys(queues, 0))
        self.nack_count = 0
        self._exchange = exchange
        self._queues = queues

    def converse(self, connection, name):
        connection.call(spec.Confirm.Select())
        tags = itertools.count(1)
        unanswered = {}

        while unanswered or not self.finishing.is_set():
            if len(unanswered) < UNANSWERED_MAX and not self.finishing.is_set():
                for tag in itertools.islice(tags, BURST_SIZE):
                    unanswered[tag] = Message(self._queues[tag % len(self._queues)], name, tag)
                    self._publish(connection, unanswered[tag])

            next_burst = time.monotonic() + BURST_INTERVAL_S
            while connection.has_input(next_burst - time.monotonic()):
                self._take_answer(connection, unanswered)

    def _publish(self, connection, message):
        self.history.outcomes[message] = Outcome.UNANSWERED
        connection.publish(
            message.queue,
            message.body(),
            wire.PERSISTENT_PROPERTIES,
            exchange=self._exchange,
            mandatory=True,
        )

    def _take_answer(self, connection, unanswered):
        answer = connection.read_method()
        if is_alarm(answer):
            return
        assert isinstance(answer, spec.Basic.Ack | spec.Basic.Nack), f"unexpected {answer}"
        assert answer.delivery_tag in unanswered, f"{answer} is not awaited"

        last = answer.delivery_tag
        for tag in [tag for tag in unanswered if tag <= last] if answer.multiple else [last]:
            message = unanswered.pop(tag)
            if isinstance(answer, spec.Basic.Ack):
                self.history.outcomes[message] = Outcome.CONFIRMED
                self.confirms[message.queue] += 1
            else:
                self.history.outcomes[message] = Outcome.NACKED
                self.nack_count += 1


class Consumer(Client):
    """Acks what it gets, unless its queue is a backlog."""

    def __init__(self, node, login, history, queue):
        super().__init__(f"consumer-of-{queue}", node, login, history)
        self.queue = queue
        self.delivery_count = 0

    def converse(self, connection, name):
        is_acking = self.queue not in self.history.backlogs
        self.history.events.append(Subscription(self.queue, name))

        # A queue that has no leader may refuse a new consumer, though it keeps those that it has.
        while not self._subscribe(connection, PREFETCH if is_acking else 0):
            if self.finishing.wait(RECONNECT_DELAY_S):
                return

        held = collections.deque()
        while not self.finishing.is_set():
            if connection.has_input(POLL_INTERVAL_S):
                held.append(self._take_delivery(connection, name))
            if is_acking and len(held) > HELD_COUNT:
                connection.send(spec.Basic.Ack(held.popleft()))

    def _subscribe(self, connection, prefetch):
        connection.call(spec.Basic.Qos(prefetch_count=prefetch))
        reply = connection.attempt(spec.Basic.Consume(queue=self.queue))
        return isinstance(reply, spec.Basic.ConsumeOk)

    def _take_delivery(self, connection, name):
        deliver = connection.expect(spec.Basic.Deliver)
        message = Message.of(connection.read_content().body)
        self.history.events.append(Delivery(self.queue, name, message, deliver.redelivered))
        self.delivery_count += 1
        return deliver.delivery_tag
