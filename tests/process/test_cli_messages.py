"""`warren publish` and `warren consume`."""

import os
import pty
import signal
import subprocess

import pytest

from harness.amqp import bodies_of, get, get_all, message_count, numbered, wait_for_message_count

from .commands import Command


@pytest.fixture
def warren(node):
    warren = Command(node)
    warren("queue", "declare", "jobs")
    return warren


@pytest.fixture
def channel(node, clients):
    return clients.channel(node.amqp)


def test_body_comes_from_an_argument_a_file_or_standard_input(warren, channel, tmp_path):
    large = bytes(range(256)) * 2000
    (tmp_path / "body").write_bytes(large)

    warren("publish", "jobs", "é")
    warren("publish", "jobs", "--file", tmp_path / "body")
    warren("publish", "jobs", given=b"a\nb\n")
    warren("publish", "jobs", given=b"")
    assert warren("publish", "jobs", "--lines", given=b"a\r\n\nb") == "Published 3 messages.\n"

    expected = ["é".encode(), large, b"a\nb\n", b"", b"a", b"", b"b"]
    assert bodies_of(get_all(channel, "jobs")) == expected


def test_bytes_come_out_as_they_went_in(warren):
    body, lines = bytes(range(256)) * 2000, b"".join(it + b"\n" for it in numbered(3000, 50))

    warren("publish", "jobs", given=body)
    assert warren.run("consume", "jobs", "-n", 1, "--no-newline").stdout == body
    warren("publish", "jobs", "--lines", given=lines)
    assert warren.run("consume", "jobs", "-n", 3000, "--prefetch", 100).stdout == lines


def test_headers_and_properties_are_set_and_shown(warren, channel):
    flags = ["-H", "try=3", "-H", 'id="3"', "-H", 'to=["a"]', "-p", "type=17", "-p", "priority=4"]
    headers = {"try": 3, "id": "3", "to": ["a"]}

    warren("publish", "jobs", "x", *flags)
    properties = get(channel, "jobs", auto_ack=True).properties
    assert (properties.headers, properties.type, properties.delivery_mode) == (headers, "17", 2)

    warren("publish", "jobs", "--transient", *flags, given=b"\xff")
    shown = warren.json("consume", "jobs", "-n", 1)
    assert shown["properties"] == {
        "headers": headers,
        "type": "17",
        "priority": 4,
        "delivery_mode": 1,
    }
    assert (shown["payload"], shown["payload_encoding"]) == ("/w==", "base64")

    assert "there are content_type" in warren.fail("publish", "jobs", "x", "-p", "colour=red")
    assert "255 bytes" in warren.fail("publish", "k" * 256, "x", status=2)


def test_message_that_is_not_stored_is_a_failure(warren):
    warren("queue", "declare", "small", "-a", "x-max-length=2", "-a", "x-overflow=reject-publish")

    assert "reached no queue" in warren.fail("publish", "absent", "x")
    warren("publish", "absent", "x", "--allow-unroutable")
    assert "no exchange 'absent'" in warren.fail("publish", "jobs", "x", "-e", "absent")

    error = warren.fail("publish", "small", "--lines", given=b"a\nb\nc\n")
    assert "refused 1 message" in error and "2 messages confirmed" in error


def test_line_is_published_without_waiting_for_the_next(warren, channel):
    line = warren.line("publish", "jobs", "--lines")
    with subprocess.Popen(line, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"first\nsec")
        wait_for_message_count(channel, "jobs", 1)
        process.communicate(b"ond\n")

    assert process.returncode == 0
    assert bodies_of(get_all(channel, "jobs")) == [b"first", b"second"]


def test_count_leaves_the_other_messages_untouched(warren, node, clients, channel):
    clients.fill(node.amqp, "jobs", numbered(5))

    assert warren("consume", "jobs", "--count", 2) == "0\n1\n"
    rest = get_all(channel, "jobs")
    assert bodies_of(rest) == numbered(5)[2:]
    assert not any(delivery.redelivered for delivery in rest)


def test_timeout_fails_only_if_a_count_was_not_reached(warren):
    warren("publish", "jobs", "one")

    assert "only 1 of 2" in warren.fail("consume", "jobs", "--count", 2, "--timeout", 1)
    assert warren("consume", "jobs", "--timeout", 0.1) == ""


def test_closed_pipe_or_full_disk_loses_nothing(warren, node, clients, channel):
    clients.fill(node.amqp, "jobs", numbered(50))
    line = warren.line("consume", "jobs")

    pipeline = ["bash", "-o", "pipefail", "-c", '"$@" | head -n 3', "-", *line]
    assert subprocess.run(pipeline, capture_output=True, check=True).stdout == b"0\n1\n2\n"
    with open("/dev/full", "wb") as full:
        assert subprocess.run(line, stdout=full, stderr=subprocess.PIPE).returncode == 1

    wait_for_message_count(channel, "jobs", 47)
    assert bodies_of(get_all(channel, "jobs")) == numbered(50)[3:]


def test_consumer_ends_on_a_signal_and_fails_when_its_queue_goes(warren, fleet, channel):
    def start(name):
        process = warren.start(fleet, name, "consume", "jobs")
        warren("publish", "jobs", name)
        process.wait_for_log(name)
        return process

    interrupted = start("first")
    interrupted.signal(signal.SIGINT)
    assert interrupted.wait_for_exit() == 0
    assert message_count(channel, "jobs") == 0

    cancelled = start("second")
    channel.queue_delete("jobs")
    assert cancelled.wait_for_exit() == 1


def test_body_is_escaped_for_a_terminal(warren):
    warren("publish", "jobs", "\x1b[2J")
    ours, theirs = pty.openpty()

    subprocess.run(warren.line("consume", "jobs", "-n", 1), stdout=theirs, check=True)
    assert os.read(ours, 100).startswith(rb"\u{1b}[2J")
    os.close(ours)
    os.close(theirs)
