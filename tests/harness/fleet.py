"""Makes Warren processes, watches them for panics and crashes, and leaves none running."""

import secrets
import shutil

from harness.node import Cluster, Node
from harness.ports import Leases
from harness.process import Process

LOG_LINES_SHOWN_MAX = 150


class Fleet:
    def __init__(self, binary, directory):
        self.binary = binary
        self.leases = Leases()
        self._directory = directory
        # For each process, where the unreported part of its log starts.
        self._log_starts = {}

    def process(self, name):
        """A process for a command other than `serve`."""
        return self._watch(Process(name, self._directory / name))

    def node(self, name=None, **settings):
        """A node that is not started yet. `memory_budget="1MiB"` sets `WARREN_MEMORY_BUDGET`."""
        name = name or f"node-{len(self._log_starts) + 1}"
        directory = self._directory / name
        return self._watch(Node(self.binary, name, directory, self.leases.take(), settings))

    def cluster(self, size=3, **settings):
        """A cluster that is not started yet."""
        settings.setdefault("cluster_secret", secrets.token_hex(32))
        cluster = Cluster(self.node(**settings) for _ in range(size))
        for node in cluster:
            node.join(cluster)
        return cluster

    def pass_over_logs(self):
        """Leaves what has been logged so far out of `faults` and `logs`."""
        for process in self._log_starts:
            self._log_starts[process] = process.log_size()

    def faults(self):
        for process, start in self._log_starts.items():
            if "panicked at" in process.log(start):
                yield f"{process.name} panicked"
            if process.has_died():
                yield f"{process.name} exited with {process.wait_for_exit()}"

    def logs(self):
        for process, start in self._log_starts.items():
            lines = process.log(start).splitlines()
            title = f"log of {process.name} ({process.log_path})"
            yield title, "\n".join(lines[-LOG_LINES_SHOWN_MAX:])

    def close(self, keep_data):
        for process in self._log_starts:
            process.kill()
        self.leases.close()
        if not keep_data:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _watch(self, process):
        self._log_starts[process] = 0
        return process
