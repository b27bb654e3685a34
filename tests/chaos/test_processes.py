"""Three processes on loopback keep every promise through faults."""

import pytest

from chaos.faults import DISK_FAULTS, KILLS, PAUSES
from chaos.processes import ProcessCluster


@pytest.mark.timeout(300)
@pytest.mark.parametrize("faults", [KILLS, PAUSES, DISK_FAULTS], ids=["kills", "pauses", "disks"])
def test_cluster_keeps_its_promises_and_recovers_unaided(fleet, survive, faults):
    survive(ProcessCluster(fleet), faults)
