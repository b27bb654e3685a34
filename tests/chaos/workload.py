"""Publishers, consumers and catalog changes on three mirrored queues, recorded in a history."""

import contextlib
import random

from pika import spec

from chaos.catalog import MIRRORED, Churner, read_catalog
from chaos.checker import catalog_differences
from chaos.clients import Consumer, Publisher
from chaos.cluster import RECOVERY_TIMEOUT_S, wait_for
from chaos.history import History

# More than can have been confirmed and still be on their way to a publisher.
PROGRESS_COUNT = 20


class Workload:
    """`solo` has one consumer, `shared` has one on each node, and `backlog` none until the end."""

    def __init__(self, cluster, name, nodes=None):
        self.cluster = cluster
        self.nodes = nodes or cluster.nodes
        self.exchange = name
        self.queues = [f"{name}-{role}" for role in ("solo", "shared", "backlog")]
        solo, shared, self.backlog = self.queues
        self.history = History(backlogs={self.backlog})

        self.publishers = [
            Publisher(node, cluster.login, self.history, self.exchange, self.queues)
            for node in self.nodes
        ]
        subscriptions = [(self.nodes[-1], solo), *((node, shared) for node in self.nodes)]
        self.consumers = [
            Consumer(node, cluster.login, self.history, queue) for node, queue in subscriptions
        ]
        self.churners = []

    def declare(self, leaders):
        for node, queue in zip(leaders, self.queues, strict=True):
            with self.cluster.connect(node) as connection:
                connection.call(spec.Exchange.Declare(exchange=self.exchange, durable=True))
                connection.call(spec.Queue.Declare(queue=queue, durable=True, arguments=MIRRORED))
                connection.call(
                    spec.Queue.Bind(queue=queue, exchange=self.exchange, routing_key=queue)
                )

    def delete(self):
        with self.cluster.connect(self.nodes[0]) as connection:
            for queue in self.queues:
                connection.call(spec.Queue.Delete(queue=queue))
            connection.call(spec.Exchange.Delete(exchange=self.exchange))

    def add_churn(self, seed):
        self.churners = [
            Churner(node, self.cluster.login, self.history, random.Random(f"{seed} {node.name}"))
            for node in self.nodes
        ]

    @contextlib.contextmanager
    def running(self):
        for client in self._clients():
            client.start()
        try:
            yield self
        finally:
            for client in self._clients():
                client.abort()
            for client in self._clients():
                client.join(RECOVERY_TIMEOUT_S)

    def wait_for_progress(self, nodes=None):
        """Waits until each client on `nodes` has new confirms from every queue, or deliveries."""

        def counts():
            counts = {}
            for publisher in self._on(nodes, self.publishers):
                for queue in self.queues:
                    counts[f"{publisher.name} to {queue}"] = publisher.confirms[queue]
            for consumer in self._on(nodes, self.consumers):
                counts[consumer.name] = consumer.delivery_count
            return counts

        before = counts()

        def stalled():
            assert not self.history.failures, "a client failed"
            return [name for name, now in counts().items() if now < before[name] + PROGRESS_COUNT]

        wait_for(stalled, "progress")

    def wait_for_nack(self, node):
        (publisher,) = self._on([node], self.publishers)
        before = publisher.nack_count
        wait_for(lambda: [publisher.name] if publisher.nack_count == before else [], "a nack")

    def finish(self):
        """Stops publishing, then reads the queues and the catalogs. The cluster must be whole."""
        writers = [*self.publishers, *self.churners]
        for client in writers:
            client.finishing.set()
        wait_for(lambda: [client.name for client in writers if client.is_alive()], "last answers")

        reader = Consumer(self.nodes[0], self.cluster.login, self.history, self.backlog)
        self.consumers.append(reader)
        reader.start()

        # If these waits run out, the checker says what is missing or different.
        with contextlib.suppress(TimeoutError):
            wait_for(self.history.undelivered, "deliveries")
        wait_for(self._queues_with_messages, "empty queues")
        with contextlib.suppress(TimeoutError):
            wait_for(self._compare_catalogs, "equal catalogs")

    def _queues_with_messages(self):
        with self.cluster.connect(self.nodes[0]) as connection:
            declares = [spec.Queue.Declare(queue=queue, passive=True) for queue in self.queues]
            return [reply.queue for reply in map(connection.call, declares) if reply.message_count]

    def _compare_catalogs(self):
        for node in self.nodes:
            with self.cluster.connect(node) as connection:
                self.history.catalogs[node.name] = read_catalog(connection) | {
                    "queue count": str(self.cluster.metric(node, "warren_queues"))
                }
        return list(catalog_differences(self.history.catalogs))

    def _clients(self):
        return [*self.consumers, *self.publishers, *self.churners]

    @staticmethod
    def _on(nodes, clients):
        return [client for client in clients if nodes is None or client.node in nodes]
