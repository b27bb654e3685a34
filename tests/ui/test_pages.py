"""What holds on every page: text stays text, refreshes are gentle, and the layout adapts."""

import pika
import pytest
from playwright.sync_api import expect

from harness.management import segment

pytestmark = pytest.mark.needs_all("chromium")

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
NAME = f"a/b %2F 100%  #?&+\"' ü队🐇 {MARKUP}"


def test_hostile_names_and_payloads_stay_text(ui, node, api, clients):
    def expect_only_text(text=NAME):
        expect(ui.main).to_contain_text(text)
        expect(ui.page.locator("main img, main script, dialog img")).to_have_count(0)

    name = segment(NAME)
    api.put(f"vhosts/{name}", {"description": MARKUP, "tags": [MARKUP]})
    api.add_user(NAME, MARKUP, NAME)
    api.put(f"exchanges/{name}/{name}", {"type": "direct", "arguments": {MARKUP: MARKUP}})
    api.put(f"policies/{name}/{name}", {"pattern": "img", "definition": {"max-length": 9}})

    ui.go("queues")
    ui.press("Declare queue")
    ui.submit("Declare", {"Name": NAME, "Vhost": NAME})
    expect(ui.title).to_have_text(NAME)
    ui.press("Bindings")
    ui.press("Add binding")
    ui.submit("Bind", {"From exchange": NAME, "Routing key": NAME})

    client = {"connection_name": NAME, "capabilities": {MARKUP: MARKUP}}
    channel = clients.channel(
        node.amqp, user=NAME, password="secret", virtual_host=NAME, client_properties=client
    )
    channel.confirm_delivery()
    channel.basic_consume(NAME, print, consumer_tag=MARKUP)
    ui.press("Trace")
    ui.press("Start trace")
    expect(ui.card("Trace")).to_contain_text("Live")
    channel.basic_publish(NAME, NAME, MARKUP * 2, pika.BasicProperties(headers={MARKUP: [MARKUP]}))
    expect_only_text(MARKUP * 2)
    ui.press("Messages")
    expect(ui.card("Messages")).to_contain_text(f'{MARKUP}: ["{MARKUP}"]')
    expect_only_text(MARKUP * 2)

    for section in ["queues", "exchanges", "connections", "users"]:
        ui.go(section)
        ui.follow(NAME)
        expect(ui.title).to_have_text(NAME)
        expect_only_text()
    for section in ["vhosts", "policies", "definitions"]:
        ui.go(section)
        expect_only_text()
    ui.go("topology", vhost=NAME, exchange=NAME, key=NAME)
    expect_only_text(f"Reaches 1 queue{NAME}")

    ui.go("bindings", vhost=NAME, name=NAME)
    ui.press("Unbind")
    ui.submit("Unbind")
    assert api.get(f"exchanges/{name}/{name}/bindings/source") == []


def test_address_that_names_nothing_says_so(ui, node):
    ui.allow(404)
    ui.go("queues", "/", "gone")
    expect(ui.main).to_contain_text("gone does not exist")
    ui.go("queues", "/", "..")
    expect(ui.main).to_contain_text("can't address the name")
    ui.open(node, "#/queues/%zz/%")
    expect(ui.main).to_contain_text("No such page")


def test_refresh_keeps_focus_selection_and_typed_text(ui, node, api, clients):
    for queue in ["job-a", "job-b"]:
        api.put(f"queues/%2F/{queue}", {"durable": True})
    links = ui.rows.get_by_role("link")
    ui.go("queues", sort="messages_ready", reverse="true")
    expect(links).to_have_text(["job-a", "job-b"])

    links.last.focus()
    links.last.select_text()
    clients.fill(node.amqp, "job-b", [b"x"])
    expect(links).to_have_text(["job-b", "job-a"])
    expect(links.first).to_be_focused()
    assert ui.page.evaluate("getSelection().toString()") == "job-b"

    search = ui.page.get_by_label("Filter by name")
    search.press_sequentially("jb")
    search.press("ArrowLeft")
    expect(ui.main).to_contain_text("Nothing matches")
    ui.page.keyboard.type("o")
    expect(links).to_have_count(2)
    expect(search).to_have_value("job")


def test_hidden_tab_asks_for_nothing_until_it_is_shown(visitor, node, api):
    def set_hidden(is_hidden):
        script = """value => {
            Object.defineProperty(document, "hidden", {value, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }"""
        page.evaluate(script, is_hidden)

    page = visitor.page
    page.clock.install()
    visitor.log_in(node)
    set_hidden(True)
    visitor.go("queues")
    expect(visitor.main).to_contain_text("No queues yet")

    page.evaluate("""() => {
        const original = fetch;
        window.fetchCount = 0;
        window.fetch = (...given) => (fetchCount++, original(...given));
    }""")
    page.clock.run_for(60_000)
    assert page.evaluate("fetchCount") == 0

    api.put("queues/%2F/new", {"durable": True})
    set_hidden(False)
    expect(visitor.row("new")).to_be_visible()


def test_theme_follows_the_system_until_one_is_chosen(ui):
    body, light, dark = ui.page.locator("body"), "rgb(247, 247, 245)", "rgb(17, 20, 22)"
    expect(body).to_have_css("background-color", light)
    ui.page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)

    ui.press("Use the light theme", ui.page)
    ui.page.reload()
    expect(body).to_have_css("background-color", light)


def test_no_page_is_wider_than_a_phone(ui, api):
    api.put(f"queues/%2F/{'long' * 50}", {"durable": True})
    ui.page.set_viewport_size({"width": 375, "height": 700})
    sections = ui.page.get_by_role("navigation").get_by_role("link").all_inner_texts()

    for parts in [["queues", "/", "long" * 50], *([section.lower()] for section in sections)]:
        ui.go(*parts)
        expect(ui.title).to_be_visible()
        assert ui.page.evaluate("document.documentElement.scrollWidth") <= 375, parts
