"""The driver that runs the nodes as processes on loopback. It can't partition them."""

from chaos.cluster import SETTINGS, Cluster
from chaos.connection import Login


class ProcessCluster(Cluster):
    def __init__(self, fleet):
        super().__init__(fleet.cluster(**SETTINGS).start(), Login("guest", "guest"))
        self._fleet = fleet

    def crashes(self):
        return list(self._fleet.faults())
