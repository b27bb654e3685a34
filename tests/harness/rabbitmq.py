"""The RabbitMQ node that judges the conformance tests."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from harness.ports import LOOPBACK, is_free, open_lock
from harness.process import Process

SCRIPT = Path(__file__).parents[1] / "peers" / "rabbitmq"
NUMBER = 1
ADDRESS = (LOOPBACK, 5700 + NUMBER)
BOOT_TIMEOUT_S = 120


@contextlib.contextmanager
def run_rabbitmq(directory):
    """Runs an empty node. Test runs that share the machine take turns."""
    peers = Path(os.environ.get("PEERS") or Path(tempfile.gettempdir()) / "peers").absolute()

    with open_lock(f"rabbitmq-{NUMBER}") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert is_free(ADDRESS[1]), (
            f"port {ADDRESS[1]} is busy; if that is your own `tests/peers/rabbitmq {NUMBER}`, "
            "pass --rabbitmq-running"
        )
        shutil.rmtree(peers / f"node-{NUMBER}", ignore_errors=True)

        process = Process("rabbitmq", directory)
        process.launch([SCRIPT, NUMBER], {"PEERS": str(peers)})
        try:
            process.wait_for(
                lambda: "completed with" in process.log(), "the end of the boot", BOOT_TIMEOUT_S
            )
            yield
        except AssertionError:
            print(process.log())
            raise
        finally:
            process.kill()
