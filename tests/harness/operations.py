"""Runs `warren status` and `warren node`, and asks the HTTP port about mirrored queues."""

import base64
import collections
import http.client
import json
import subprocess

from harness.amqp import Inbox, bodies_of
from harness.waiting import PATIENCE_S, wait_for_value

JSON = "application/json"


def warren(node, *arguments, answer="", login="", succeeds=True):
    """Runs a command against the node's HTTP port, and returns all that it printed."""
    host, port = node.http
    command = [node.binary, *arguments, "--url", f"http://{login}{host}:{port}"]
    done = subprocess.run(command, input=answer, capture_output=True, text=True, check=False)
    assert done.returncode == (0 if succeeds else 1), done.stdout + done.stderr
    return done.stdout + done.stderr


def call(node, method, path, body=None, content_type=JSON, login="guest:guest"):
    headers = {"Content-Type": content_type}
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()

    connection = http.client.HTTPConnection(*node.http, timeout=PATIENCE_S)
    try:
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


def status(node):
    code, body = call(node, "GET", "/api/cluster")
    assert code == 200, body
    return body


def leader_counts(node):
    return dict(collections.Counter(queue["leader"] for queue in status(node)["queues"]))


def wait_for_leaders(node, counts):
    wanted = {leader.name: count for leader, count in counts.items()}
    wait_for_value(lambda: leader_counts(node), wanted, "the spread of leaders")


def wait_for_replicas(nodes):
    """Until every queue has a voter that lacks nothing on each of the nodes, and no other."""

    def replicas():
        return {
            tuple((it["node"], it["voter"], it["lag"]) for it in queue["replicas"])
            for queue in status(nodes[0])["queues"]
        }

    wanted = tuple(sorted((node.name, True, 0) for node in nodes))
    wait_for_value(replicas, {wanted}, "the replicas")


def declare(clients, node, *names, size=3, locator="client-local"):
    channel = clients.channel(node.amqp)
    arguments = {
        "x-queue-type": "quorum",
        "x-quorum-initial-group-size": size,
        "x-queue-leader-locator": locator,
    }
    for name in names:
        channel.queue_declare(name, durable=True, arguments=arguments)


def assert_holds(clients, node, queue, bodies):
    inbox = Inbox(clients.channel(node.amqp), queue)
    assert bodies_of(inbox.take_exactly(len(bodies))) == bodies
    inbox.channel.close()
