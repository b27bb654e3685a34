"""An AMQP connection that can wait out a frozen node, and be ended from another thread."""

import contextlib
import select
import socket
from typing import NamedTuple

from pika import spec

from harness.raw import RawClient

CONNECTION_FORCED = 320
# Outlasts the longest freeze, and then the longest wait for a leader.
REPLY_TIMEOUT_S = 60


class Login(NamedTuple):
    user: str
    password: str


class Refused(Exception):
    """The broker closed the channel or the connection, for another reason than its shutdown."""

    def __init__(self, close):
        super().__init__(f"{close.NAME} {close.reply_code} {close.reply_text}")
        self.code = close.reply_code
        self.is_of_channel = isinstance(close, spec.Channel.Close)


class Connection(RawClient):
    """Raises `OSError` once the node is gone."""

    def __init__(self, address, login):
        super().__init__(address)
        self.socket.settimeout(REPLY_TIMEOUT_S)
        self._login = login
        self._received = bytearray()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def send_login(self, **options):
        response = f"\0{self._login.user}\0{self._login.password}".encode()
        super().send_login(response=response, **options)

    def interrupt(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def has_input(self, timeout_s):
        return bool(self._received or select.select([self.socket], [], [], max(timeout_s, 0))[0])

    def read_method(self):
        method = super().read_method()
        if isinstance(method, spec.Connection.Close) and method.reply_code == CONNECTION_FORCED:
            self.send(spec.Connection.CloseOk(), channel=0)
            raise ConnectionAbortedError(method.reply_text)
        if isinstance(method, spec.Connection.Close | spec.Channel.Close):
            raise Refused(method)
        return method

    def read_reply(self):
        """The next method that is not news of a disk alarm."""
        while is_alarm(method := self.read_method()):
            pass
        return method

    def attempt(self, method):
        """Returns the reply, or else the code of the channel error, with the channel reopened."""
        self.send(method)
        try:
            return self.read_reply()
        except Refused as refusal:
            if not refusal.is_of_channel:
                raise
            self.send(spec.Channel.CloseOk())
            self.call(spec.Channel.Open())
            return refusal.code

    def _read_exactly(self, size):
        while len(self._received) < size:
            chunk = self.socket.recv(1 << 16)
            if not chunk:
                raise ConnectionResetError("the broker closed the socket")
            self._received += chunk

        data = bytes(self._received[:size])
        del self._received[:size]
        return data


def is_alarm(method):
    return isinstance(method, spec.Connection.Blocked | spec.Connection.Unblocked)
