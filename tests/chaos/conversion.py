"""Durable local queues, which a policy turns into mirrored ones while they are in use."""

import itertools
import threading

from pika import spec

from chaos.clients import GENTLE_RATE, RECONNECT_DELAY_S, Consumer, Publisher
from chaos.plan import Plan
from chaos.traffic import Traffic

ROLES = ("backlog", "ranked", "rejecting", "expiring")
# From each publisher to each queue before the policy is set. Together they outgrow memory.
HEAD_START = 70


class Conversion(Traffic):
    """Its queues are like their namesakes in `workload`, whose history and `dead` they share."""

    def __init__(self, workload, name):
        cluster, history = workload.cluster, workload.history
        queues = [f"{name}-{role}" for role in ROLES]
        super().__init__(cluster, workload.nodes, history, queues)
        self._name = name

        backlog, ranked, rejecting, expiring = queues
        history.converted.update(queues)
        history.backlogs.update([backlog, ranked])
        history.plans[ranked] = Plan(is_ranked=True, is_strictly_ranked=True)
        history.plans[rejecting] = Plan(workload.dead, rejects=True)
        history.plans[expiring] = Plan(workload.dead, expires=True)

        self.publishers = [
            Publisher(node, cluster.login, history, "", queues, GENTLE_RATE, HEAD_START)
            for node in self.nodes
        ]
        self.consumers = [Consumer(self.nodes[0], cluster.login, history, rejecting)]

    def declare(self, homes):
        for node, queue in zip(itertools.cycle(homes), self.queues):
            arguments = self.history.plan(queue).arguments()
            with self.cluster.connect(node) as connection:
                connection.call(spec.Queue.Declare(queue=queue, durable=True, arguments=arguments))

    def delete(self):
        super().delete()
        answer = self.cluster.request(self.nodes[0], "DELETE", self._policy_path())
        assert answer is not None, "a policy could not be deleted"

    def wait_until_filled(self):
        def unfilled():
            return [
                f"{queue} from {publisher.node.name}"
                for publisher in self.publishers
                for queue, count in publisher.confirms.items()
                if count < HEAD_START
            ]

        self.wait_for(unfilled, "full queues")

    def order(self, node, delay_s=0):
        """Has the policy set through `node`. Returns at once."""
        policy = {
            "pattern": f"^{self._name}-",
            "apply-to": "queues",
            "definition": {"ha-mode": "all"},
        }
        setter = PolicySetter(self.cluster, node, self._policy_path(), policy, delay_s)
        self.administrators.append(setter)
        setter.start()

    def wait_until_mirrored(self):
        def still_local():
            mirrored = self.cluster.mirrored_queues(self.nodes[0])
            return [queue for queue in self.queues if queue not in mirrored]

        self.wait_for(still_local, "mirrored queues")
        self.cluster.wait_until_whole()

    def _policy_path(self):
        return f"/api/policies/%2F/{self._name}"


class PolicySetter(threading.Thread):
    """Tries until the node accepts, since a fault may be keeping it from answering."""

    def __init__(self, cluster, node, path, policy, delay_s):
        super().__init__(name=f"policy-setter@{node.name}", daemon=True)
        self.finishing = threading.Event()
        self._put = lambda: cluster.request(node, "PUT", path, policy)
        self._delay_s = delay_s

    def abort(self):
        self.finishing.set()

    def run(self):
        self.finishing.wait(self._delay_s)
        while not self.finishing.is_set() and self._put() is None:
            self.finishing.wait(RECONNECT_DELAY_S)
