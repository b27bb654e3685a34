"""Users, vhosts, permissions and limits, as clients meet them."""

import base64
import hashlib

import pika
import pytest
from pika.exceptions import ProbableAccessDeniedError, ProbableAuthenticationError

from harness.amqp import (
    QUORUM,
    Inbox,
    channel_error,
    connection_error,
    exchange_exists,
    is_routed,
    listen_until,
    message_count,
    numbered,
    publish,
    queue_exists,
)
from harness.management import Api, segment
from harness.operations import status
from harness.waiting import wait_until


def as_user(clients, node, user="app", vhost="/", password="secret"):
    return clients.channel(node.amqp, user=user, password=password, virtual_host=vhost)


def as_guest(clients, node, vhost):
    return as_user(clients, node, "guest", vhost, "guest")


def refused(right, resource):
    text = f"ACCESS_REFUSED - {right} access to {resource} in vhost '/' refused for user 'app'"
    return channel_error(403, text)


def assert_is_closed(channel, reason):
    with connection_error(320, f"CONNECTION_FORCED - {reason}"):
        listen_until(channel, lambda: False, "the connection to close")


def may_connect(clients, node, **login):
    try:
        as_user(clients, node, **login).connection.close()
    except (ProbableAccessDeniedError, ProbableAuthenticationError):
        return False
    return True


@pytest.mark.parametrize("algorithm", ["sha256", "sha512", "md5"])
def test_imported_hash_logs_in_and_reads_back_unchanged(node, clients, algorithm):
    digest = hashlib.new(algorithm, b"saltsecret").digest()
    stored = {
        "password_hash": base64.b64encode(b"salt" + digest).decode(),
        "hashing_algorithm": f"rabbit_password_hashing_{algorithm}",
        "tags": ["a", "b"],
    }
    Api(node).put("users/app", stored)
    Api(node).permit("app")

    assert Api(node).get("users/app") == {"name": "app", "limits": {}, **stored}
    assert may_connect(clients, node)
    assert not may_connect(clients, node, password="other")


def test_user_without_a_password_cannot_log_in_by_one(node, clients):
    Api(node).add_user("app")
    Api(node).put("users/app", {"password_hash": "", "tags": ""})

    for password in ["", "secret"]:
        with pytest.raises(ProbableAuthenticationError):
            as_user(clients, node, password=password)


def test_each_operation_needs_its_rights(node, clients):
    Api(node).add_user("app", configure="^c", write="w", read="r")
    guest = clients.channel(node.amqp)
    guest.queue_declare("q", durable=True)
    guest.queue_declare("w", durable=True)
    guest.exchange_declare("x")
    dead_letters, alternate = {"x-dead-letter-exchange": ""}, {"alternate-exchange": "x"}

    connection = as_user(clients, node).connection
    for right, resource, operation in [
        ("configure", "queue 'q'", lambda it: it.queue_declare("q", durable=True)),
        ("configure", "queue 'none'", lambda it: it.queue_delete("none")),
        ("configure", "exchange 'x'", lambda it: it.exchange_declare("x")),
        ("configure", "exchange 'x'", lambda it: it.exchange_delete("x")),
        ("read", "queue 'q'", lambda it: it.queue_purge("q")),
        ("read", "queue 'none'", lambda it: it.queue_purge("none")),
        ("read", "queue 'q'", lambda it: it.basic_get("q")),
        ("read", "queue 'q'", lambda it: Inbox(it, "q")),
        ("write", "queue 'q'", lambda it: it.queue_bind("q", "x")),
        ("read", "exchange 'x'", lambda it: it.queue_bind("w", "x")),
        ("read", "exchange 'x'", lambda it: it.queue_unbind("w", "x")),
        ("write", "exchange 'x'", lambda it: it.exchange_bind("x", "amq.direct")),
        ("write", "exchange 'x'", lambda it: is_routed(it, "x")),
        ("write", "exchange 'amq.default'", lambda it: is_routed(it, "", "w")),
        ("read", "queue 'c'", lambda it: it.queue_declare("c", arguments=dead_letters)),
        (
            "write",
            "exchange 'amq.default'",
            lambda it: it.queue_declare("cr", arguments=dead_letters),
        ),
        ("read", "exchange 'c'", lambda it: it.exchange_declare("c", arguments=alternate)),
        ("write", "exchange 'x'", lambda it: it.exchange_declare("cr", arguments=alternate)),
    ]:
        channel = connection.channel()
        channel.confirm_delivery()
        with refused(right, resource):
            operation(channel)

    channel = connection.channel()
    channel.confirm_delivery()
    channel.exchange_declare("cwr")
    channel.queue_declare("cwr", durable=True)
    channel.queue_bind("cwr", "cwr", "key")
    assert is_routed(channel, "cwr", "key")
    assert channel.queue_purge("cwr").method.message_count == 1


def test_empty_pattern_allows_nothing(node, clients):
    Api(node).add_user("app", configure="")
    with refused("configure", "queue 'q'"):
        as_user(clients, node).queue_declare("q")


def test_topic_permission_limits_keys_and_takes_names_as_text(node, clients):
    api, user = Api(node), "a.*"
    api.add_user(user)
    patterns = {"exchange": "amq.topic", "write": "^{username}-", "read": "^{vhost}$"}
    api.put(f"topic-permissions/%2F/{segment(user)}", patterns)

    def refused_topic(right, key):
        return channel_error(
            403,
            f"ACCESS_REFUSED - {right} access to topic '{key}' in exchange 'amq.topic' "
            f"in vhost '/' refused for user '{user}'",
        )

    channel = as_user(clients, node, user)
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "amq.topic", "/")
    with refused_topic("read", "#"):
        channel.connection.channel().queue_bind("q", "amq.topic", "#")

    assert not is_routed(channel, "amq.topic", "a.*-own")
    assert not is_routed(channel, "amq.direct", "abc-other")
    with refused_topic("write", "abc-other"):
        is_routed(channel, "amq.topic", "abc-other")


def test_only_an_impersonator_may_give_another_user_id(node, clients):
    Api(node).add_user("app")
    Api(node).add_user("proxy", tags="impersonator")
    own, other = pika.BasicProperties(user_id="app"), pika.BasicProperties(user_id="boss")

    app, proxy = as_user(clients, node), as_user(clients, node, "proxy")
    app.queue_declare("q", durable=True)
    for channel, properties in [(app, own), (proxy, other)]:
        channel.confirm_delivery()
        publish(channel, "q", [b""], properties)

    text = "PRECONDITION_FAILED - user_id property set to 'boss' but authenticated user was 'app'"
    with channel_error(406, text):
        publish(app, "q", [b""], other)
    assert message_count(proxy, "q") == 2


def test_narrowed_permission_reaches_an_open_channel_on_another_node(cluster, clients):
    api = Api(cluster[0])
    api.add_user("app")
    channel = as_user(clients, cluster[1])
    channel.confirm_delivery()
    assert not is_routed(channel, "amq.direct")

    api.permit("app", write="^other$")
    with refused("write", "exchange 'amq.direct'"):
        is_routed(channel, "amq.direct")


def test_narrowed_read_pattern_cancels_only_the_consumers_that_it_forbids(node, clients):
    Api(node).add_user("app")
    channel = as_user(clients, node)
    for queue in ("allowed", "forbidden"):
        channel.queue_declare(queue)
    allowed, forbidden = Inbox(channel, "allowed"), Inbox(channel, "forbidden")

    Api(node).permit("app", read="^allowed$")
    forbidden.wait_until_cancelled()
    publish(channel, "allowed", [b"body"])
    assert allowed.take(1)[0].body == b"body"


def test_revocation_closes_connections_on_every_node(cluster, clients):
    api = Api(cluster[0])
    bystander = clients.channel(cluster[2].amqp)

    for path, reason in [
        ("permissions/shop/app", "access to vhost 'shop' was revoked for user 'app'"),
        ("users/app", "user 'app' is deleted"),
        ("vhosts/shop", "vhost 'shop' is deleted"),
    ]:
        api.put("vhosts/shop")
        api.add_user("app", vhost="shop")
        channels = [as_user(clients, node, vhost="shop") for node in cluster]

        api.delete(path)
        for channel, node in zip(channels, cluster, strict=True):
            assert_is_closed(channel, reason)
            assert not may_connect(clients, node, vhost="shop")
    assert exchange_exists(bystander, "amq.direct")


def test_user_that_is_created_again_inherits_nothing(node, clients):
    api = Api(node)
    api.add_user("app")
    api.put("user-limits/app/max-channels", {"value": 1})
    api.put("topic-permissions/%2F/app", {"exchange": "x", "write": "", "read": ""})
    api.delete("users/app")
    api.add_user("app", vhost=None)

    assert not may_connect(clients, node)
    assert api.get("users/app/topic-permissions") == api.get("user-limits/app") == []


def test_vhosts_share_nothing_and_a_deleted_one_leaves_nothing(cluster, clients):
    first, second, absent = cluster
    api = Api(first)
    api.put("vhosts/shop")
    api.put("policies/shop/p", {"pattern": "", "definition": {"max-length": 9}})
    root = clients.channel(first.amqp)
    root.queue_declare("q", durable=True)

    for node in cluster:
        channel = as_guest(clients, node, "shop")
        channel.exchange_declare("x")
        channel.queue_declare(f"transient-{node.name}")
        channel.queue_declare(node.name, durable=True)
        channel.queue_bind(node.name, "amq.fanout")
    channel.queue_declare("q", durable=True, arguments=QUORUM)
    channel.confirm_delivery()
    publish(channel, "q", numbered(3))
    assert message_count(root, "q") == 0

    absent.kill()
    cluster.wait_until_settled()
    api.delete("vhosts/shop")
    Api(second).put("vhosts/shop")
    cluster.start()

    for node in cluster:
        node.wait_for_metric("warren_queues", 1)
        channel = as_guest(clients, node, "shop")
        channel.confirm_delivery()
        assert not exchange_exists(channel, "x")
        assert not is_routed(channel, "amq.fanout")
    assert api.get("policies") == []
    assert queue_exists(root, "q")


def test_default_queue_type_applies_where_it_can(node, clients):
    Api(node).put("vhosts/shop", {"default_queue_type": "quorum"})
    channel = as_guest(clients, node, "shop")

    channel.queue_declare("untyped", durable=True)
    channel.queue_declare("untyped", durable=True, arguments=QUORUM)
    channel.queue_declare("typed", durable=True, arguments={"x-queue-type": "classic"})
    channel.queue_declare("exclusive", durable=True, exclusive=True)
    channel.queue_declare("auto-delete", durable=True, auto_delete=True)
    channel.queue_declare("transient")
    assert [queue["name"] for queue in status(node)["queues"]] == ["untyped"]


def test_queue_limit_refuses_only_new_queues(node, clients):
    Api(node).put("vhost-limits/%2F/max-queues", {"value": 1})
    channel = clients.channel(node.amqp)
    channel.queue_declare("a")
    channel.queue_declare("a")

    text = "PRECONDITION_FAILED - cannot declare queue 'b': queue limit in vhost '/' (1) is reached"
    with channel_error(406, text):
        channel.connection.channel().queue_declare("b")
    channel.queue_delete("a")
    channel.queue_declare("b")


@pytest.mark.parametrize("holder", ["vhost-limits/%2F", "user-limits/app"])
def test_connection_limit_counts_the_whole_cluster(cluster, clients, holder):
    api = Api(cluster[0])
    api.add_user("app")
    early = as_user(clients, cluster[0])
    api.put(f"{holder}/max-connections", {"value": 2})
    as_user(clients, cluster[1])

    wait_until(lambda: not may_connect(clients, cluster[2]), "the limit to be reached")
    with pytest.raises(ProbableAccessDeniedError, match=r"connection limit \(2\) is reached"):
        as_user(clients, cluster[2])

    early.connection.close()
    wait_until(lambda: may_connect(clients, cluster[2]), "room for a connection")


def test_channel_limit_counts_open_channels_of_all_connections(node, clients):
    Api(node).add_user("app")
    Api(node).put("user-limits/app/max-channels", {"value": 2})
    as_user(clients, node)
    channel = as_user(clients, node)
    channel.close()
    channel.connection.channel()

    with connection_error(
        530,
        "NOT_ALLOWED - number of channels opened for user 'app' has reached the maximum allowed "
        "user limit of (2)",
    ):
        channel.connection.channel()


def test_access_survives_a_crash_of_every_node(cluster, clients):
    api = Api(cluster[0])
    api.put("vhosts/shop", {"description": "Sales", "tags": "a, b"})
    api.add_user("app", vhost="shop", configure="^(?!no)")
    api.put("topic-permissions/shop/app", {"exchange": "x", "write": "{vhost}", "read": ""})
    api.put("vhost-limits/shop/max-queues", {"value": 5})
    api.delete("permissions/%2F/guest")
    paths = ["users", "vhosts", "permissions", "topic-permissions", "vhost-limits"]
    before = [api.get(path) for path in paths]

    cluster.kill()
    for node in cluster.start():
        assert [Api(node).get(path) for path in paths] == before
        assert not may_connect(clients, node, user="guest", password="guest")
        as_user(clients, node, vhost="shop").queue_declare("yes", durable=True)


def test_guesser_locks_out_only_itself_and_no_secret_is_logged(node, clients):
    Api(node).add_user("app", tags="management")
    assert may_connect(clients, node)

    def whoami(password, source):
        return Api(node, f"app:{password}", source).call("GET", "whoami")[0]

    for source in ["127.0.0.1", "127.0.0.2"]:
        assert {whoami(f"hunch-{number}", source) for number in range(11)} == {401}
    assert whoami("secret", "127.0.0.2") == 401
    assert whoami("secret", "127.0.0.3") == 200
    assert may_connect(clients, node)

    assert "login refused" in node.log()
    assert "hunch" not in node.log() and "secret" not in node.log()
