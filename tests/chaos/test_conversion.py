"""Without a fault, clients do not notice that a policy makes their queues mirrored."""

import pytest

from chaos.checker import check
from chaos.conversion import Conversion
from chaos.history import Outcome
from chaos.processes import ProcessCluster
from chaos.workload import Workload


@pytest.mark.timeout(180)
def test_clients_under_load_see_no_error_nack_or_cancellation(fleet):
    cluster = ProcessCluster(fleet)
    workload = Workload(cluster, "steady")
    conversion = Conversion(workload, "converted")
    workload.declare(leaders=cluster.nodes)
    conversion.declare(homes=cluster.nodes)

    with workload.running(), conversion.running():
        conversion.wait_until_filled()
        conversion.order(cluster.nodes[0])
        conversion.wait_until_mirrored()
        conversion.wait_for_progress()
        conversion.drain()
        workload.finish()

    history = workload.history
    assert check(history) == []
    assert history.disconnections == history.cancellations == []
    assert set(history.outcomes.values()) == {Outcome.CONFIRMED}
