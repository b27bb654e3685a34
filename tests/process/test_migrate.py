"""`warren migrate`, from a real RabbitMQ and from another Warren cluster."""

import signal
import subprocess
import threading
import uuid
from types import SimpleNamespace

import pytest

from harness import rabbitmq
from harness.amqp import (
    Inbox,
    bodies_of,
    dead_letters_to,
    get_all,
    message_count,
    numbered,
    persistent,
    publish,
    wait_for_message_count,
    x_arguments,
)
from harness.certificates import Authority
from harness.management import Api
from harness.waiting import wait_until

from .commands import Command, url_of

RABBITMQ = SimpleNamespace(amqp=rabbitmq.ADDRESS, http=rabbitmq.HTTP_ADDRESS)

needs_rabbitmq = pytest.mark.needs_all("RabbitMQ")
pytestmark = pytest.mark.timeout(120, func_only=True)


@pytest.fixture(scope="module")
def rabbit_api(tmp_path_factory):
    with rabbitmq.run_rabbitmq(tmp_path_factory.mktemp("rabbitmq"), management=True):
        yield Api(RABBITMQ)


class Migration:
    """From a vhost of its own on RabbitMQ."""

    def __init__(self, api, clients, node):
        self.api, self._clients, self.node = api, clients, node
        self.warren = Command(node)
        self.vhost = uuid.uuid4().hex
        self.line = ["migrate", "--from", url_of("http", RABBITMQ.http), "--yes"]

        api.put(f"vhosts/{self.vhost}")
        self.source = self.channel(RABBITMQ)
        self.source.confirm_delivery()

    def channel(self, broker):
        return self._clients.channel(broker.amqp, virtual_host=self.vhost)

    def declare(self, queue, bodies=(), auto_delete=False, **settings):
        arguments = x_arguments(**settings)
        self.source.queue_declare(queue, durable=True, auto_delete=auto_delete, arguments=arguments)
        publish(self.channel(RABBITMQ), queue, bodies)
        wait_for_message_count(self.source, queue, len(bodies))

    def run(self, *flags, status=0):
        done = self.warren.run(*self.line, *flags, status=status)
        return (done.stdout + done.stderr).decode()

    def assert_split(self, queue, moved, left):
        wait_for_message_count(self.source, queue, len(left))
        for broker, bodies in [(self.node, moved), (RABBITMQ, left)]:
            inbox = Inbox(self.channel(broker), queue, auto_ack=True)
            assert bodies_of(inbox.take_exactly(len(bodies))) == bodies


@pytest.fixture
def migration(rabbit_api, clients, fleet):
    migration = Migration(rabbit_api, clients, fleet.node(max_message_size="2MiB").start())
    yield migration
    clients.close(broker_may_hang=False)
    rabbit_api.delete(f"vhosts/{migration.vhost}")


@needs_rabbitmq
def test_definitions_and_messages_arrive_whole_and_in_order(migration):
    bodies = numbered(6, size=1 << 20) + numbered(1500)
    kinds = {"classic": {}, "quorum": {"queue_type": "quorum"}, "a/%": {"auto_delete": True}}
    for queue, settings in kinds.items():
        migration.declare(queue, bodies, **settings)

    properties = persistent(headers={"a": {"b": [1, b"\xff"]}}, user_id="guest", timestamp=7)
    migration.declare("routed", queue_type="quorum")
    migration.source.exchange_declare("events", "topic", durable=True)
    migration.source.queue_bind("routed", "events", "eu.*")
    migration.source.basic_publish("events", "eu.new", b"\x00", properties)

    assert "would copy the definitions and move 4519 messages" in migration.run("--dry-run")
    assert migration.warren.names("queue", "list") == []
    assert "Moved 4519 messages." in migration.run()
    assert "Moved 0 messages." in migration.run()

    for queue in kinds:
        migration.assert_split(queue, bodies, [])
    method, arrived, _ = migration.channel(migration.node).basic_get("routed")
    assert (method.exchange, method.routing_key) == ("events", "eu.new")
    assert vars(arrived) == vars(properties)
    route = migration.warren.json("exchange", "route", "events", "eu.x", "--vhost", migration.vhost)
    assert route["queues"] == ["routed"]


@needs_rabbitmq
def test_what_cannot_be_moved_is_named_and_stays(migration):
    migration.source.queue_declare("log", durable=True, arguments=x_arguments(queue_type="stream"))
    migration.source.queue_declare("private", exclusive=True)
    migration.declare("jobs", [b"job"])

    output = migration.run()
    assert f"'log' in vhost '{migration.vhost}': streams are not supported" in output
    assert f"'private' in vhost '{migration.vhost}': it is exclusive" in output
    migration.assert_split("jobs", [b"job"], [])

    migration.api.delete(f"permissions/{migration.vhost}/guest")
    assert "user 'guest' has no permission in this vhost" in migration.run(status=1)


@needs_rabbitmq
def test_login_on_warren_outlives_the_imported_users(migration):
    for name in ["admin", "app"]:
        migration.api.add_user(name, tags="management", vhost=migration.vhost)
    migration.warren("user", "set", "admin", "--tags", "administrator", given=b"other")
    migration.declare("jobs", [b"job"])

    for _ in range(2):
        output = migration.run("--url", url_of("http", migration.node.http, "admin:other@"))
        assert "skipped user 'admin'" in output

    migration.assert_split("jobs", [b"job"], [])
    assert Api(migration.node, "app:secret").get("whoami")["name"] == "app"


@needs_rabbitmq
def test_run_ends_although_a_publisher_goes_on(migration):
    migration.declare("jobs")
    sent, is_over = [], threading.Event()

    def keep_publishing():
        while not is_over.is_set():
            sent.append(str(len(sent)).encode())
            publish(migration.source, "jobs", sent[-1:])

    publisher = threading.Thread(target=keep_publishing)
    publisher.start()
    try:
        wait_until(lambda: len(sent) > 50, "a backlog")
        assert ", and left " in migration.run()
    finally:
        is_over.set()
        publisher.join()

    migration.run()
    migration.assert_split("jobs", sent, [])


@needs_rabbitmq
def test_interrupted_run_is_completed_by_the_next(migration, fleet):
    bodies = numbered(10_000)
    migration.declare("jobs", bodies)

    process = migration.warren.start(fleet, "migrate", *migration.line)
    wait_until(lambda: message_count(migration.source, "jobs") < len(bodies), "the first round")
    process.signal(signal.SIGINT)
    assert process.wait_for_exit() == 1
    assert "interrupted" in process.log()

    migration.run()
    migration.assert_split("jobs", bodies, [])


@needs_rabbitmq
@pytest.mark.parametrize("limit", ["max-length=8", "max-length-bytes=80"])
def test_length_limit_on_warren_drops_nothing(migration, limit):
    bodies, queues = numbered(20, size=10), ["drop-head", "reject-publish-dlx"]
    migration.declare("dead")
    for queue in queues:
        migration.declare(queue, bodies, overflow=queue, **dead_letters_to("dead"))
    migration.run("--only", "definitions")
    migration.warren("policy", "set", "short", "-", limit, "--vhost", migration.vhost)

    for _ in range(2):
        assert limit.split("=")[0] in migration.run(status=1)

    for queue in queues:
        migration.assert_split(queue, bodies[:8], bodies[8:])
    migration.assert_split("dead", [], [])


@needs_rabbitmq
def test_refused_message_outlasts_its_delivery_limit(migration):
    small, large = numbered(7), b"x" * (3 << 20)
    migration.declare("dead")
    migration.declare("jobs", [*small, large], queue_type="quorum", **dead_letters_to("dead"))
    policy = {"pattern": "jobs", "definition": {"delivery-limit": 1}}
    migration.api.put(f"policies/{migration.vhost}/once", policy)

    outputs = [migration.run(status=1) for _ in range(3)]
    assert all("larger than configured max size" in output for output in outputs)
    assert ["back of the queue" in output for output in outputs] == [False, True, False]

    migration.assert_split("jobs", small, [large])
    migration.assert_split("dead", [], [])


@needs_rabbitmq
@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_single_active_consumer_is_not_displaced(migration, kind):
    migration.declare("jobs", numbered(30), queue_type=kind, single_active_consumer=True)
    worker = migration.channel(RABBITMQ)
    worker.basic_qos(prefetch_count=1)
    Inbox(worker, "jobs").take(1)

    assert "single active consumer" in migration.run(status=1)
    worker.close()
    wait_for_message_count(migration.source, "jobs", 30)

    migration.run()
    migration.assert_split("jobs", numbered(30), [])


@needs_rabbitmq
def test_ports_that_lead_to_the_wrong_broker_are_refused(migration, fleet):
    own, other = (url_of("amqp", it.amqp) for it in [migration.node, fleet.node().start()])
    migration.api.delete(f"permissions/{migration.vhost}/guest")

    assert "into itself" in migration.run("--from-amqp", own, status=1)
    assert "belongs to the cluster" in migration.run("--from-amqp", other, status=1)
    assert "Warren node" in migration.run("--url", url_of("http", RABBITMQ.http), status=1)
    assert migration.warren.names("vhost", "list") == ["/"]


def test_cluster_is_not_migrated_into_itself(cluster):
    line = ["migrate", "--from", url_of("http", cluster[1].http), "--yes"]

    assert "into itself" in Command(cluster[0]).fail(*line)


def test_messages_move_over_tls_once_the_user_agrees(fleet, node, clients, tmp_path):
    authority = Authority(tmp_path / "authority")
    pair = authority.issue()
    source = fleet.node(tls_certificate_file=pair.certificate, tls_key_file=pair.key).start()
    for queue in ["jobs", "other"]:
        Command(source)("queue", "declare", queue)
        clients.fill(source.amqp, queue, numbered(100, size=5000))

    line = ["migrate", "--from", url_of("https", source.https), "--queue", "jobs"]
    line += ["--tls-ca-file", authority.certificate]
    assert "move 100 messages?" in Command(node).fail(*line)
    assert Command(node).names("queue", "list") == []

    Command(node)(*line, given=b"yes\n")
    assert bodies_of(get_all(clients.channel(node.amqp), "jobs")) == numbered(100, size=5000)
    assert message_count(clients.channel(source.amqp), "other") == 100


def test_alarm_on_warren_leaves_the_messages_untouched(fleet, node, clients):
    alarmed = fleet.node(disk_free_min="1000000GiB").start()
    Command(node)("queue", "declare", "jobs")
    clients.fill(node.amqp, "jobs", numbered(3))
    wait_until(lambda: Api(alarmed).call("GET", "health/checks/alarms")[0] == 503, "the alarm")

    line = ["migrate", "--from", url_of("http", node.http), "--yes"]
    assert "low on memory or disk" in Command(alarmed)(*line, status=1)
    left = get_all(clients.channel(node.amqp), "jobs")
    assert [(it.body, it.redelivered) for it in left] == [(body, False) for body in numbered(3)]


def test_crash_of_warren_loses_nothing(fleet, node, clients):
    source, bodies = fleet.node().start(), numbered(10_000)
    Command(source)("queue", "declare", "jobs")
    clients.fill(source.amqp, "jobs", bodies)
    channel = clients.channel(source.amqp)
    line = ["migrate", "--from", url_of("http", source.http), "--yes"]

    process = Command(node).start(fleet, "migrate", *line)
    wait_until(lambda: message_count(channel, "jobs") < len(bodies) - 100, "some rounds")
    node.kill()
    assert process.wait_for_exit() == 1

    Command(node.start())(*line)
    count = message_count(clients.channel(node.amqp), "jobs")
    arrived = bodies_of(Inbox(clients.channel(node.amqp), "jobs", auto_ack=True).take(count))
    assert list(dict.fromkeys(arrived)) == bodies
    assert count <= len(bodies) + 1000


@needs_rabbitmq
def test_message_that_arrives_after_the_plan_is_counted_as_left(migration):
    migration.declare("late")
    line = migration.warren.line(*migration.line[:-1])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    with subprocess.Popen(line, **pipes) as process:
        asked = b""
        while b"move 0 messages" not in asked:
            asked += process.stdout.read1() or pytest.fail(asked.decode())
        publish(migration.source, "late", [b"body"])
        assert b"Moved 0 messages, and left 1." in process.communicate(b"yes\n")[0]
