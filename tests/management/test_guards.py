"""What the API refuses: other sites, other tenants, stale tokens and bad bodies."""

import base64

from harness.amqp import Inbox, get, message_count
from harness.management import Api, segment

MESSAGE = {"routing_key": "q", "properties": {}, "payload": "", "payload_encoding": "string"}
PUBLISH = "exchanges/%2F/amq.default/publish"


def test_pages_of_other_sites_are_refused(node):
    api, own = Api(node), "http://{}:{}".format(*node.http)

    for headers, status in [
        ({"sec_fetch_site": "cross-site"}, 403),
        ({"sec_fetch_site": "same-site", "origin": own}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": own}, 200),
        ({"sec_fetch_site": "same-origin", "origin": "https://proxy.example"}, 200),
    ]:
        assert api.call("POST", PUBLISH, MESSAGE, **headers)[0] == status, headers


def test_token_works_on_every_node_until_the_password_changes(cluster):
    Api(cluster[0]).add_user("app", tags="management")
    token = Api(cluster[0], "app:secret").post("login", None)["token"]

    def whoami(node, token=token):
        return Api(node).call("GET", "whoami", authorization=f"Bearer {token}")[0]

    assert [whoami(node) for node in cluster] == [200] * 3
    user, end, signature = token.split(".")
    for forged in [f"Z3Vlc3Q.{end}.{signature}", f"{user}.{int(end) + 1}.{signature}", user, "."]:
        assert whoami(cluster[1], forged) == 401
    assert Api(cluster[1]).call("POST", "login", authorization=f"Bearer {token}")[0] == 401

    cluster[2].terminate()
    cluster[2].settings["clock_skew"] = 9 * 3600
    assert whoami(cluster[2].start()) == 401

    Api(cluster[0]).add_user("app", tags="management")
    assert whoami(cluster[1]) == 401


def test_tenant_sees_nothing_of_another_vhost(node, clients):
    api = Api(node)
    api.put("vhosts/shop")
    api.add_user("app", tags="policymaker", vhost="shop")
    api.put("queues/%2F/hidden")
    api.put("exchanges/%2F/hidden")
    api.post("bindings/%2F/e/hidden/q/hidden", {})
    api.set_policy("hidden", "x", {"max-length": 1}, kind="operator-policies")
    api.publish("hidden", "body")
    Inbox(clients.channel(node.amqp), "hidden").take(1)
    app, (connection,) = Api(node, "app:secret"), api.get("connections")

    for path in [
        "queues",
        "bindings",
        "connections",
        "channels",
        "consumers",
        "parameters",
        "history",
    ]:
        assert all(it.get("publish_rate") == 0 for it in app.get(path)), path
    assert {it["vhost"] for it in app.get("exchanges")} == {"shop"}
    assert app.get("overview")["queue_totals"]["messages"] == 0

    name = segment(connection["name"])
    for request in [
        ("GET", "queues/%2F/hidden/messages"),
        ("POST", "queues/%2F/hidden/messages", {"messages": []}),
        ("POST", "exchanges/%2F/hidden/route", {}),
        ("POST", "traces/%2F", {"queue": "hidden"}),
        ("POST", PUBLISH, MESSAGE),
        ("GET", f"connections/{name}"),
        ("GET", f"channels/{name}{segment(' (1)')}"),
        ("DELETE", f"connections/{name}"),
        ("DELETE", "connections/username/guest"),
    ]:
        assert app.call(*request)[0] == 401, request


def test_bad_bodies_are_refused_with_their_cause_and_change_nothing(fleet, clients):
    node = fleet.node(max_message_size=1000).start()
    api, nested = Api(node), []
    api.put("queues/%2F/q")
    for _ in range(70):
        nested = [nested]

    def having(**properties):
        return {**MESSAGE, "properties": properties}

    for request, status, cause in [
        (("PUT", "queues/%2F/n", b" " * (2**20 + 1)), 413, "1 MiB"),
        (("PUT", "queues/%2F/n", b'{"durable": tru}'), 400, "line 1 column 16"),
        (("PUT", "queues/%2F/n", {"durable": "yes"}), 400, "durable must be true or false"),
        (("PUT", "queues/%2F/n", {"arguments": {"a": nested}}), 400, "arguments:"),
        (("PUT", "queues/%2F/n", {"arguments": {"a" * 256: 1}}), 400, "255 bytes"),
        (("PUT", "queues/%2F/n", {"arguments": {"a": 2**63}}), 400, "too large"),
        (("PUT", "queues/%2F/n", {"durable": True, "node": "none"}), 400, "no node named"),
        (("PUT", "queues/%2F/" + "n" * 256), 400, "255 bytes"),
        (("PUT", "queues/%2F/a%0Ab"), 400, "line break"),
        (("DELETE", "queues/%2F/q?if-empty=yes"), 400, "if-empty must be true or false"),
        (("POST", PUBLISH, {**MESSAGE, "payload": "x" * 1001}), 400, "max size 1000"),
        (("POST", PUBLISH, {**MESSAGE, "routing_key": "k" * 256}), 400, "255 bytes"),
        (
            ("POST", PUBLISH, {**MESSAGE, "payload": "!", "payload_encoding": "base64"}),
            400,
            "base64",
        ),
        (("POST", PUBLISH, having(priority=256)), 400, "priority"),
        (("POST", PUBLISH, having(expiration="soon")), 400, "expiration"),
        (("POST", PUBLISH, having(user_id="other")), 400, "user_id"),
        (("POST", PUBLISH, having(headers={"a": "x" * 2**17})), 400, "128 KiB"),
        (("POST", PUBLISH, having(headers={"a": [{}] * 20_000})), 400, "20000 values"),
        (("GET", "queues/%2F/q/messages?count=101"), 400, "100 at most"),
    ]:
        answer = api.call(*request)
        assert answer[0] == status and cause in answer[1]["reason"], (request[:2], answer)

    assert [it["name"] for it in api.get("queues")] == ["q"]
    assert message_count(clients.channel(node.amqp), "q") == 0


def test_import_keeps_exchange_and_key_and_says_which_messages_did_not_fit(node, clients):
    api = Api(node)
    api.put("queues/%2F/q", {"arguments": {"x-max-length": 2, "x-overflow": "reject-publish"}})
    message = {
        "exchange": "elsewhere",
        "routing_key": "key",
        "amqp_properties": base64.b64encode(b"\x10\x00\x02").decode(),
        "payload": "aGk=",
    }
    path = "queues/%2F/q/messages"

    malformed = {**message, "amqp_properties": "EAA="}
    assert api.call("POST", path, {"messages": [message, malformed]})[0] == 400
    assert api.post(path, {"messages": [message] * 3}) == {"stored": [True, True, False]}
    assert api.call("POST", PUBLISH, MESSAGE)[0] == 400

    method, properties, body = get(clients.channel(node.amqp), "q")
    assert (method.exchange, method.routing_key) == ("elsewhere", "key")
    assert (properties.delivery_mode, body) == (2, b"hi")


def test_every_documented_operation_exists_and_needs_a_login(node):
    document = Api(node, None).get("openapi.json")
    operations = [
        (method, path) for path, methods in document["paths"].items() for method in methods
    ]
    assert ("get", "/api/queues/{vhost}/{name}") in operations

    for method, path in operations:
        filled = path.replace("{", "").replace("}", "")
        assert Api(node, None).send(method.upper(), filled)[0] == 401, path
