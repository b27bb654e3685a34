"""The suites: which of their tests run, and how their results are read."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

TEST_TIMEOUT_S = 150


@dataclasses.dataclass
class Suite:
    name: str
    tests: str
    left_out: tuple = ()
    # They pass only on a broker that answers more slowly. docs/clients.md has the cause.
    racing: tuple = ()
    # Our files, by the path in the source package that each takes.
    replaced: dict = dataclasses.field(default_factory=dict)

    def unpack(self, downloads, directory, certificates):
        (archive,) = downloads.glob(f"{self.name.replace('-', '_')}-*.tar.gz")
        directory.mkdir()
        command = ["tar", "-xf", archive, "--strip-components=1", "--no-same-owner"]
        subprocess.run(command, cwd=directory, check=True)
        shutil.copytree(certificates, directory / "t/certs")
        for theirs, ours in self.replaced.items():
            shutil.copy(Path(__file__).with_name(ours), directory / theirs)

    def run(self, directory, report):
        """Writes a JUnit report, and pytest's output beside it."""
        command = [sys.executable, "-m", "pytest", self.tests, f"--junit-xml={report}"]
        command += [f"--timeout={TEST_TIMEOUT_S}", "--tb=short", "--verbose"]
        command += [f"--deselect={test}" for test in self.left_out]
        variables = {"PATH": os.environ["PATH"], "RABBITMQ_HOST": "127.0.0.1"}

        report.unlink(missing_ok=True)
        with report.with_suffix(".log").open("w") as log:
            done = subprocess.run(command, cwd=directory, env=variables, stdout=log, stderr=log)
        # 1 means that tests failed. Anything higher means that not all of them ran.
        if done.returncode not in (0, 1):
            report.unlink(missing_ok=True)
            sys.exit(f"pytest exited with {done.returncode}; see {log.name}")


def read_report(report):
    """Whether each test passed. One that fails in its teardown may be listed twice."""
    passed = {}
    for case in ElementTree.parse(report).iter("testcase"):
        test = f"{case.get('classname')}::{case.get('name')}"
        is_clean = all(child.tag not in ("failure", "error", "skipped") for child in case)
        passed[test] = passed.get(test, True) and is_clean
    return passed


SUITES = [
    Suite(
        "amqp",
        "t/integration/test_rmq.py",
        # These call a public web site, not a broker.
        left_out=(
            "t/integration/test_rmq.py::test_tls_default_certs",
            "t/integration/test_rmq.py::test_tls_no_default_certs_fails",
        ),
    ),
    Suite("kombu", "t/integration/test_py_amqp.py"),
    Suite(
        "aio-pika",
        "tests",
        # These restart a container, or run rabbitmqctl in it.
        left_out=(
            "tests/test_robust_recovery.py::test_restore_topology_and_consumers[stop_app]",
            "tests/test_robust_recovery.py::test_restore_topology_and_consumers[kill]",
            "tests/test_robust_recovery.py::test_pool_consumer_survives_broker_restart",
        ),
        racing=("tests.test_reconnect_channel_snapshot::test_create_channels_during_reconnect",),
        replaced={"tests/docker_client.py": "no_docker.py"},
    ),
]
