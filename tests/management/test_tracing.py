"""A trace follows messages through every node, and costs nothing once it is over."""

from harness.amqp import Inbox, dead_letters_to, get, numbered, persistent, publish, x_arguments
from harness.management import Api
from harness.waiting import wait_until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


class Trace:
    def __init__(self, api, **subject):
        self._api = api
        self._subject = {**subject, "id": api.post("traces/%2F", subject)["id"]}
        self.missed = 0

    def take(self, count):
        events = []

        def collect():
            answer = self._api.post("traces/%2F", self._subject)
            events.extend(answer["events"])
            self.missed += answer["missed"]
            return len(events) >= count

        wait_until(collect, f"{count} events")
        return sorted(events, key=lambda event: event["timestamp"])


def steps(events, payload):
    own = [it for it in events if it["message"]["payload"] == payload]
    return [(it["event"], it["queue"]) for it in own]


def test_trace_follows_a_message_across_nodes_with_its_traceparent(cluster, clients):
    home, api = clients.channel(cluster[0].amqp), Api(cluster[0])
    home.queue_declare("dead")
    home.queue_declare("work", arguments=x_arguments(**dead_letters_to("dead")))
    home.queue_declare("other")
    home.queue_bind("work", "amq.topic", "job.*")
    of_queue, of_exchange = Trace(api, queue="work"), Trace(api, exchange="amq.topic")

    publisher, inbox = (
        clients.publisher(cluster[1].amqp),
        Inbox(clients.channel(cluster[2].amqp), "work"),
    )
    publish(publisher, "other", [b"unrelated"])
    for key, body in [("nowhere", b"lost"), ("job.a", b"good"), ("job.b", b"bad")]:
        publisher.basic_publish(
            "amq.topic", key, body, persistent(headers={"traceparent": TRACEPARENT})
        )
    good, bad = inbox.take(2)
    inbox.channel.basic_ack(good.tag)
    inbox.channel.basic_reject(bad.tag, requeue=False)

    start = [("published", None), ("routed", "work"), ("delivered", "work")]
    for events in [of_queue.take(9), of_exchange.take(11)]:
        assert sorted(steps(events, "good"), key=str) == sorted(
            [*start, ("acked", "work")], key=str
        )
        assert set(steps(events, "bad")) == {
            *start,
            ("rejected", "work"),
            ("dead_lettered", "work"),
        }
        assert steps(events, "unrelated") == []
        assert {it["node"] for it in events} == {node.name for node in cluster}
    assert steps(events, "lost") == [("published", None), ("unroutable", None)]

    letter = wait_until(lambda: get(home, "dead"), "the dead letter")
    shown = {it["message"]["properties"]["headers"]["traceparent"] for it in events}
    assert shown == {good.headers["traceparent"], letter.headers["traceparent"]} == {TRACEPARENT}


def test_flood_is_counted_and_an_abandoned_trace_ends(node, clients):
    api = Api(node)
    api.put("queues/%2F/busy", {"durable": True})
    trace = Trace(api, queue="busy")
    clients.fill(node.amqp, "busy", numbered(3000))

    assert len(trace.take(1)) + trace.missed == 6000 and trace.missed > 0
    assert node.metric("warren_traces") == 1
    wait_until(lambda: node.metric("warren_traces") == 0, "the trace to end", timeout_s=25)


def test_trace_shows_drops_and_needs_the_right_to_read(node):
    api = Api(node)
    api.add_user("app", tags="management", read="^short$")
    api.put("queues/%2F/short", {"arguments": {"x-max-length": 0}})
    api.put("queues/%2F/secret")
    app = Api(node, "app:secret")

    for subject in [{"queue": "secret"}, {"exchange": "amq.topic"}]:
        assert app.call("POST", "traces/%2F", subject)[0] == 401

    trace = Trace(app, queue="short")
    api.publish("short", "body")
    assert [(it["event"], it["reason"]) for it in trace.take(3)][2] == ("dropped", "maxlen")


def test_one_user_cannot_take_every_trace(node):
    Api(node).add_user("app", tags="management")
    Api(node).put("queues/%2F/q")

    def start(login):
        return Api(node, login).call("POST", "traces/%2F", {"queue": "q"})[0]

    assert [start("app:secret") for _ in range(9)] == [200] * 8 + [429]
    assert start("guest:guest") == 200
