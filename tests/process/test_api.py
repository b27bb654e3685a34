"""The management API's answers, which are RabbitMQ's."""

from harness.management import Api

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}
POLICY = {"pattern": "^a", "definition": {"expires": 1}}
NOT_FOUND = (404, {"error": "Object Not Found", "reason": "Not Found"})


def bad(reason):
    return 400, {"error": "bad_request", "reason": reason}


def invalid(reason):
    return bad(f"Validation failed\n\n{reason}\n")


def test_entries_are_created_replaced_read_and_deleted(node):
    api, topic = Api(node), {"exchange": "x", "write": "^{username}", "read": ""}
    api.put("vhosts/a%2Fb")
    api.add_user("app", vhost=None)
    pair = {"vhost": "a/b", "user": "app"}
    policy = {"vhost": "a/b", "name": "p", "apply-to": "all", "priority": 0, **POLICY}

    for path, body, expected in [
        ("permissions/a%2Fb/app", EVERYTHING, {**pair, **EVERYTHING}),
        ("topic-permissions/a%2Fb/app", topic, [{**pair, **topic}]),
        ("policies/a%2Fb/p", POLICY, policy),
        ("operator-policies/a%2Fb/p", POLICY, policy),
    ]:
        assert [api.call("PUT", path, body)[0] for _ in range(2)] == [201, 204]
        assert api.get(path) == expected
        api.delete(path)
        assert api.call("GET", path) == api.call("DELETE", path) == NOT_FOUND

    for path, body in [("users/new", {"password": "p", "tags": ""}), ("vhosts/new", None)]:
        assert [api.call("PUT", path, body)[0] for _ in range(2)] == [201, 204]
        assert api.get(path)["name"] == "new"
        api.delete(path)
        assert api.call("GET", path) == api.call("DELETE", path) == NOT_FOUND


def test_lists_show_what_was_set(node):
    api = Api(node)
    api.put("vhosts/shop", {"description": "Sales", "tags": "a, b", "default_queue_type": "quorum"})
    api.add_user("app", vhost=None)
    api.put("vhost-limits/shop/max-queues", {"value": -1})

    metadata = {"description": "Sales", "tags": ["a", "b"], "default_queue_type": "quorum"}
    assert [vhost["name"] for vhost in api.get("vhosts/")] == ["/", "shop"]
    assert api.get("vhosts/shop")["metadata"] == metadata
    assert api.get("vhosts/shop/permissions") == [{"vhost": "shop", "user": "guest", **EVERYTHING}]
    assert api.get("vhost-limits") == [{"vhost": "shop", "value": {"max-queues": -1}}]
    assert api.get("whoami")["tags"] == ["administrator"]

    assert [user["name"] for user in api.get("users/without-permissions")] == ["app"]
    assert api.call("POST", "users/bulk-delete", {"users": ["app", "none"]}) == (204, None)
    assert [user["name"] for user in api.get("users")] == ["guest"]


def test_bad_requests_are_refused_and_change_nothing(node):
    api = Api(node)

    def defining(**keys):
        return {**POLICY, "definition": {k.replace("_", "-"): v for k, v in keys.items()}}

    for path, body, expected in [
        ("users/app", b"{", bad("not_json: EOF while parsing an object at line 1 column 1")),
        ("users/app", b"[]", bad("not_json: an object is needed")),
        ("users/app", "{}".encode("utf-16"), bad("not_json: the text is not UTF-8")),
        (
            "users/app",
            b"[" * 10_000,
            bad("not_json: recursion limit exceeded at line 1 column 128"),
        ),
        ("users/app", {"password": "p"}, bad("tags_not_present")),
        ("users/app", {"password_hash": "!!", "tags": ""}, bad(["not_base64", "!!"])),
        ("users/app", {"password": 1, "tags": ""}, bad("password must be a string")),
        ("vhosts/" + "v" * 256, None, bad("a name must have 1 to 255 bytes")),
        ("permissions/none/guest", EVERYTHING, bad("vhost_or_user_not_found")),
        ("permissions/%2F/guest", {"read": "", "write": ""}, bad("[{key_missing,configure}]")),
        ("policies/none/p", POLICY, (404, {"error": "not_found", "reason": "vhost_not_found"})),
        ("policies/%2F/p", defining(), invalid("no policy provided")),
        ("policies/%2F/p", defining(expires=0), invalid("0 is not a valid queue expiry")),
        (
            "policies/%2F/p",
            defining(message_ttl="1"),
            invalid('<<"1">> is not a valid message TTL'),
        ),
        (
            "policies/%2F/p",
            defining(ha_mode="exactly"),
            invalid('ha-mode "exactly" needs a positive integer in ha-params'),
        ),
        (
            "operator-policies/%2F/p",
            defining(dead_letter_exchange="x"),
            invalid('[{<<"dead-letter-exchange">>,<<"x">>}] are not recognised policy settings'),
        ),
        (
            "vhost-limits/%2F/max-fun",
            {"value": 1},
            invalid('Unrecognised terms [{<<"max-fun">>,1}] in limits'),
        ),
    ]:
        assert api.call("PUT", path, body) == expected

    assert api.call("PUT", "permissions/%2F/guest", {**EVERYTHING, "read": "("})[0] == 400
    assert api.call("PUT", "policies/%2F/p", {**POLICY, "pattern": "("})[0] == 400
    assert api.get("permissions") == [{"vhost": "/", "user": "guest", **EVERYTHING}]
    assert api.get("policies") == api.get("operator-policies") == api.get("vhost-limits") == []


def test_tags_decide_what_a_user_may_ask(node):
    Api(node).put("vhosts/shop")
    tags = ["other", "management", "policymaker", "monitoring", "administrator"]
    for tag in tags:
        Api(node).add_user(tag, tags=tag, vhost="shop")
    administrator = tags[-1:]

    for request, allowed in [
        (("GET", "whoami"), tags[1:]),
        (("GET", "policies/shop"), tags[1:]),
        (("GET", "policies/%2F"), administrator),
        (("PUT", "policies/shop/p", POLICY), ["policymaker", "administrator"]),
        (("PUT", "policies/%2F/p", POLICY), administrator),
        (("PUT", "operator-policies/shop/p", POLICY), administrator),
        (("PUT", "vhost-limits/shop/max-queues", {"value": 1}), administrator),
        (("GET", "user-limits/guest"), ["monitoring", "administrator"]),
        (("GET", "users"), administrator),
        (("PUT", "users/new", {"tags": ""}), administrator),
        (("PUT", "permissions/%2F/other", EVERYTHING), administrator),
        (("PUT", "vhosts/shop"), administrator),
        (("GET", "cluster"), ["monitoring", "administrator"]),
        (("POST", "cluster/drain", {"node": node.name, "undo": True}), administrator),
        (("POST", "cluster/forget", {"node": "none"}), administrator),
        (("POST", "cluster/recover", {}), administrator),
    ]:
        let_in = [tag for tag in tags if Api(node, f"{tag}:secret").call(*request)[0] != 401]
        assert let_in == allowed, request

    for tag, names in [("management", ["shop"]), ("monitoring", ["/", "shop"])]:
        api = Api(node, f"{tag}:secret")
        assert [vhost["name"] for vhost in api.get("vhosts")] == names
        assert [policy["vhost"] for policy in api.get("policies")] == names
