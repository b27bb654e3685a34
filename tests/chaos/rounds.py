"""A round: new queues under load, some faults one after another, then the checker."""

import random
import time

from chaos.checker import check
from chaos.connection import Refused
from chaos.faults import Stage
from chaos.workload import Workload

BRIEF_DURATIONS_S = (0.2, 0.5, 1.0)


def report(line):
    """Stamps the line as the nodes stamp theirs, in UTC."""
    now = time.time()
    print(
        f"{time.strftime('%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03} {line}", flush=True
    )


def run_round(cluster, name, faults, seed, durations_s=BRIEF_DURATIONS_S):
    """Returns the history, and the violations in it."""
    workload = Workload(cluster, name)
    history = workload.history
    stage = Stage(cluster, workload, random.Random(seed), durations_s, report)
    workload.declare(leaders=cluster.nodes)
    workload.add_churn(seed)

    with workload.running():
        try:
            _wait_for_recovery(cluster, workload)
            for fault in faults:
                report(fault.__name__)
                fault(stage)
                report("  undone")
                _wait_for_recovery(cluster, workload)

            report("reading back")
            workload.finish()
            cluster.wait_until_whole()
            is_finished = True
        except (AssertionError, OSError, Refused) as error:
            history.failures.append(repr(error))
            is_finished = False

    history.failures += cluster.crashes()
    # A round that broke off has not read its queues, so it can't tell what is lost.
    violations = [each for each in check(history) if is_finished or each.kind != "lost"]
    if not violations:
        workload.delete()
    return history, violations


def _wait_for_recovery(cluster, workload):
    cluster.wait_until_ready()
    workload.wait_for_progress()
    cluster.wait_until_whole()
