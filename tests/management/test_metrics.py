"""Per-queue series are bounded, end with their queues, and are not shown to strangers."""

import re

from harness.amqp import QUORUM, Inbox, numbered, publish, round_trip
from harness.management import Api, segment

PROXIED = {"x_forwarded_for": "192.0.2.1"}


def named(node, family="warren_queue_messages_ready", login=None, **headers):
    status, _, text = Api(node, login).send("GET", "/metrics", **headers)
    assert status == 200
    return dict(re.findall(rf'^{family}{{vhost="/",queue="(.*)"}} (\S+)$', text, re.MULTILINE))


def test_series_follow_a_queue_and_end_with_it(node, clients):
    channel = clients.publisher(node.amqp)
    channel.queue_declare("work", durable=True, arguments=QUORUM)
    publish(channel, "work", numbered(3))
    channel.basic_ack(Inbox(channel, "work").take(3)[0].tag)
    round_trip(channel)

    node.wait_for_metric("warren_queue_messages_unacknowledged", 2)
    assert named(node, "warren_queue_messages_published_total") == {"work": "3"}
    assert named(node, "warren_queue_messages_acknowledged_total") == {"work": "1"}
    assert named(node, "warren_queue_replica_lag_entries").keys() == {"work"}
    assert node.metric("warren_queue_oldest_message_age_seconds") > 0
    assert node.metric("warren_confirm_seconds_count") == 3
    assert node.metric("warren_messages_confirmed_total") == 3

    channel.queue_delete("work")
    assert "work" not in node.get("/metrics")[1]


def test_only_the_fullest_queues_are_named_and_names_stay_text(fleet):
    node = fleet.node(metrics_queues_max=2).start()
    api = Api(node)
    for depth, queue in enumerate(["empty", "small", 'a"} 1\\', "large"]):
        api.put(f"queues/%2F/{segment(queue)}")
        for _ in range(depth):
            api.publish(queue, "")

    assert named(node) == {'a\\"} 1\\\\': "2", "large": "3"}
    assert (node.metric("warren_queues_omitted"), node.metric("warren_messages_ready")) == (2, 6)


def test_remote_caller_sees_names_only_as_a_monitor_or_by_the_setting(fleet):
    node = fleet.node().start()
    Api(node).put("queues/%2F/private", {"durable": True})
    for tag in ["monitoring", "management"]:
        Api(node).add_user(tag, tags=tag, vhost=None)

    assert "private" not in Api(node, None).send("GET", "/metrics", **PROXIED)[2]
    assert named(node, login="monitoring:secret", **PROXIED) == {"private": "0"}
    for login in ["management:secret", "monitoring:wrong"]:
        assert Api(node, login).send("GET", "/metrics")[0] == 401

    node.terminate()
    node.settings["metrics_public"] = "true"
    assert named(node.start(), **PROXIED) == {"private": "0"}
