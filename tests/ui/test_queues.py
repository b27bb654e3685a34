"""Finding a queue, seeing what is wrong with it, and acting on it."""

import re

import pika
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.needs_all("chromium")


def test_stuck_queue_is_found_explained_and_fixed(ui, node, api, clients):
    api.put("queues/%2F/orders", {"durable": True})
    clients.fill(node.amqp, "orders", [b"order"] * 5)
    stuck = clients.channel(node.amqp, client_properties={"connection_name": "billing-7"})
    stuck.basic_qos(prefetch_count=2)
    stuck.basic_consume("orders", lambda *_: None)

    # The broker calls a queue stuck once a message has waited for 10 s and the rates are zero.
    attention = ui.card("Needs attention")
    expect(attention).to_contain_text("Consumers not acking", timeout=30_000)
    ui.follow("1 queue with problems")
    expect(ui.row("orders")).to_contain_text("Consumers not acking")
    ui.follow("orders")
    expect(ui.main.get_by_role("note")).to_contain_text("hold 2 messages")
    expect(ui.figure("Oldest")).to_have_text(re.compile(r"\d\ds"))
    expect(ui.card("Queued messages")).to_contain_text("Ready3Unacked2")

    ui.press("Close connection", ui.row("billing-7"))
    ui.submit("Close connection", {"Reason": "stuck ✓"})
    expect(ui.figure("Ready")).to_have_text("5")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="stuck ✓"):
        stuck.start_consuming()

    ui.go("overview")
    expect(ui.figure("Ready")).to_have_text("5")
    expect(ui.card("Queued messages").locator("path.line")).to_have_count(2)


def test_queue_is_declared_published_to_browsed_purged_and_deleted(ui, api):
    ui.go("queues")
    expect(ui.main).to_contain_text("No queues yet")
    ui.press("Declare queue")
    ui.add_pair("Argument", "x-max-length", "many")
    ui.fill({"Name": "jobs", "Type": "quorum"})
    ui.allow(400)
    ui.press("Declare", ui.dialog)
    expect(ui.dialog.get_by_role("alert")).to_contain_text("x-max-length")
    ui.submit("Declare", {"Argument value": "9"})
    expect(ui.title).to_have_text("jobs")
    assert api.get("queues/%2F/jobs")["arguments"] == {"x-max-length": 9, "x-queue-type": "quorum"}

    ui.press("Messages")
    ui.press("Publish")
    ui.add_pair("Header", "id", "9007199254740993")
    ui.fill({"Payload": "line one\nline two"})
    ui.press("Publish", ui.dialog)
    expect(ui.dialog.get_by_role("status")).to_have_text("Published and routed.")
    ui.press("Close", ui.dialog)

    ui.card("Messages").locator("summary").click()
    expect(ui.card("Messages")).to_contain_text("id: 9007199254740993")
    assert ui.main.locator("pre").text_content() == "line one\nline two"
    [message] = api.get("queues/%2F/jobs/messages")
    assert message["properties"] == {"delivery_mode": 2, "headers": {"id": 9007199254740993}}
    assert (message["state"], message["redelivered"]) == ("ready", False)

    # The focus starts on Cancel.
    ui.press("Purge")
    ui.page.keyboard.press("Enter")
    expect(ui.dialog).to_have_count(0)
    assert len(api.get("queues/%2F/jobs/messages")) == 1
    ui.press("Purge")
    ui.submit("Purge queue")
    expect(ui.card("Messages")).to_contain_text("No messages")

    ui.remove_subject("Delete", "Delete queue")
    expect(ui.main).to_contain_text("No queues yet")
    assert api.get("queues") == []


def test_messages_are_browsed_by_page_and_traced(ui, node, api, clients):
    api.put("queues/%2F/jobs", {"durable": True})
    clients.fill(node.amqp, "jobs", [b"job %d" % number for number in range(20)] + [b"\xff\x00"])
    ui.go("queues", "/", "jobs", tab="messages")
    expect(ui.main.locator("summary")).to_have_count(20)
    ui.press("Next")
    ui.main.locator("summary", has_text="binary").click()
    expect(ui.main.locator("pre")).to_have_text("/wA=")

    ui.press("Trace")
    ui.press("Start trace")
    expect(ui.card("Trace")).to_contain_text("Live")
    channel = clients.channel(node.amqp)
    channel.basic_ack(channel.basic_get("jobs")[0].delivery_tag)
    events = ui.card("Trace").locator("summary")
    expect(events).to_contain_text(["acked", "delivered"])
    expect(events.last).to_contain_text("job 0")

    ui.press("Stop trace")
    expect(ui.card("Trace")).not_to_contain_text("Live")
    expect(events).to_have_count(2)


@pytest.mark.timeout(180)
def test_ten_thousand_queues_are_paged_filtered_sorted_and_drawn(ui, node, api, clients):
    names = [f"q{number:04}" for number in range(10_000)]
    binding = {"source": "amq.topic", "destination_type": "queue"}
    for start in range(0, len(names), 1000):
        part = names[start : start + 1000]
        definitions = {
            "queues": [{"name": name, "durable": False} for name in part],
            "bindings": [{**binding, "destination": name, "routing_key": name} for name in part],
        }
        assert api.call("POST", "definitions/%2F", definitions)[0] == 204
    clients.fill(node.amqp, "q7777", [b"x"])
    links = ui.rows.get_by_role("link")

    ui.go("queues")
    expect(ui.main).to_contain_text("1–50 of 10,000")
    ui.press("Next")
    expect(links).to_have_text(names[50:100])
    ui.press("Ready")
    expect(links.first).to_have_text("q7777")
    ui.page.get_by_label("Filter by name").fill("q999")
    expect(links).to_have_text(names[9990:])

    ui.allow(400)
    ui.page.get_by_label("Regex").check()
    ui.page.get_by_label("Filter by name").fill("^q(123")
    expect(ui.main).to_contain_text("not a valid regex")
    ui.page.get_by_label("Filter by name").fill("^q(123)4$")
    expect(links).to_have_text(["q1234"])
    ui.go("queues", page=999)
    expect(ui.main).to_contain_text("9,951–10,000 of 10,000")

    ui.go("topology")
    expect(ui.main).to_contain_text("Left out: 9,940 bindings")
    ui.page.get_by_label("Routing key").fill("q9876")
    expect(ui.main.get_by_role("link", name="queue q9876, on the route")).to_be_in_viewport()
    assert ui.main.locator(".vertex").count() < 100
