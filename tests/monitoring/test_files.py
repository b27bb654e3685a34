"""What can be checked of dashboards/ without a cluster."""

import re
import sys

import pytest

from harness.compose import ROOT, run
from monitoring import grafana

PROMETHEUS = ROOT / "dashboards/prometheus"

needs_promtool = pytest.mark.needs_all("promtool")


def alerts():
    return set(re.findall(r"- alert: (\w+)", (PROMETHEUS / "alerts.yml").read_text()))


@needs_promtool
def test_promtool_accepts_the_configuration_and_its_rules():
    output = run("promtool", "check", "config", "--lint-fatal", PROMETHEUS / "prometheus.yml")

    assert f"SUCCESS: {len(alerts())} rules found" in output


@needs_promtool
def test_alerts_pass_their_unit_tests():
    assert "SUCCESS" in run("promtool", "test", "rules", PROMETHEUS / "alerts.test.yml")


def test_every_alert_is_tested_both_firing_and_silent():
    tests = (PROMETHEUS / "alerts.test.yml").read_text()

    assert set(re.findall(r"- alertname: (\w+)", tests)) == alerts()
    assert set(re.findall(r"alertname: (\w+),.*exp_alerts: \[\]", tests)) == alerts()


def test_docs_list_every_alert():
    assert set(re.findall(r"`(Warren\w+)`", (ROOT / "docs/dashboards.md").read_text())) == alerts()


def test_shipped_dashboards_are_what_the_generator_writes(tmp_path):
    def texts(directory):
        return {path.name: path.read_text() for path in directory.iterdir()}

    run(sys.executable, "-m", "dashboards.generator", tmp_path, cwd=ROOT)

    assert texts(tmp_path) == texts(grafana.DIRECTORY), "run `python3 -m dashboards.generator`"
