"""Changes the catalog during the faults, and reads it back through AMQP afterwards."""

import itertools

from pika import spec

from chaos.clients import Client

MIRRORED = {"x-queue-type": "quorum"}

# Few names, so that the sides of a partition make conflicting changes.
EXCHANGES = [f"churn-exchange-{number}" for number in range(3)]
MIRRORED_QUEUES = [f"churn-mirrored-{number}" for number in range(3)]
QUEUES = [*MIRRORED_QUEUES, "churn-local-0", "churn-local-1"]

CHANGE_INTERVAL_S = 0.15


class Churner(Client):
    """Any change may be refused: what it names may be gone, down or without a majority."""

    def __init__(self, node, login, history, random):
        super().__init__("churner", node, login, history)
        self._random = random

    def converse(self, connection, name):
        while not self.finishing.wait(CHANGE_INTERVAL_S):
            change = self._choose_change()
            if not isinstance(connection.attempt(change), int):
                self.history.changes.append(f"{name} {change}")

    def _choose_change(self):
        exchange, queue = self._random.choice(EXCHANGES), self._random.choice(QUEUES)
        arguments = MIRRORED if queue in MIRRORED_QUEUES else {}
        binding = {"queue": queue, "exchange": exchange, "routing_key": queue}
        weighted = [
            (spec.Exchange.Declare(exchange=exchange, durable=True), 3),
            (spec.Queue.Declare(queue=queue, durable=True, arguments=arguments), 4),
            (spec.Queue.Bind(**binding), 8),
            (spec.Queue.Unbind(**binding), 1),
            (spec.Queue.Delete(queue=queue), 2),
            (spec.Exchange.Delete(exchange=exchange), 1),
        ]
        return self._random.choices(*zip(*weighted, strict=True))[0]


def read_catalog(connection):
    """What one node answers for every name and binding that a churner may have made."""

    def look_up(declare):
        reply = connection.attempt(declare)
        return f"error {reply}" if isinstance(reply, int) else "present"

    catalog = {queue: look_up(spec.Queue.Declare(queue=queue, passive=True)) for queue in QUEUES}
    for exchange in EXCHANGES:
        catalog[exchange] = look_up(spec.Exchange.Declare(exchange=exchange, passive=True))

    connection.call(spec.Confirm.Select())
    present = [exchange for exchange in EXCHANGES if catalog[exchange] == "present"]
    for exchange, queue in itertools.product(present, QUEUES):
        catalog[f"{exchange} to {queue}"] = _probe_binding(connection, exchange, queue)
    return catalog


def _probe_binding(connection, exchange, queue):
    connection.publish(queue, b"probe", exchange=exchange, mandatory=True)
    answer = connection.read_reply()
    if isinstance(answer, spec.Basic.Return):
        connection.read_content()
        connection.read_reply()
        return "unbound"
    return "bound" if isinstance(answer, spec.Basic.Ack) else "bound, and nacked"
