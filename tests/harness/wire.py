"""AMQP 0-9-1 bytes built by hand, for what a client library would refuse to send or would alter."""

import struct

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_END = b"\xce"
# Type, channel and size before the payload, and the end octet after it.
FRAME_OVERHEAD = 8
BASIC_CLASS = 60

NO_PROPERTIES = b"\x00\x00"
PERSISTENT_PROPERTIES = b"\x10\x00\x02"


def frame(kind, channel, payload):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + FRAME_END


def method_frame(channel, method):
    """Frames one of pika's method objects."""
    return frame(METHOD, channel, struct.pack(">I", method.INDEX) + b"".join(method.encode()))


def header_frame(channel, body_size, properties=NO_PROPERTIES, class_id=BASIC_CLASS):
    return frame(HEADER, channel, struct.pack(">HHQ", class_id, 0, body_size) + properties)


def short_string(value):
    return bytes([len(value)]) + value


def long_string(value):
    return struct.pack(">I", len(value)) + value


def table_fields(fields):
    """Joins (name, value) pairs. Each value starts with its type octet."""
    return b"".join(short_string(name) + value for name, value in fields)


def table(fields):
    return long_string(table_fields(fields))


def headers_property(encoded_table):
    """A property list that holds only `headers`."""
    return b"\x20\x00" + encoded_table
