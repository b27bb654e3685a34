"""Builds Warren with one bug planted at a time, and fails unless the chaos checker catches each."""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from chaos.command import process_cluster
from chaos.faults import KILLS
from chaos.rounds import run_round

ROOT = Path(__file__).parents[2]
SOURCES = ["Cargo.toml", "Cargo.lock", "src", "cluster", "tests/rust"]


@dataclass
class Bug:
    name: str
    path: str
    right: str
    wrong: str

    def plant(self, source):
        assert source.count(self.right) == 1, f"{self.path} has changed; plant {self.name!r} anew"
        return source.replace(self.right, self.wrong)


BUGS = [
    Bug(
        "confirm before majority",
        "src/queue/server/intake.rs",
        "let is_mirrored = log.is_mirrored();",
        """let is_mirrored = log.is_mirrored();
        let end = publish.first + publish.count();
        self.send(publish.channel, crate::queue::News::Stored(end));""",
    ),
    Bug(
        "a dropped message",
        "src/queue/server/mod.rs",
        "self.redeem_claim(&enqueue);",
        """self.redeem_claim(&enqueue);
        let hundredth = self.profile.settings.priorities.lane(0).start() + 100;
        if enqueue.arrival.positions.iter().any(|run| run.contains(&hundredth)) {
            self.dispatcher.ready.take(hundredth..hundredth + 1, drop);
            self.remove(log, [hundredth..hundredth + 1].into());
        }""",
    ),
]


def build(bug, directory):
    """Works on a copy of the source, and apart from the real build."""
    for name in SOURCES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, directory / name)
    (directory / bug.path).write_text(bug.plant((ROOT / bug.path).read_text()))

    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "planted"
    command = ["cargo", "build", "--locked", "--bin", "warren", "--target-dir", target]
    subprocess.run(command, cwd=directory, check=True)
    return target / "debug/warren"


def is_caught(bug):
    with tempfile.TemporaryDirectory(prefix="warren-planted-") as name:
        binary = build(bug, Path(name))
        with process_cluster(binary, Path(name)) as cluster:
            _, violations = run_round(cluster, "planted", KILLS, seed=0)

    losses = [violation for violation in violations if violation.kind == "lost"]
    print(f"{bug.name}: {f'caught: {losses[0]}' if losses else 'NOT CAUGHT'}", flush=True)
    return bool(losses)


if __name__ == "__main__":
    sys.exit(0 if all([is_caught(bug) for bug in BUGS]) else 1)
