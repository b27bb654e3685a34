"""A private network, for tests that need an address that is not loopback. Needs Linux and root."""

import contextlib
import ctypes
import os
import subprocess

CLONE_NEWNET = 0x40000000


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def private_network(address):
    """Moves this thread into a new network namespace that holds only loopback and `address`.

    Sockets and processes made inside stay there, and can reach nothing outside.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        _check(libc.unshare(CLONE_NEWNET))
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)
            yield
        finally:
            _check(libc.setns(original.fileno(), CLONE_NEWNET))
