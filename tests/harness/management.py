"""Calls RabbitMQ's management API on a node."""

import base64
import http.client
import json
from urllib.parse import quote

from harness.waiting import PATIENCE_S


class Api:
    def __init__(self, node, login="guest:guest", source=None):
        self._node = node
        self._login = login
        self._source = source and (source, 0)

    def call(self, method, path, body=None, **headers):
        """Returns the status and the parsed body. Bytes are sent as they are."""
        status, _, text = self.send(method, f"/api/{path}", body, **headers)
        return status, json.loads(text or "null")

    def send(self, method, path, body=None, **extra):
        """Returns the status, headers and text. `x_reason="a"` sends `x-reason: a`."""
        headers = {"content-type": "application/json"}
        if self._login:
            headers["authorization"] = "Basic " + base64.b64encode(self._login.encode()).decode()
        headers |= {name.replace("_", "-"): value for name, value in extra.items()}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body)

        connection = http.client.HTTPConnection(
            *self._node.http, timeout=PATIENCE_S, source_address=self._source
        )
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()
        finally:
            connection.close()

    def get(self, path):
        return self._expect([200], "GET", path)

    def put(self, path, body=None):
        self._expect([201, 204], "PUT", path, body)

    def post(self, path, body):
        return self._expect([200, 201, 204], "POST", path, body)

    def delete(self, path):
        self._expect([204], "DELETE", path)

    def add_user(self, name, tags="", vhost="/", **patterns):
        """Its password is `secret`."""
        self.put(f"users/{segment(name)}", {"password": "secret", "tags": tags})
        if vhost:
            self.permit(name, vhost, **patterns)

    def permit(self, user, vhost="/", configure=".*", write=".*", read=".*"):
        patterns = {"configure": configure, "write": write, "read": read}
        self.put(f"permissions/{segment(vhost)}/{segment(user)}", patterns)

    def set_policy(self, name, pattern, definition, kind="policies", apply_to="all", priority=0):
        fields = {"pattern": pattern, "apply-to": apply_to, "priority": priority}
        self.put(f"{kind}/%2F/{name}", {**fields, "definition": definition})

    def publish(self, routing_key, payload, exchange="amq.default", **properties):
        """Returns whether it had a route."""
        message = {"routing_key": routing_key, "properties": properties, "payload": payload}
        path = f"exchanges/%2F/{exchange}/publish"
        return self.post(path, {**message, "payload_encoding": "string"})["routed"]

    def _expect(self, statuses, *request):
        status, body = self.call(*request)
        assert status in statuses, (status, body)
        return body


def segment(name):
    return quote(name, safe="")
