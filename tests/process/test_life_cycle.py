"""Nodes join, drain, leave and are lost, and mirrored queues follow with all their messages."""

import json
import secrets
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.amqp import numbered, publish, queue_exists
from harness.node import Cluster
from harness.operations import (
    assert_holds,
    call,
    declare,
    leader_counts,
    status,
    wait_for_leaders,
    wait_for_replicas,
    warren,
)
from harness.waiting import wait_until


def join(fleet, cluster, **settings):
    node = fleet.node(cluster_secret=cluster[0].settings["cluster_secret"], **settings)
    node.join(cluster)
    cluster.append(node.start())
    return node


def lose(cluster, *nodes):
    for node in nodes:
        node.kill()
    cluster.wait_until_settled()


@pytest.fixture
def orders(cluster, clients):
    """The bodies in a queue of this name, which the first node leads and all three hold."""
    bodies = numbered(300, size=1000)
    declare(clients, cluster[0], "orders")
    clients.fill(cluster[0].amqp, "orders", bodies)
    wait_for_replicas(cluster)
    return bodies


def test_queue_of_a_single_node_gains_replicas_as_nodes_join(fleet, clients):
    cluster = Cluster([fleet.node(cluster_secret=secrets.token_hex(32)).start()])
    bodies = numbered(3000, size=1000)
    declare(clients, cluster[0], "orders")
    clients.fill(cluster[0].amqp, "orders", bodies)

    for _ in range(2):
        join(fleet, cluster)
        wait_for_replicas(cluster)

    join(fleet, cluster)
    cluster.wait_until_settled()
    wait_for_replicas(cluster[:3])

    lose(cluster, cluster[0])
    assert_holds(clients, cluster[3], "orders", bodies)


def test_drained_node_leads_nothing_until_the_drain_is_undone(cluster, clients):
    first, second, third = cluster
    declare(clients, first, *"abcde")
    wait_for_replicas(cluster)

    assert "is drained" in warren(second, "node", "drain", first.name)
    assert first.name not in leader_counts(third)
    assert [node["name"] for node in status(third)["nodes"] if node["draining"]] == [first.name]

    declare(clients, first, "f")
    wait_for_leaders(third, {second: 3, third: 3})

    warren(third, "node", "drain", first.name, "--undo")
    wait_for_leaders(third, {first: 2, second: 2, third: 2})


def test_drain_fails_while_a_queue_has_no_other_replica(cluster, clients):
    declare(clients, cluster[0], "lonely", size=1)
    publish(clients.publisher(cluster[1].amqp), "lonely", [b"before"])

    output = warren(cluster[0], "node", "drain", cluster[0].name, succeeds=False)
    assert "still leads 1 queue" in output
    assert "no node is named" in warren(cluster[0], "node", "drain", "nobody", succeeds=False)

    publish(clients.publisher(cluster[1].amqp), "lonely", [b"after"])
    assert_holds(clients, cluster[2], "lonely", [b"before", b"after"])


def test_sigterm_of_a_leader_under_load_nacks_and_repeats_nothing(cluster, clients):
    leader, entry, other = cluster
    declare(clients, leader, "orders")
    wait_for_replicas(cluster)
    publisher, confirmed, stop = clients.publisher(entry.amqp), [], threading.Event()

    def publish_until_stopped():
        while not stop.is_set():
            body = b"%d" % len(confirmed)
            publish(publisher, "orders", [body])
            confirmed.append(body)

    def wait_for_more_confirms():
        wanted = len(confirmed) + 50
        wait_until(lambda: len(confirmed) >= wanted or publishing.done(), "confirms")

    with ThreadPoolExecutor() as pool:
        publishing = pool.submit(publish_until_stopped)
        try:
            wait_for_more_confirms()
            leader.terminate()
            wait_for_more_confirms()
        finally:
            stop.set()
        publishing.result()

    assert "handed leaderships over" in leader.log()
    assert_holds(clients, other, "orders", confirmed)


def test_leaders_spread_evenly_when_a_node_returns(cluster, clients):
    first, second, third = cluster
    declare(clients, first, *map(str, range(60)))
    wait_for_replicas(cluster)
    assert leader_counts(first) == {first.name: 60}

    lose(cluster, first)
    wait_for_leaders(second, {second: 30, third: 30})

    first.start()
    wait_for_leaders(second, {first: 20, second: 20, third: 20})


def test_balanced_locator_counts_leaders_where_they_are_now(cluster, clients):
    first, second, third = cluster
    declare(clients, first, *"abcdef")
    wait_for_replicas(cluster)
    warren(first, "node", "drain", first.name)
    warren(first, "node", "drain", first.name, "--undo")
    wait_for_leaders(first, {first: 2, second: 2, third: 2})

    declare(clients, first, *"ghijkl", locator="balanced")
    assert leader_counts(first) == {node.name: 4 for node in cluster}


def test_forgotten_node_is_replaced_and_its_local_queues_are_deleted(
    fleet, cluster, clients, orders
):
    gone, second, third = cluster
    clients.channel(gone.amqp).queue_declare("scratch", durable=True)
    fourth = join(fleet, cluster)
    forget = ("node", "forget", gone.name)
    assert "is up" in warren(second, *forget, "--yes", succeeds=False)

    lose(cluster, gone)
    assert "scratch" in warren(second, *forget, answer="no\n", succeeds=False)
    unconfirmed = {"node": gone.name, "confirm": []}
    assert call(second, "POST", "/api/cluster/forget", unconfirmed)[0] == 409
    assert len(status(second)["nodes"]) == 4

    assert "deleted 1 queue" in warren(second, *forget, answer="yes\n")
    assert not queue_exists(clients.channel(third.amqp), "scratch")
    wait_for_replicas([second, third, fourth])

    lose(cluster, second)
    assert_holds(clients, fourth, "orders", orders)
    assert "has forgotten this node" in gone.fail_to_start()


def test_forget_names_the_queues_that_it_leaves_without_a_majority(cluster, clients):
    declare(clients, cluster[0], "pair", size=2)
    declare(clients, cluster[0], "trio")
    clients.fill(cluster[0].amqp, "trio", [b"kept"])
    clients.fill(cluster[0].amqp, "pair", [b"kept"])
    lose(cluster, cluster[0])

    output = warren(cluster[1], "node", "forget", cluster[0].name, "--yes")
    assert "warren node recover" in output
    assert "pair" in output
    assert "trio" not in output

    assert "Recovered 1 queue" in warren(cluster[1], "node", "recover", "--yes")
    assert_holds(clients, cluster[2], "pair", [b"kept"])


def test_node_with_a_wiped_disk_takes_its_former_place(fleet, cluster, clients, orders):
    wiped, second, third = cluster
    clients.channel(wiped.amqp).queue_declare("scratch", durable=True)
    join(fleet, cluster)

    lose(cluster, wiped)
    shutil.rmtree(wiped.data_dir)
    wiped.start()
    wait_for_replicas([wiped, second, third])

    output = warren(second, "node", "forget", wiped.name, "--yes")
    assert "the former disk" in output
    assert "scratch" in output

    lose(cluster, second, third)
    warren(wiped, "node", "recover", "--yes")
    assert_holds(clients, wiped, "orders", orders)


def test_recovery_is_refused_while_a_majority_is_up(cluster, orders):
    lose(cluster, cluster[0])

    output = warren(cluster[1], "node", "recover", "--yes", succeeds=False)
    assert "nothing to recover" in output


def test_one_survivor_recovers_and_old_replicas_follow_it(cluster, clients, orders):
    first, second, survivor = cluster
    lose(cluster, survivor)
    clients.fill(first.amqp, "orders", [b"lost"] * 10)
    cluster.kill()

    survivor.start("--force-boot")
    output = warren(survivor, "node", "recover", succeeds=False)
    assert "Confirmed messages that had not reached the survivor" in output
    assert leader_counts(survivor) == {None: 1}

    assert "Recovered 1 queue" in warren(survivor, "node", "recover", "--yes")
    publish(clients.publisher(survivor.amqp), "orders", [b"new"])

    cluster.start()
    wait_for_replicas(cluster)
    lose(cluster, survivor)
    assert_holds(clients, second, "orders", [*orders, b"new"])


def test_node_that_waits_for_its_peers_recovers_and_forgets_them(cluster, clients, orders):
    survivor = cluster[1]
    declare(clients, cluster[0], "lonely", size=1)
    cluster.kill()
    survivor.spawn()
    survivor.wait_for(lambda: "--force-boot" in survivor.get("/health/ready")[1], "its wait")

    output = warren(survivor, "node", "recover", "--yes", succeeds=False)
    assert "Recovered 1 queue" in output
    assert "no replica is left to recover 1 queue" in output

    assert "lonely" in warren(survivor, "node", "forget", cluster[0].name, "--yes")
    warren(survivor, "node", "forget", cluster[2].name, "--yes")
    survivor.wait_until_ready()
    assert_holds(clients, survivor, "orders", orders)


def test_recovery_chooses_the_survivor_with_the_latest_log(fleet, clients):
    cluster = fleet.cluster(5).start()
    behind, ahead = cluster[3:]
    declare(clients, cluster[0], "orders", size=5)
    wait_for_replicas(cluster)

    lose(cluster, behind)
    clients.fill(cluster[0].amqp, "orders", numbered(100))
    lose(cluster, cluster[1])
    publish(clients.publisher(ahead.amqp), "orders", [b"last"])
    lose(cluster, cluster[0], cluster[2])

    behind.start("--force-boot")
    cluster.wait_until_settled()
    warren(behind, "node", "recover", "--yes")
    wait_for_replicas([behind, ahead])
    assert_holds(clients, behind, "orders", [*numbered(100), b"last"])


def test_node_that_was_frozen_finds_out_that_its_peers_have_died_meanwhile(
    cluster, clients, orders
):
    survivor, *others = cluster
    survivor.freeze()
    for node in others:
        node.wait_for_metric("warren_cluster_nodes_up", 2)
    for node in others:
        node.kill()
    survivor.thaw()

    survivor.wait_for_metric("warren_cluster_nodes_up", 1)
    warren(survivor, "node", "recover", "--yes")
    assert_holds(clients, survivor, "orders", orders)


def test_replicas_spread_across_zones(fleet, clients):
    cluster = Cluster([fleet.node(cluster_secret=secrets.token_hex(32), zone="east").start()])
    for zone in ["east", "west", "west"]:
        join(fleet, cluster, zone=zone)

    def zones():
        return {node["name"]: node["zone"] for node in status(cluster[0])["nodes"]}

    def zones_of_queues():
        zone_of = zones()
        return {
            tuple(sorted(zone_of[replica["node"]] for replica in queue["replicas"]))
            for queue in status(cluster[0])["queues"]
        }

    wait_until(lambda: all(zones().values()), "all zones")
    declare(clients, cluster[0], *"abcd", size=2)
    assert zones_of_queues() == {("east", "west")}

    cluster[0].wait_for(lambda: None not in leader_counts(cluster[0]), "leaders")
    join(fleet, cluster, zone="north")
    wait_until(lambda: all(zones().values()), "all zones")
    channel = clients.channel(cluster[0].amqp)
    for name in "abcd":
        channel.queue_delete(name)
    declare(clients, cluster[0], *"efgh")
    assert zones_of_queues() == {("east", "north", "west")}


def test_status_escapes_names_and_does_without_a_frozen_node(cluster, clients):
    first, second, frozen = cluster
    name = "né\x1b[2J\x9b"
    declare(clients, first, name)
    wait_for_replicas(cluster)
    frozen.freeze()

    output = warren(second, "status", "--json")
    assert output.isascii()
    queues = json.loads(output)["queues"]
    assert [(queue["name"], queue["leader"]) for queue in queues] == [(name, first.name)]

    second.wait_for(lambda: f"{frozen.name} (down" in warren(second, "status"), "a node down")
    assert r"né\u{1b}[2J\u{9b}" in warren(second, "status")


def test_commands_need_a_login(fleet, tmp_path):
    node = fleet.node(default_user="admin", default_password="p@ss: word").start()
    password_file = tmp_path / "password"
    password_file.write_text("p@ss: word\n")

    assert node.name in warren(node, "status", login="admin:p%40ss%3A%20word@")
    assert node.name in warren(node, "status", "--user", "admin", "--password-file", password_file)
    assert "refused the login" in warren(node, "status", succeeds=False)
    assert "hunter2" not in warren(node, "status", login="admin:hunter2@", succeeds=False)

    for login in [None, "admin", "admin:wrong", "guest:guest"]:
        assert call(node, "GET", "/api/cluster", login=login)[0] == 401
        for action in ["drain", "forget", "recover"]:
            request = {"node": node.name}
            code, body = call(node, "POST", f"/api/cluster/{action}", request, login=login)
            assert (code, body["error"]) == (401, "not_authorized")


def test_request_that_a_web_page_could_send_changes_nothing(node):
    path, request = "/api/cluster/drain", {"node": node.name}

    for content_type in ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data"]:
        assert call(node, "POST", path, request, content_type)[0] == 415
    assert call(node, "GET", path)[0] == 405
    assert call(node, "POST", path, {"nod": node.name})[0] == 400
    assert call(node, "GET", "/api/nothing")[0] == 404
    assert not status(node)["nodes"][0]["draining"]


def test_command_fails_when_its_node_is_down(node):
    node.terminate()

    assert "cannot connect" in warren(node, "status", succeeds=False)
