"""A client that sends exactly what it is told to, and shows each frame in the order it came."""

import contextlib
import io
import socket
import struct
from typing import NamedTuple

from pika import spec

from harness import wire
from harness.waiting import PATIENCE_S

CAPABILITIES = {
    "authentication_failure_close": True,
    "basic.nack": True,
    "connection.blocked": True,
    "consumer_cancel_notify": True,
    "publisher_confirms": True,
}
FRAME_MAX = 131072
FILL_WINDOW = 500
# From AMQP's type octet to the format of `struct`.
FIXED_FIELD_FORMATS = dict(zip("tbBsuIilTfd", "?bBhHiIqQfd", strict=True)) | {"D": "BI", "V": ""}


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes


class Field(NamedTuple):
    """A header's value with its type octet, which pika's decoding drops."""

    kind: str
    value: object


def _read_sized(stream, size_format):
    (size,) = struct.unpack(size_format, stream.read(struct.calcsize(size_format)))
    return stream.read(size)


def _read_items(stream, read_item):
    data = _read_sized(stream, ">I")
    items, inner = [], io.BytesIO(data)
    while inner.tell() < len(data):
        items.append(read_item(inner))
    return items


def _read_table(stream):
    pairs = _read_items(stream, lambda it: (_read_sized(it, ">B").decode(), _read_field(it)))
    assert len(dict(pairs)) == len(pairs), f"a name is repeated in {pairs}"
    return dict(pairs)


def _read_field(stream):
    kind = stream.read(1).decode()
    if kind == "F":
        return Field(kind, _read_table(stream))
    if kind == "A":
        return Field(kind, _read_items(stream, _read_field))
    if kind in "Sx":
        return Field(kind, _read_sized(stream, ">I"))
    layout = struct.Struct(">" + FIXED_FIELD_FORMATS[kind])
    values = layout.unpack(stream.read(layout.size))
    return Field(kind, values[0] if len(values) == 1 else values)


class Content(NamedTuple):
    properties: bytes
    body: bytes

    def typed_headers(self):
        """The headers as `Field`s by name, or None if the property is absent."""
        stream = io.BytesIO(self.properties)
        (flags,) = struct.unpack(">H", stream.read(2))
        for flag in (
            spec.BasicProperties.FLAG_CONTENT_TYPE,
            spec.BasicProperties.FLAG_CONTENT_ENCODING,
        ):
            if flags & flag:
                _read_sized(stream, ">B")
        return _read_table(stream) if flags & spec.BasicProperties.FLAG_HEADERS else None

    def decoded_properties(self):
        properties = spec.BasicProperties()
        properties.decode(self.properties)
        return properties


class RawClient:
    """Methods are pika's `spec` objects. They go on channel 1 unless a call names another."""

    def __init__(self, address, tls=None):
        """`tls` is an `ssl.SSLContext`. With one, an end without `close_notify` is an error."""
        self.socket = socket.create_connection(address, timeout=PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(
                self.socket, server_hostname=address[0], suppress_ragged_eofs=False
            )
        self.frame_max = FRAME_MAX
        self._input = self.socket.makefile("rb")

    def close(self):
        self._input.close()
        self.socket.close()

    def shut_down_output(self):
        self.socket.shutdown(socket.SHUT_WR)

    def greet(self):
        self.send_bytes(wire.PROTOCOL_HEADER)
        return self.expect(spec.Connection.Start)

    def send_login(self, mechanism="PLAIN", response=b"\0guest\0guest", capabilities=CAPABILITIES):
        self.greet()
        properties = {"capabilities": capabilities}
        self.send(spec.Connection.StartOk(properties, mechanism, response), channel=0)

    def tune(self, channel_max=2047, frame_max=FRAME_MAX, heartbeat=0):
        self.expect(spec.Connection.Tune)
        self.send(spec.Connection.TuneOk(channel_max, frame_max, heartbeat), channel=0)
        self.frame_max = frame_max

    def open(self, capabilities=CAPABILITIES, **tuning):
        """Does the whole handshake and opens channel 1."""
        self.send_login(capabilities=capabilities)
        self.tune(**tuning)
        self.call(spec.Connection.Open("/"), channel=0)
        self.call(spec.Channel.Open())
        return self

    def send_bytes(self, data):
        self.socket.sendall(data)

    def send(self, method, channel=1):
        self.send_bytes(wire.method_frame(channel, method))

    def call(self, method, channel=1):
        """Sends a method and requires its `-ok` to come next."""
        self.send(method, channel)
        reply = self.read_method()
        assert f"{method.NAME}Ok" == reply.NAME, f"{method.NAME} was answered with {reply}"
        return reply

    def publish_frames(self, routing_key, body, properties=wire.NO_PROPERTIES, channel=1, **fields):
        method = spec.Basic.Publish(routing_key=routing_key, **fields)
        frames = [
            wire.method_frame(channel, method),
            wire.header_frame(channel, len(body), properties),
        ]
        step = self.frame_max - wire.FRAME_OVERHEAD
        for start in range(0, len(body), step):
            frames.append(wire.frame(wire.BODY, channel, body[start : start + step]))
        return b"".join(frames)

    def publish(self, *arguments, **fields):
        self.send_bytes(self.publish_frames(*arguments, **fields))

    def read_frame(self):
        kind, channel, size = struct.unpack(">BHI", self._read_exactly(7))
        assert size + wire.FRAME_OVERHEAD <= self.frame_max, f"a frame of {size} bytes is too large"
        payload = self._read_exactly(size)
        assert self._read_exactly(1) == wire.FRAME_END
        return Frame(kind, channel, payload)

    def read_method(self):
        """The next method, with the channel that it came on as `channel`."""
        frame = self._read_frame_of(wire.METHOD)
        (index,) = struct.unpack_from(">I", frame.payload)
        method = spec.methods[index]()
        method.decode(frame.payload, 4)
        method.channel = frame.channel
        return method

    def expect(self, method_class):
        method = self.read_method()
        assert isinstance(method, method_class), f"expected {method_class.NAME}, got {method}"
        return method

    def read_content(self):
        header = self._read_frame_of(wire.HEADER).payload
        (size,) = struct.unpack_from(">Q", header, 4)
        body = bytearray()
        while len(body) < size:
            body += self._read_frame_of(wire.BODY).payload
        assert len(body) == size
        return Content(header[12:], bytes(body))

    def get(self, queue):
        self.call(spec.Basic.Get(queue=queue, no_ack=True))
        return self.read_content()

    def expect_acks(self, tags):
        """Reads confirms until each of `tags` is acked, and requires that none is acked twice."""
        awaited = set(tags)
        while awaited:
            ack = self.expect(spec.Basic.Ack)
            assert ack.delivery_tag in awaited, f"{ack} is not awaited"
            awaited.remove(ack.delivery_tag)
            if ack.multiple:
                awaited = {tag for tag in awaited if tag > ack.delivery_tag}

    def fill(self, queue, bodies, properties=wire.PERSISTENT_PROPERTIES):
        """Publishes without a round trip per message, and returns once all are confirmed."""
        channel = 2
        self.call(spec.Channel.Open(), channel)
        self.call(spec.Confirm.Select(), channel)

        # A window at a time, so that unread confirms can't fill the socket.
        for start in range(0, len(bodies), FILL_WINDOW):
            window = bodies[start : start + FILL_WINDOW]
            for body in window:
                self.publish(queue, body, properties, channel)
            self.expect_acks(range(start + 1, start + 1 + len(window)))

        self.call(spec.Channel.Close(200, "", 0, 0), channel)

    def expect_channel_error(self, code, text):
        close = self.expect(spec.Channel.Close)
        assert (close.reply_code, close.reply_text) == (code, text)
        self.send(spec.Channel.CloseOk(), close.channel)
        return close

    def expect_connection_error(self, code, text):
        close = self.expect(spec.Connection.Close)
        assert (close.reply_code, close.reply_text) == (code, text)
        assert close.channel == 0
        return close

    def expect_refusal(self):
        """Requires `connection.close` or a closed socket. RabbitMQ often just hangs up."""
        with contextlib.suppress(EOFError, ConnectionResetError):
            self.expect(spec.Connection.Close)

    def read_until_closed(self):
        """Waits for the broker to close the socket, and returns what it sent first."""
        received = b""
        with contextlib.suppress(ConnectionResetError):
            while chunk := self._input.read1():
                received += chunk
        return received

    def _read_frame_of(self, kind):
        while (frame := self.read_frame()).kind == wire.HEARTBEAT:
            pass
        assert frame.kind == kind, f"expected a frame of type {kind}, got {frame}"
        return frame

    def _read_exactly(self, size):
        data = self._input.read(size)
        if len(data) < size:
            raise EOFError("the broker closed the socket")
        return data
