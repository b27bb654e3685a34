"""Any node shows the whole cluster's queues and clients, and says why a queue is stuck."""

import signal

import pytest

from harness.amqp import (
    QUORUM,
    Inbox,
    bodies_of,
    connection_error,
    get,
    listen_until,
    numbered,
    persistent,
    publish,
    wait_for_message_count,
)
from harness.management import Api, segment
from harness.waiting import wait_for_value, wait_until

BOTH_TYPES = pytest.mark.parametrize("arguments", [{}, QUORUM], ids=["classic", "quorum"])
MISSING = "x-warren-missing-nodes"


def problems(api, queue):
    return [problem["code"] for problem in api.get(f"queues/%2F/{queue}")["problems"]]


@BOTH_TYPES
def test_any_node_shows_a_queue_with_its_traffic_and_consumers(cluster, clients, arguments):
    clients.channel(cluster[0].amqp).queue_declare("work", durable=True, arguments=arguments)
    publish(clients.publisher(cluster[1].amqp), "work", numbered(10))
    channel = clients.channel(cluster[2].amqp, client_properties={"connection_name": "worker"})
    channel.basic_qos(prefetch_count=3)
    inbox = Inbox(channel, "work")
    channel.basic_ack(inbox.take(3)[1].tag, multiple=True)
    inbox.take(2)

    for node in cluster:
        queue = Api(node).get("queues/%2F/work")
        stats, (consumer,) = queue["message_stats"], queue["consumer_details"]
        assert (queue["messages_ready"], queue["messages_unacknowledged"]) == (5, 3)
        assert (stats["publish"], stats["deliver"], stats["ack"]) == (10, 5, 2)
        assert stats["publish_details"]["rate"] > 0 and queue["oldest_message_age"] > 0
        assert [replica["node"] for replica in queue["replicas"] if replica["leader"]] == [
            cluster[0].name
        ]
        assert (consumer["prefetch_count"], consumer["messages_unacknowledged"]) == (3, 3)
        assert consumer["channel_details"]["user_provided_name"] == "worker"

        overview = Api(node).get("overview")
        assert overview["message_stats"]["confirm"] == 10
        assert overview["queue_totals"]["messages"] == 8
        assert overview["object_totals"]["connections"] == 3


def test_history_sums_the_nodes_samples(cluster, clients):
    for node, name in zip(cluster, "abc", strict=True):
        clients.channel(node.amqp).queue_declare(name)
        publish(clients.publisher(node.amqp), name, numbered(2))

    def latest():
        return [sample["messages_ready"] for sample in Api(cluster[0]).get("history")][-1:]

    wait_for_value(latest, [6], "the latest sample")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_lost_node_makes_answers_partial_and_explains_its_queues(cluster, clients, how):
    api, lost = Api(cluster[0]), cluster[2]
    api.put("queues/%2F/local", {"durable": True, "node": lost.name})
    api.put("queues/%2F/mirrored", {"durable": True, "arguments": QUORUM})
    assert api.publish("local", "body") and api.get("queues/%2F/local")["node"] == lost.name
    assert MISSING not in api.send("GET", "/api/queues")[1]

    lost.kill() if how == signal.SIGKILL else lost.freeze()
    for path in ["queues", "overview", "connections", "exchanges", "nodes", "vhosts"]:
        status, headers, _ = api.send("GET", f"/api/{path}")
        assert (status, headers[MISSING]) == (200, lost.name.replace("-", "%2D"))

    wait_for_value(lambda: problems(api, "local"), ["node_down"], "the problems")
    assert problems(api, "mirrored") == ["replica_down"]
    assert api.get("queues/%2F/local")["state"] == "down"
    assert [node["running"] for node in api.get("nodes")] == [True, True, False]
    assert api.call("DELETE", "queues/%2F/local/contents")[0] == 503
    assert api.call("DELETE", "connections/username/guest")[0] == 503
    with pytest.raises(AssertionError, match="may yet be stored"):
        api.publish("local", "body")
    assert api.call("GET", "health/checks/node-is-quorum-critical")[0] == 503

    cluster[1].kill()
    wait_for_value(lambda: problems(api, "mirrored"), ["no_majority"], "the problems")


def test_stuck_queues_are_found_explained_and_freed(node, clients):
    api, publisher = Api(node), clients.publisher(node.amqp)
    for queue, arguments in {
        "abandoned": {},
        "delay": {"x-message-ttl": 600_000, "x-dead-letter-exchange": ""},
        "empty": {},
        "full": {"x-max-length": 3, "x-message-ttl": 600_000, "x-dead-letter-exchange": ""},
        "hogged": {},
        "lost-letters": {"x-message-ttl": 0, "x-dead-letter-exchange": "missing"},
    }.items():
        publisher.queue_declare(queue, arguments=arguments)
        publish(publisher, queue, numbered(0 if queue == "empty" else 3))
    hog = clients.channel(node.amqp)
    hog.basic_qos(prefetch_count=1)
    Inbox(hog, "hogged").take(1)

    def found():
        queues = api.get("queues?problems=true&columns=name,problems")
        return {it["name"]: [problem["code"] for problem in it["problems"]] for it in queues}

    expected = {
        "abandoned": ["no_consumers"],
        "full": ["full"],
        "hogged": ["consumers_not_acking"],
        "lost-letters": ["dead_letters_waiting"],
    }
    wait_until(lambda: found() == expected, "the problems", timeout_s=30)
    assert "'missing' does not exist" in api.get("queues/%2F/lost-letters")["problems"][0]["text"]

    (consumer,) = api.get("queues/%2F/hogged")["consumer_details"]
    name = segment(consumer["channel_details"]["connection_name"])
    assert api.call("DELETE", f"connections/{name}", x_reason="it hangs") == (204, None)
    with connection_error(320, "CONNECTION_FORCED - it hangs"):
        listen_until(hog, lambda: False, "the connection to close")
    wait_for_message_count(publisher, "hogged", 3)


def test_closing_reaches_a_users_connections_on_every_node(cluster, clients):
    api = Api(cluster[0])
    api.add_user("app")
    channels = [clients.channel(node.amqp, user="app", password="secret") for node in cluster]
    clients.channel(cluster[1].amqp)

    api.delete("connections/username/app")
    for channel in channels:
        with connection_error(320, "CONNECTION_FORCED - Closed via management plugin"):
            listen_until(channel, lambda: False, "the connection to close")
    wait_for_value(lambda: [it["user"] for it in api.get("connections")], ["guest"], "the users")


@BOTH_TYPES
def test_browsing_shows_every_message_and_changes_none(cluster, clients, arguments):
    channel, api = clients.publisher(cluster[0].amqp), Api(cluster[1])
    channel.queue_declare("work", durable=True, arguments={**arguments, "x-max-priority": 5})
    publish(channel, "work", ["é".encode() * 3, b"\xff\xfe", b"last"])
    publish(channel, "work", [b"urgent"], persistent(priority=5, headers={"a": [1]}))
    assert get(channel, "work").body == b"urgent"

    seen = api.get("queues/%2F/work/messages?truncate=3")
    assert [(it["state"], it["payload"], it["payload_bytes"]) for it in seen] == [
        ("unacknowledged", "urg", 6),
        ("ready", "é", 6),
        ("ready", "//4=", 2),
        ("ready", "las", 4),
    ]
    assert seen[0]["properties"] == {"delivery_mode": 2, "priority": 5, "headers": {"a": [1]}}
    assert [it["payload"] for it in api.get("queues/%2F/work/messages?skip=3")] == ["last"]

    rest = Inbox(channel, "work").take(3)
    assert bodies_of(rest)[2] == b"last" and not any(it.redelivered for it in rest)


def test_age_and_browsing_reach_messages_on_disk_after_a_restart(fleet, clients):
    node = fleet.node(memory_budget="1MiB").start()
    api = Api(node)
    api.put("queues/%2F/deep", {"durable": True})
    clients.fill(node.amqp, "deep", numbered(8000, size=1000))
    first_at = api.get("queues/%2F/deep/messages?count=1")[0]["published_at"]
    node.terminate()
    node.start()

    assert wait_until(lambda: api.get("queues/%2F/deep").get("oldest_message_age"), "an age") > 0
    assert api.get("queues/%2F/deep/messages?count=1")[0]["published_at"] == first_at
    seen = api.get("queues/%2F/deep/messages?skip=4000&count=100")
    assert [int(it["payload"]) for it in seen] == list(range(4000, 4100))


def test_lists_filter_sort_page_and_pick_columns(node):
    api = Api(node)
    for name, depth in [("Beta", 1), ("alpha", 3), ("gamma", 2), ("a%2Fb", 0)]:
        api.put(f"queues/%2F/{name}")
        for _ in range(depth):
            api.publish(name, "")

    def names(query):
        answer = api.get(f"queues?{query}")
        return [it["name"] for it in (answer["items"] if "page" in query else answer)]

    assert names("") == ["Beta", "a/b", "alpha", "gamma"]
    assert names("sort=messages&sort_reverse=true&page=1&page_size=2") == ["alpha", "gamma"]
    assert names("sort=message_stats.publish&page=2&page_size=3") == ["alpha"]
    assert names("name=b&page=1") == ["Beta", "a/b"]
    assert names("name=%5E[bg]&use_regex=true&page=1") == ["Beta", "gamma"]
    assert api.get("queues/%2F?name=gamma&columns=messages,message_stats.publish,none.x") == [
        {"messages": 2, "message_stats": {"publish": 2}}
    ]


def test_route_names_each_hop_and_publishes_nothing(node):
    api = Api(node)
    api.put("exchanges/%2F/spare", {"type": "fanout"})
    api.put("exchanges/%2F/in", {"type": "topic", "arguments": {"alternate-exchange": "spare"}})
    for queue in ["orders", "rest"]:
        api.put(f"queues/%2F/{queue}")
    api.post("bindings/%2F/e/in/e/amq.fanout", {"routing_key": "order.*"})
    api.post("bindings/%2F/e/amq.fanout/q/orders", {})
    api.post("bindings/%2F/e/spare/q/rest", {})

    def hops(key, exchange="in"):
        route = api.post(f"exchanges/%2F/{exchange}/route", {"routing_key": key})
        return {(it["source"], it["destination"], it["alternate"]) for it in route["hops"]}

    assert hops("order.new") == {("in", "amq.fanout", False), ("amq.fanout", "orders", False)}
    assert hops("other") == {("in", "spare", True), ("spare", "rest", False)}
    assert hops("rest", "amq.default") == {("", "rest", False)}
    assert api.get("overview")["queue_totals"]["messages"] == 0
