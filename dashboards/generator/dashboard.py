"""A dashboard in Grafana's classic JSON model: its variables, and the layout of its panels."""

from collections.abc import Iterator
from dataclasses import dataclass

from .panels import DATA_SOURCE, Json, Panel

GRID_WIDTH = 24
SCHEMA_VERSION = 39
TAG = "warren"

# When Grafana asks for a variable's options.
ON_LOAD, ON_TIME_RANGE_CHANGE = 1, 2
ALPHABETICAL = 1


def variable(name: str, label: str, query: str, *, is_multiple: bool = True) -> Json:
    model: Json = {
        "type": "query",
        "name": name,
        "label": label,
        "datasource": DATA_SOURCE,
        "query": query,
        "refresh": ON_TIME_RANGE_CHANGE,
        "sort": ALPHABETICAL,
        "multi": is_multiple,
        "includeAll": is_multiple,
    }
    if is_multiple:
        # Otherwise "All" would spell out every name in each query.
        model |= {"allValue": ".+", "current": {"text": "All", "value": "$__all"}}
    return model


SOURCE_VARIABLE: Json = {
    "type": "datasource",
    "name": "datasource",
    "label": "Data source",
    "query": "prometheus",
    "refresh": ON_LOAD,
}
CLUSTER_VARIABLE = variable(
    "job", "Cluster", "label_values(warren_cluster_nodes, job)", is_multiple=False
)
NODE_VARIABLE = variable("node", "Node", 'label_values(up{job="$job"}, instance)')
VHOST_VARIABLE = variable(
    "vhost", "Vhost", 'label_values(warren_queue_messages_ready{job="$job"}, vhost)'
)
QUEUE_VARIABLE = variable(
    "queue",
    "Queue",
    'label_values(warren_queue_messages_ready{job="$job", vhost=~"$vhost"}, queue)',
)


@dataclass(frozen=True)
class Dashboard:
    name: str
    title: str
    description: str
    variables: list[Json]
    # Each is a heading, or a line of panels that share the width equally.
    lines: list[str | list[Panel]]

    def model(self) -> Json:
        others = {
            "type": "dashboards",
            "title": "Warren",
            "tags": [TAG],
            "asDropdown": False,
            "includeVars": True,
            "keepTime": True,
        }
        return {
            "uid": f"warren-{self.name}",
            "title": f"Warren: {self.title}",
            "description": self.description,
            "tags": [TAG],
            "schemaVersion": SCHEMA_VERSION,
            "editable": True,
            "graphTooltip": 1,
            "timezone": "browser",
            "time": {"from": "now-30m", "to": "now"},
            "refresh": "10s",
            "links": [others],
            "templating": {"list": [SOURCE_VARIABLE, CLUSTER_VARIABLE, *self.variables]},
            "panels": [{"id": id} | panel for id, panel in enumerate(self._lay_out(), 1)],
        }

    def _lay_out(self) -> Iterator[Json]:
        y = 0
        for line in self.lines:
            panels = [heading(line)] if isinstance(line, str) else line
            width, rest = divmod(GRID_WIDTH, len(panels))
            assert rest == 0, f"{len(panels)} panels can't share a line equally"

            height = max(panel.height for panel in panels)
            for index, panel in enumerate(panels):
                place = {"x": index * width, "y": y, "w": width, "h": height}
                yield panel.model | {"gridPos": place}
            y += height


def heading(title: str) -> Panel:
    return Panel({"type": "row", "title": title, "collapsed": False, "panels": []}, height=1)
