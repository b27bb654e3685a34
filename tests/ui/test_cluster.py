"""Nodes, and what the UI says when some of them fail."""

import pytest
from playwright.sync_api import expect

from harness.management import Api

pytestmark = pytest.mark.needs_all("chromium")


def test_node_is_drained_and_lost_nodes_are_reported(visitor, fleet):
    first, second, third = fleet.cluster().start()
    Api(first).put("queues/%2F/orders", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    Api(third).put("queues/%2F/local", {"durable": True})
    ui = visitor
    ui.log_in(first)
    expect(ui.main).to_contain_text("3 of 3 nodes up")
    expect(ui.card("Needs attention")).to_contain_text("Nothing needs attention")

    ui.go("queues", "/", "orders")
    expect(ui.row(first.name)).to_contain_text("Leader")
    ui.go("nodes")
    ui.press("Drain", ui.card(first.name))
    ui.submit("Drain")
    expect(ui.card(first.name)).to_contain_text("Drained")
    assert Api(first).get("queues/%2F/orders")["leader"] != first.name
    ui.press("Undo drain")
    ui.submit("Undo drain")
    expect(ui.card(first.name)).to_contain_text("Running")

    third.kill()
    first.wait_for_metric("warren_cluster_nodes_up", 2)
    ui.go("overview")
    expect(ui.main.get_by_role("alert")).to_contain_text(f"No answer from {third.name}")
    entries = ui.card("Needs attention").get_by_role("listitem")
    expect(entries).to_contain_text([f"{third.name}Node down", "localNode down", "Replica down"])
    ui.follow("local")
    expect(ui.figure("Ready")).to_have_text("–")
    expect(ui.row(third.name)).to_contain_text("Down")


def test_alarm_needs_attention(visitor, fleet):
    visitor.log_in(fleet.node(disk_free_min="1000000GiB").start())
    expect(visitor.card("Needs attention")).to_contain_text("Disk alarm")


def test_page_says_that_it_is_old_until_its_node_is_back(ui, node):
    ui.allow(None, 503)
    ui.go("exchanges")
    expect(ui.row("amq.topic")).to_be_visible()

    node.kill()
    expect(ui.main.get_by_role("alert")).to_contain_text("This node does not answer")
    expect(ui.row("amq.topic")).to_be_visible()
    node.start()
    expect(ui.main.get_by_role("alert")).to_have_count(0)
    expect(ui.title).to_have_text("Exchanges")
