"""How the UI's files are served. These tests need no browser."""

import http.client
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "src/http/ui"
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg"}


def fetch(node, path, headers=None):
    connection = http.client.HTTPConnection(*node.http)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response, response.read()
    finally:
        connection.close()


def test_every_file_is_in_the_binary_with_its_type(node):
    files = [file for file in FOLDER.rglob("*") if file.is_file()]
    assert FOLDER / "index.html" in files

    for file in files:
        path = "/" if file.name == "index.html" else f"/ui/{file.relative_to(FOLDER)}"
        response, body = fetch(node, path)
        assert body == file.read_bytes(), path
        assert response.headers["content-type"].startswith(TYPES[file.suffix]), path


def test_unchanged_file_is_not_sent_again(node):
    first, _ = fetch(node, "/ui/main.js")
    assert first.headers["cache-control"] == "no-cache"

    again, body = fetch(node, "/ui/main.js", {"If-None-Match": first.headers["etag"]})
    assert (again.status, body) == (304, b"")
    assert fetch(node, "/ui/main.js", {"If-None-Match": '"older"'})[0].status == 200


def test_page_allows_no_inline_code_and_no_frame(node):
    policy = fetch(node, "/")[0].headers["content-security-policy"].split("; ")

    assert {"default-src 'none'", "script-src 'self'", "style-src 'self'"} <= set(policy)
    assert {"frame-ancestors 'none'", "require-trusted-types-for 'script'"} <= set(policy)


def test_unknown_file_is_not_found(node):
    assert fetch(node, "/ui/missing.js")[0].status == 404
