"""Definitions are imported whole or not at all, by the API and at boot."""

import copy
import json

import pytest

from harness.amqp import is_routed
from harness.management import Api

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


def in_shop(**fields):
    return {"vhost": "shop", **fields}


def binding(source, queue):
    ends = {"source": source, "destination": queue, "destination_type": "queue"}
    return in_shop(**ends, routing_key="order.#", arguments={})


# In the shape that RabbitMQ 3 writes: tags as one string, and the type beside the arguments.
FILE = {
    "rabbit_version": "3.8.9",
    "bindings": [binding("events", "orders")],
    "users": [{"name": "app", "password": "secret", "tags": "management,policymaker"}],
    "vhosts": [{"name": "shop", "limits": []}],
    "permissions": [in_shop(user="app", **EVERYTHING)],
    "parameters": [in_shop(component="vhost-limits", name="limits", value={"max-queues": 0})],
    "global_parameters": [{"name": "cluster_name", "value": "née"}],
    "policies": [in_shop(name="short", pattern="", definition={"max-length": 5})],
    "queues": [in_shop(name="orders", durable=True, type="quorum", arguments=[])],
    "exchanges": [in_shop(name="events", type="topic", durable=True)],
}
TEXT = json.dumps(FILE, indent=2, ensure_ascii=False)


def extended(**sections):
    file = copy.deepcopy(FILE)
    for name, entries in sections.items():
        file.setdefault(name, []).extend(entries)
    return file


def assert_is_imported(node, clients):
    channel = clients.channel(node.amqp, user="app", password="secret", virtual_host="shop")
    channel.confirm_delivery()
    assert is_routed(channel, "events", "order.new")

    queue = Api(node).get("queues/shop/orders")
    assert (queue["type"], queue["policy"]) == ("quorum", "short")
    assert Api(node).get("cluster-name") == {"name": "née"}
    assert Api(node).get("vhost-limits/shop")[0]["value"] == {"max-queues": 0}


def test_import_is_repeatable_and_its_export_imports_elsewhere(cluster, fleet, clients):
    for node in cluster[:2]:
        assert Api(node).call("POST", "definitions", FILE) == (204, None)
    assert_is_imported(cluster[2], clients)

    exported, other = Api(cluster[2]).get("definitions"), fleet.node().start()
    assert Api(other).call("POST", "definitions", exported) == (204, None)
    assert Api(other).get("definitions") == exported

    Api(other).put("vhosts/copy")
    assert Api(other).call("POST", "definitions/copy", Api(other).get("definitions/shop"))[0] == 204
    assert [it["source"] for it in Api(other).get("queues/copy/orders/bindings")] == ["", "events"]


def test_file_as_editors_and_forms_send_it(node, clients):
    api, saved = Api(node), ("\ufeff" + TEXT.replace("\n", "\r\n")).encode()
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="d.json"\r\n\r\n'
    form = head + saved + b"\r\n--b--\r\n"

    for encoding in ["utf-16", "cp1252"]:
        refusal = api.call("POST", "definitions", TEXT.encode(encoding))[1]
        assert refusal["reason"] == "not_json: the text is not UTF-8"
    assert api.call("POST", "definitions?dry_run=true", saved)[0] == 204
    assert len(api.get("vhosts")) == 1

    assert (
        api.call("POST", "definitions", form, content_type="multipart/form-data; boundary=b")[0]
        == 204
    )
    assert_is_imported(node, clients)


def test_bad_file_is_refused_whole_and_names_its_entry(node):
    api = Api(node)
    before = api.get("definitions")

    for sections, start, cause in [
        (
            {"queues": [in_shop(name="b", arguments={"x-expires": 0})]},
            'queues[1] "b" in "shop"',
            "x-expires",
        ),
        ({"queues": [in_shop(name="b", type="quorum")]}, "queues[1]", "non-durable"),
        ({"queues": [{"name": "b"}]}, 'queues[1] "b"', "no vhost"),
        ({"queues": [7]}, "queues[1]", "object"),
        ({"bindings": [binding("none", "orders")]}, "bindings[1]", 'no exchange "none"'),
        ({"exchanges": [{"name": "x", "vhost": "none"}]}, "exchanges[1]", 'no vhost "none"'),
        ({"permissions": [in_shop(user="none", **EVERYTHING)]}, "permissions[1]", "no user"),
        ({"users": [{"name": "u", "password_hash": "!"}]}, 'users[1] "u"', "not_base64"),
        ({"policies": [in_shop(name="p", pattern="(", definition={})]}, "policies[1]", "pattern"),
    ]:
        status, refusal = api.call("POST", "definitions", extended(**sections))
        assert status == 400 and refusal["reason"].startswith(start), refusal
        assert cause in refusal["reason"]

    assert api.call("POST", "definitions", {"name": "another file"})[0] == 400
    assert api.get("definitions") == before


def test_all_that_is_left_out_is_reported(node, clients):
    api = Api(node)
    api.put("queues/%2F/old", {"durable": True})
    file = extended(
        queues=[in_shop(name="log", durable=True, type="stream"), {"name": "old", "vhost": "/"}],
        exchanges=[in_shop(name="later", type="x-unheard-of")],
        bindings=[binding("later", "orders")],
        parameters=[in_shop(component="shovel", name="s", value={})],
        policies=[
            in_shop(name="f", pattern="^f", definition={"federation-upstream": "a", "expires": 9})
        ],
        novelties=[],
    )

    foreseen = api.post("definitions?dry_run=true", file)
    status, report = api.call("POST", "definitions", file)
    assert report == foreseen
    assert (status, report["failed"]) == (200, [])
    assert sorted(it["entry"].split()[0] for it in report["skipped"]) == [
        '"novelties"',
        *["bindings[1]", "exchanges[1]", "parameters[1]", "policies[1]", "queues[1]", "queues[2]"],
    ]
    assert api.get("policies/shop/f")["definition"] == {"expires": 9}
    assert_is_imported(node, clients)


def test_policy_with_no_supported_key_still_keeps_a_lesser_one_off(node):
    federated = in_shop(name="f", pattern="^o", priority=9, definition={"federation-upstream": "a"})
    Api(node).post("definitions", extended(policies=[federated]))

    assert Api(node).get("queues/shop/orders")["policy"] == "f"


def test_export_by_rabbitmqctl_has_pairs_and_bindings_of_exclusive_queues(node):
    vhost = {"name": "limited", "limits": [["max-queues", 7]]}
    file = extended(vhosts=[vhost], bindings=[binding("events", "exclusive")])

    (skipped,) = Api(node).post("definitions", file)["skipped"]
    assert skipped["entry"].startswith("bindings[1]")
    assert Api(node).get("vhost-limits/limited")[0]["value"] == {"max-queues": 7}


def test_limit_on_queues_refuses_the_whole_file_unless_that_raises_it(node):
    api, file = Api(node), {"queues": [{"name": name, "vhost": "/"} for name in "abc"]}
    api.put("vhost-limits/%2F/max-queues", {"value": 2})

    assert "max-queues" in api.call("POST", "definitions", file)[1]["reason"]
    assert api.get("queues") == []

    file["vhosts"] = [{"name": "/", "limits": {"max-queues": 3}}]
    assert api.call("POST", "definitions", file) == (204, None)
    assert len(api.get("queues")) == 3


def test_every_node_imports_at_boot_before_it_takes_clients(fleet, clients, tmp_path):
    (tmp_path / "d.json").write_text(TEXT, encoding="utf-8")
    cluster = fleet.cluster(definitions_file=tmp_path / "d.json").start()

    assert_is_imported(cluster[1], clients)
    assert len(Api(cluster[0]).get("queues")) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "line 1"), (json.dumps(extended(bindings=[binding("none", "orders")])), "bindings[1]")],
    ids=["syntax", "reference"],
)
def test_bad_file_stops_the_boot(fleet, tmp_path, text, cause):
    (tmp_path / "d.json").write_text(text)
    log = fleet.node(definitions_file=tmp_path / "d.json").fail_to_start()

    assert "definitions_file" in log and cause in log
