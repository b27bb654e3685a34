"""A browser on a node of its own. Any console error, CSP violation or prompt fails the test."""

import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.management import Api, segment
from harness.waiting import PATIENCE_S

# Chromium logs each refused request as an error, also one that the page deals with.
FAILED_REQUEST = re.compile(r"Failed to load resource: (?:.* status of (\d+)|net::)")

# Chromium drops the connections that it is opening when any interface of the machine changes.
NETWORK_CHANGED = "net::ERR_NETWORK_CHANGED"


class Ui:
    def __init__(self, page):
        self.page = page
        self.dialog = page.get_by_role("dialog")
        self.main = page.get_by_role("main")
        self._origin = None
        self._errors: list[str] = []
        self._allowed = set()

        page.on("console", self._note)
        page.on("pageerror", lambda error: self._errors.append(str(error)))
        page.on("dialog", lambda prompt: self._errors.append(f"prompt: {prompt.message}"))

    def _note(self, message):
        if message.type == "error":
            self._errors.append(message.text)

    def allow(self, *statuses):
        """Lets requests fail with these statuses. `None` stands for no answer."""
        self._allowed |= {status and str(status) for status in statuses}

    def faults(self):
        def is_allowed(error):
            failure = FAILED_REQUEST.match(error)
            return failure and (failure[1] in self._allowed or NETWORK_CHANGED in error)

        return [error for error in self._errors if not is_allowed(error)]

    def open(self, node, fragment=""):
        self._origin = "http://{}:{}/".format(*node.http)
        known = len(self._errors)
        self.page.goto(self._origin + fragment)

        if any(NETWORK_CHANGED in error for error in self._errors[known:]):
            self.page.reload()

    def submit_login(self, user="guest", password="guest"):
        self.page.get_by_label("User name").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")

    def log_in(self, node, *credentials):
        self.open(node)
        self.submit_login(*credentials)
        expect(self.title).to_have_text("Overview")

    def go(self, *parts, **query):
        """Returns once the page that was shown is gone."""
        old = self.main.element_handle()
        self.page.goto(f"{self._origin}#/{'/'.join(map(segment, parts))}?{urlencode(query)}")
        old.wait_for_element_state("hidden")

    def press(self, name, within=None):
        (within or self.main).get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.main.get_by_role("link", name=name, exact=True).first.click()

    def fill(self, fields):
        """Fills in the open form, by its labels."""
        for label, value in fields.items():
            control = self.dialog.get_by_label(label, exact=True).last
            if control.evaluate("it => it.localName") == "select":
                control.select_option(value)
            else:
                control.fill(value)

    def add_pair(self, noun, name, value):
        self.press(f"Add {noun.lower()}", self.dialog)
        self.fill({f"{noun} name": name, f"{noun} value": value})

    def submit(self, action, fields=None):
        """Requires the open form to be accepted."""
        self.fill(fields or {})
        self.press(action, self.dialog)
        expect(self.dialog).to_have_count(0)

    def remove_subject(self, button, action):
        """Removes what the page is about. A refresh may find it gone before the page is left."""
        self.allow(404)
        self.press(button)
        self.submit(action)

    @property
    def title(self):
        return self.page.get_by_role("heading", level=1)

    @property
    def rows(self):
        return self.main.locator("tbody tr")

    def row(self, text):
        return self.rows.filter(has_text=text)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def figure(self, label):
        return self.main.get_by_role("group", name=label, exact=True).locator("strong")


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium")
    assert path, "chromium is missing; tests/peers/system-packages installs it"

    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visitor(browser, fleet):
    """Has opened no page yet. It needs `fleet` so as to close before the nodes do."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        ui = Ui(context.new_page())
        yield ui
    assert ui.faults() == []


@pytest.fixture
def node(fleet):
    return fleet.node().start()


@pytest.fixture
def api(node):
    return Api(node)


@pytest.fixture
def ui(visitor, node):
    """Logged in as an administrator."""
    visitor.log_in(node)
    return visitor
