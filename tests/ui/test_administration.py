"""Connections, vhosts, users, policies and definitions."""

import json

import pytest
from playwright.sync_api import expect

from harness.management import Api

pytestmark = pytest.mark.needs_all("chromium")


def test_connection_shows_its_channels_and_is_closed(ui, node, clients):
    connection = clients.connect(node.amqp, client_properties={"connection_name": "checkout"})
    connection.channel().confirm_delivery()
    connection.channel().basic_qos(prefetch_count=25)

    ui.go("connections")
    ui.follow("checkout")
    expect(ui.card("Channels").locator("tbody tr")).to_contain_text(["confirms", "25"])
    ui.remove_subject("Close connection", "Close connection")
    expect(ui.main).to_contain_text("No connections")


def test_vhost_is_added_changed_and_deleted(ui, api):
    ui.go("vhosts")
    ui.press("Add vhost")
    ui.submit("Save", {"Name": "staging", "Tags": "eu, test", "Default queue type": "quorum"})
    ui.press("Edit", ui.row("staging"))
    ui.submit("Save", {"Description": "Before release"})
    assert api.get("vhosts/staging")["metadata"] == {
        "description": "Before release",
        "tags": ["eu", "test"],
        "default_queue_type": "quorum",
    }

    ui.press("Delete", ui.row("staging"))
    ui.fill({"Type its name to confirm": "stage"})
    ui.press("Delete vhost", ui.dialog)
    expect(ui.dialog.get_by_role("alert")).to_have_text("That is not its name.")
    ui.submit("Delete vhost", {"Type its name to confirm": "staging"})
    assert [vhost["name"] for vhost in api.get("vhosts")] == ["/"]


def test_user_is_added_permitted_changed_and_deleted(ui, node, api):
    ui.go("users")
    ui.press("Add user")
    ui.fill({"Name": "guest", "Password": "first"})
    ui.press("Save", ui.dialog)
    expect(ui.dialog.get_by_role("alert")).to_have_text("That name is taken.")
    ui.submit("Save", {"Name": "app"})
    expect(ui.title).to_have_text("app")

    ui.press("Set permission")
    ui.submit("Save", {"Configure": "", "Write": "^app[.]"})
    ui.press("Edit", ui.card("Permissions"))
    ui.submit("Save", {"Read": "^in$"})
    rights = {"configure": "", "write": "^app[.]", "read": "^in$"}
    assert api.get("permissions/%2F/app") == {"user": "app", "vhost": "/", **rights}
    ui.press("Set topic permission")
    ui.submit("Save", {"Exchange": "amq.topic", "Write": "^eu"})
    assert api.get("topic-permissions/%2F/app")[0]["write"] == "^eu"

    ui.press("Edit", ui.main.locator(".heading"))
    ui.dialog.get_by_label("monitoring").check()
    ui.submit("Save")
    assert Api(node, "app:first").get("whoami")["tags"] == ["monitoring"]

    for kind in ["topic permission", "permission"]:
        ui.press("Remove", ui.card(f"{kind.capitalize()}s"))
        ui.submit(f"Remove {kind}")
        expect(ui.main).to_contain_text(f"No {kind}s")
    ui.remove_subject("Delete", "Delete user")
    expect(ui.rows.get_by_role("link")).to_have_text(["guest"])


@pytest.mark.parametrize(
    ("noun", "path"), [("policy", "policies"), ("operator policy", "operator-policies")]
)
def test_policy_is_set_changed_and_deleted(ui, api, noun, path):
    api.put("queues/%2F/orders", {"durable": True})
    ui.go("policies")
    ui.press(f"Add {noun}")
    ui.add_pair("Key", "max-length", "100")
    ui.submit("Save", {"Name": "cap", "Pattern": "^ord", "Priority": "3"})

    ui.press("Edit", ui.row("cap"))
    ui.add_pair("Key", "overflow", "reject-publish")
    ui.submit("Save")
    expect(ui.row("cap")).to_contain_text("overflow: reject-publish")
    definition = api.get("queues/%2F/orders")["effective_policy_definition"]
    assert definition == {"max-length": 100, "overflow": "reject-publish"}
    assert api.get(f"{path}/%2F/cap")["priority"] == 3

    ui.press("Delete", ui.row("cap"))
    ui.submit(f"Delete {noun}")
    assert api.get(path) == []


def test_definitions_are_exported_checked_and_imported(ui, api):
    def choose(content):
        file = {"name": "definitions.json", "mimeType": "application/json", "buffer": content}
        ui.page.get_by_label("File").set_input_files(file)

    api.put("queues/%2F/orders", {"durable": True})
    ui.go("definitions")
    with ui.page.expect_download() as download:
        ui.press("Download")
    definitions = json.loads(download.value.path().read_text())
    assert definitions == api.get("definitions")
    api.delete("queues/%2F/orders")

    ui.allow(400)
    choose(b'{"queues": [')
    ui.press("Import")
    expect(ui.main).to_contain_text("line 1")

    shovel = {"component": "shovel", "vhost": "/", "name": "old-shovel", "value": {}}
    choose(json.dumps({**definitions, "parameters": [shovel]}).encode())
    ui.press("Check only")
    expect(ui.main).to_contain_text("Nothing was changed")
    assert api.get("queues") == []

    ui.press("Import")
    expect(ui.main).to_contain_text("Imported.")
    expect(ui.card("Skipped")).to_contain_text("old-shovel")
    assert [queue["name"] for queue in api.get("queues")] == ["orders"]
