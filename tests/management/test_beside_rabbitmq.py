"""The same calls on RabbitMQ and on Warren give the same statuses, and fields that tools read."""

import json
import subprocess
import sys

import pytest

from harness import rabbitmq as peer
from harness.amqp import QUORUM, Inbox, numbered, publish
from harness.management import Api, segment
from harness.waiting import wait_for_value

pytestmark = [pytest.mark.needs_all("RabbitMQ"), pytest.mark.timeout(60, func_only=True)]

MESSAGE = {"routing_key": "q", "properties": {}, "payload": "hi", "payload_encoding": "string"}
PROPERTIES = {
    "delivery_mode": 2,
    "timestamp": 7,
    "type": "t",
    "headers": {"a": [1, 1.5, {"b": True}]},
}
GET = {"count": 5, "ackmode": "ack_requeue_true", "encoding": "auto"}
POLICY = {"pattern": "^q$", "definition": {"max-length": 100}}
NOTHING = {"configure": "", "write": "", "read": ""}

QUEUE = "name vhost type durable auto_delete exclusive arguments state"
EXCHANGE = "name vhost type durable auto_delete internal arguments"
BINDING = "source vhost destination destination_type routing_key arguments"
FETCHED = "exchange routing_key redelivered message_count payload payload_bytes payload_encoding"
PAGE = "page page_count page_size item_count filtered_count total_count"

# A method, a path, a body, and the fields of the answer to compare beside its status and `error`.
CALLS = [
    ("PUT", "vhosts/v", None),
    ("PUT", "queues/v/q", {"durable": True, "arguments": {"x-max-length": 9}}),
    ("PUT", "queues/v/q", {"durable": "true", "arguments": {"x-max-length": 9}}),
    ("PUT", "queues/v/q", {"durable": False}, "reason"),
    ("PUT", "queues/v/a%2Fb%20%25%C3%A9", {"durable": True, "arguments": QUORUM}),
    ("PUT", "queues/v/bad", {"arguments": {"x-message-ttl": -1}}, "reason"),
    ("PUT", "queues/v/bad", b"{"),
    ("PUT", "queues/v/amq.x", {}),
    ("PUT", "queues/none/q", {}, "reason"),
    ("GET", "queues/v", None, QUEUE),
    ("GET", "queues/v/q", None, QUEUE),
    ("GET", "queues/v/none", None, "reason"),
    ("GET", "queues/none", None),
    ("GET", "queues/v?page=2&page_size=1", None, PAGE),
    ("GET", "queues/v?page=1&name=%5EQ&use_regex=true", None, PAGE),
    ("GET", "queues/v?page=9&page_size=1", None, "reason"),
    ("GET", "queues/v?page=1&page_size=501", None, "reason"),
    ("GET", "queues/v?sort=name&sort_reverse=true&columns=name", None, QUEUE),
    ("PUT", "exchanges/v/x", {"type": "topic", "durable": True}),
    ("PUT", "exchanges/v/x", {"type": "topic", "durable": True}),
    ("PUT", "exchanges/v/x", {"type": "fanout"}, "reason"),
    ("PUT", "exchanges/v/inner", {"internal": True, "arguments": {"alternate-exchange": "x"}}),
    ("PUT", "exchanges/v/y", {"type": "unheard-of"}, "reason"),
    ("PUT", "exchanges/v/amq.y", {"type": "direct"}),
    ("GET", "exchanges/v", None, EXCHANGE),
    ("GET", "exchanges/v/amq.default", None, EXCHANGE),
    ("POST", "bindings/v/e/x/q/q", {"routing_key": "a.#/~* b"}),
    ("POST", "bindings/v/e/x/q/q", {}),
    ("GET", "queues/v/q/bindings", None, f"{BINDING} properties_key"),
    ("GET", "bindings/v/e/x/q/q/a.%2523%252F%257E%252A%2Bb", None, BINDING),
    ("POST", "bindings/v/e/x/q/q", {"routing_key": "k", "arguments": {"a": 1}}),
    ("POST", "bindings/v/e/x/e/inner", {"routing_key": "e"}),
    ("POST", "bindings/v/e/x/q/none", {}, "reason"),
    ("POST", "bindings/v/e/amq.default/q/q", {}),
    ("GET", "bindings/v/e/x/q/q", None, BINDING),
    ("GET", "exchanges/v/inner/bindings/destination", None, BINDING),
    ("GET", "exchanges/v/amq.default/bindings/source", None, BINDING),
    ("DELETE", "bindings/v/e/x/q/q/~", None),
    ("DELETE", "bindings/v/e/x/q/q/~", None),
    ("POST", "exchanges/v/amq.default/publish", {**MESSAGE, "properties": PROPERTIES}, "routed"),
    ("POST", "queues/v/q/get", GET, f"{FETCHED} properties"),
    (
        "POST",
        "exchanges/v/x/publish",
        {**MESSAGE, "routing_key": "k", "payload": "/w==", "payload_encoding": "base64"},
        "routed",
    ),
    ("POST", "exchanges/v/x/publish", MESSAGE, "routed"),
    ("POST", "exchanges/v/x/publish", {}),
    ("POST", "exchanges/v/inner/publish", MESSAGE),
    ("POST", "exchanges/v/none/publish", MESSAGE),
    ("POST", "queues/v/q/get", {**GET, "count": "1", "encoding": "base64", "truncate": 1}, FETCHED),
    ("POST", "queues/v/q/get", {**GET, "ackmode": "none"}, "reason"),
    ("POST", "queues/v/q/get", {}, "reason"),
    ("POST", "queues/v/none/get", GET),
    ("DELETE", "queues/v/q?if-empty=true", None),
    ("POST", "queues/v/q/get", {**GET, "ackmode": "ack_requeue_false"}, FETCHED),
    ("POST", "queues/v/q/get", GET, FETCHED),
    ("DELETE", "queues/v/q/contents", None),
    ("DELETE", "queues/v/none/contents", None),
    ("DELETE", "queues/v/none", None),
    ("DELETE", "exchanges/v/x?if-unused=true", None, "reason"),
    ("DELETE", "exchanges/v/amq.direct", None),
    ("DELETE", "exchanges/v/inner", None),
    ("DELETE", "exchanges/v/inner", None),
    ("PUT", "cluster-name", {"name": "n"}),
    ("GET", "cluster-name", None, "name"),
    ("PUT", "global-parameters/g", {"value": {"a": 1}}),
    ("PUT", "global-parameters/g", {"value": [1]}),
    ("PUT", "global-parameters/g", {}, "reason"),
    ("GET", "global-parameters/g", None, "name value"),
    ("DELETE", "global-parameters/g", None),
    ("GET", "global-parameters/g", None),
    ("PUT", "operator-policies/v/p", POLICY),
    ("PUT", "parameters/vhost-limits/v/limits", {"value": {"max-queues": 50}}),
    ("PUT", "parameters/shovel/v/s", {"value": {}}, "reason"),
    ("GET", "parameters/operator_policy/v", None, "vhost component name value"),
    ("GET", "vhost-limits/v", None, "vhost value"),
    ("DELETE", "parameters/vhost-limits/v/limits", None),
    ("GET", "vhost-limits/v", None, "vhost value"),
    ("GET", "connections/none", None),
    ("DELETE", "connections/none", None),
    ("GET", "channels/none", None),
    ("GET", "nodes/none", None),
    ("GET", "nodes", None, "type running being_drained"),
    ("GET", "whoami", None, "name tags"),
    ("GET", "overview", None, "rabbitmq_version cluster_name rates_mode"),
    ("GET", "aliveness-test/v", None, "status"),
    *[
        ("GET", f"health/checks/{check}", None, "status reason")
        for check in [
            "alarms",
            "local-alarms",
            "virtual-hosts",
            "node-is-quorum-critical",
            "is-in-service",
            "certificate-expiration/1/days",
            "port-listener/1",
            "protocol-listener/amqp",
            "protocol-listener/none",
        ]
    ],
]

# Each is made by a user with each tag, first without a permission in the vhost and then with an
# empty one.
GUARDED = [
    *[
        ("GET", path, None)
        for path in [
            "queues/v",
            "queues/v/q",
            "exchanges/v",
            "bindings/v",
            "vhosts/v",
            "consumers/v",
            "nodes",
            "overview",
            "connections",
            "channels",
            "vhosts/v/connections",
            "definitions",
            "global-parameters",
            "parameters",
            "cluster-name",
            "health/checks/alarms",
        ]
    ],
    ("PUT", "queues/v/new", {}),
    ("PUT", "exchanges/v/new", {}),
    ("DELETE", "queues/v/q", None),
    ("DELETE", "queues/v/q/contents", None),
    ("POST", "bindings/v/e/x/q/q", {}),
    ("POST", "queues/v/q/get", GET),
    ("POST", "exchanges/v/x/publish", MESSAGE),
    ("PUT", "cluster-name", {"name": "n"}),
    ("PUT", "global-parameters/cluster_name", {"value": "n"}),
]


def pick(value, paths):
    """The fields at these dotted paths, of an object or of each in a list."""
    if isinstance(value, list):
        return [pick(item, paths) for item in value]

    picked = {}
    for path in paths.split():
        picked[path] = value
        for name in path.split("."):
            picked[path] = (picked[path] or {}).get(name)
    return picked


def outcome(api, method, path, body, fields=""):
    status, answer = api.call(method, path, body)
    if isinstance(answer, list) and not fields:
        return status
    return status, pick(answer, f"error {fields}")


@pytest.fixture
def both(rabbitmq, node):
    yield rabbitmq, node
    for vhost in ["v", "live"]:
        Api(rabbitmq).call("DELETE", f"vhosts/{vhost}")


def test_calls_and_access_rules_match(both):
    def play(broker):
        api = Api(broker)
        outcomes = {
            f"{number} {call[:2]}": outcome(api, *call) for number, call in enumerate(CALLS)
        }

        for tag in ["management", "policymaker", "monitoring", "administrator"]:
            api.add_user(tag, tags=tag, vhost=None)
            for is_permitted in (False, True):
                if is_permitted:
                    api.permit(tag, "v", **NOTHING)
                for call in GUARDED:
                    status = Api(broker, f"{tag}:secret").call(*call)[0]
                    outcomes[f"{tag} {is_permitted} {call[:2]}"] = status
        return outcomes

    expected, found = map(play, both)
    differing = [call for call in expected if expected[call] != found[call]]
    assert not differing, "\n".join(f"{it}: {expected[it]} != {found[it]}" for it in differing)


def test_figures_of_live_clients_match(both, clients):
    def connect(broker):
        api = Api(broker)
        api.put("vhosts/live")
        api.put("policies/live/p", POLICY)
        channel = clients.channel(
            broker.amqp, virtual_host="live", client_properties={"connection_name": "c"}
        )
        channel.confirm_delivery()
        channel.queue_declare("q", durable=True)
        channel.queue_bind("q", "amq.fanout")
        channel.basic_publish("amq.fanout", "", b"")
        publish(channel, "q", numbered(4))
        channel.basic_qos(prefetch_count=2)
        inbox = Inbox(channel, "q", consumer_tag="tag", arguments={"x-priority": 1})
        channel.basic_ack(inbox.take(2)[0].tag)
        inbox.take(1)

    def figures(broker):
        api = Api(broker)
        stats = " ".join(
            f"message_stats.{name}" for name in ["publish", "deliver", "deliver_get", "ack"]
        )
        depths = "messages messages_ready messages_unacknowledged"
        connection = """user vhost protocol state ssl channels auth_mechanism peer_host timeout
            frame_max channel_max user_provided_name client_properties.product type"""
        channel = """number user vhost confirm transactional prefetch_count consumer_count
            messages_unacknowledged messages_unconfirmed state connection_details.peer_host"""
        consumer = """consumer_tag queue ack_required exclusive prefetch_count active
            activity_status arguments channel_details.number channel_details.user"""

        return [
            pick(api.get(path), fields)
            for path, fields in [
                ("queues/live/q", f"{depths} {stats} consumers policy effective_policy_definition"),
                ("vhosts/live", f"{depths} {stats} message_stats.confirm"),
                ("exchanges/live/amq.fanout", "message_stats.publish_in message_stats.publish_out"),
                ("vhosts/live/connections", connection),
                ("vhosts/live/channels", f"{channel} {stats}"),
                ("consumers/live", consumer),
            ]
        ]

    for broker in both:
        connect(broker)
    rabbitmq, node = both
    wait_for_value(lambda: figures(rabbitmq), figures(node), "RabbitMQ's figures", timeout_s=30)

    for broker in both:
        (connection,) = Api(broker).get("vhosts/live/connections")
        Api(broker).delete(f"connections/{segment(connection['name'])}")


def test_each_imports_what_the_other_exports(both, fleet):
    rabbitmq, node = map(Api, both)
    for method, path, body, *_ in CALLS:
        if method in ("PUT", "POST") and "publish" not in path:
            rabbitmq.call(method, path, body)
    rabbitmq.add_user("app", tags="monitoring", vhost="v")
    rabbitmq.put("topic-permissions/v/app", {"exchange": "x", "write": "^{username}", "read": ""})
    rabbitmq.put("user-limits/app/max-channels", {"value": 3})
    rabbitmq.put("policies/v/p", POLICY)

    def sections(api):
        file = api.get("definitions")
        file["vhosts"] = pick(file["vhosts"], "name metadata.default_queue_type")
        lists = {name: items for name, items in file.items() if isinstance(items, list)}
        return {
            name: sorted(json.dumps(it, sort_keys=True) for it in items)
            for name, items in lists.items()
        }

    expected = sections(rabbitmq)
    assert node.call("POST", "definitions", rabbitmq.get("definitions")) == (204, None)
    assert sections(node) == expected
    assert Api(both[1], "app:secret").get("whoami")["tags"] == ["monitoring"]

    rabbitmq.delete("vhosts/v")
    rabbitmq.post("definitions", node.get("definitions"))
    assert sections(rabbitmq) == expected


def test_rabbitmqadmin_works(node, tmp_path):
    (script,) = peer.PEERS.glob("rabbit/lib/rabbitmq/plugins/*/priv/www/cli/rabbitmqadmin")

    def run(line):
        command = [
            sys.executable,
            script,
            "-H",
            node.http[0],
            "-P",
            str(node.http[1]),
            *line.split(),
        ]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, (line, done.stderr)
        return done.stdout

    for line in [
        "declare vhost name=v",
        "declare user name=app password=secret tags=management",
        "declare permission vhost=v user=app configure=.* write=.* read=.*",
        'declare policy name=p pattern=^q definition={"max-length":9}',
        "declare vhost_limit vhost=v name=max-queues value=5",
        "declare exchange name=x type=topic",
        "declare queue name=q durable=true queue_type=quorum",
        "declare binding source=x destination=q routing_key=a.#",
    ]:
        run(line)
    assert "Message published" in run("publish exchange=x routing_key=a.b payload=hello")
    assert "hello" in run("get queue=q")
    assert run("-f tsv -q list queues name type messages policy").split() == [
        "q",
        "quorum",
        "1",
        "p",
    ]

    lists = """connections channels consumers exchanges queues bindings users vhosts permissions
        nodes parameters policies operator_policies vhost_limits"""
    for name in lists.split():
        run(f"list {name}")
    assert node.name in run("show overview")

    run("export d.json")
    for line in [
        "purge queue name=q",
        "delete binding source=x destination=q destination_type=queue properties_key=a.#",
        "delete queue name=q",
        "delete exchange name=x",
        "import d.json",
    ]:
        run(line)
    assert Api(node).publish("a.b", "again", exchange="x")
