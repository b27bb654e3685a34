"""Each of these tests gets brokers of its own, to stop, starve or misconfigure."""

import pytest


@pytest.fixture
def node(fleet):
    return fleet.node().start()


@pytest.fixture
def cluster(fleet):
    return fleet.cluster().start()
