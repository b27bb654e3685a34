"""`warren bench --features` checks by counts that each feature acts, also at full speed."""

import json
import subprocess

import pytest

FEATURES = [
    "plain,consumer-priorities,alternate-exchange,cc,consistent-hash,transactions,direct-reply-to",
    "single-active-consumer,queue-ttl,message-ttl,mass-expiry,delivery-limit,dead-letter",
    "max-length,max-length-bytes,reject-publish",
]


def bench(fleet, node, features, *options):
    command = [fleet.binary, "bench", "--json", "--url", "amqp://{}:{}".format(*node.amqp)]
    command += ["--features", features, "--duration", "0.1", "--warm-up", "0", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)["results"]


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
@pytest.mark.parametrize("features", [*FEATURES, "priorities-10,priorities-255"])
def test_features_pass_their_checks_and_leave_no_queue(fleet, node, features, queue_type):
    status, results = bench(fleet, node, features, "--queue-type", queue_type)

    assert [result.get("error") for result in results] == [None] * len(features.split(","))
    assert status == 0
    node.wait_for_metric("warren_queues", 0)


def test_feature_that_does_not_act_gets_no_rate(fleet, node):
    status, [result] = bench(fleet, node, "topic-permissions")

    assert status == 1
    assert "did not act" in result["error"] and "messages_per_s" not in result


def test_fill_that_is_cut_short_reports_its_backlog(fleet, node):
    status, [result] = bench(fleet, node, "plain", "--backlog", "1000000", "--fill-time", "0.001")

    assert status == 0
    assert 1000 <= result["backlog"] < 1_000_000
