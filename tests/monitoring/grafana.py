"""The shipped dashboards, and their queries as Grafana would send them to Prometheus."""

import json
import re
from string import Template

from harness.compose import ROOT

DIRECTORY = ROOT / "dashboards/grafana/dashboards"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(DIRECTORY.glob("*.json"))}

# What Grafana derives from the default time range and the data source's `timeInterval`.
BUILT_IN = {"__rate_interval": "20s", "__range": "1800s"}


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def query_variables(dashboard):
    return [each for each in dashboard["templating"]["list"] if each["type"] == "query"]


def label_query(variable):
    """The selector and the label from which a variable takes its options."""
    return re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()


def interpolate(query, dashboard, **chosen):
    """A variable that is not chosen is at "All". One that the dashboard lacks is an error."""
    values = {
        variable["name"]: chosen.get(variable["name"]) or variable["allValue"]
        for variable in query_variables(dashboard)
    }
    return Template(query).substitute(BUILT_IN | values)


def targets(**chosen):
    """Each query of each panel, by a name that finds it."""
    return {
        f"{name}, {panel['type']} {panel['title']}, {target['refId']}": (
            target | {"expr": interpolate(target["expr"], dashboard, **chosen)}
        )
        for name, dashboard in DASHBOARDS.items()
        for panel in panels(dashboard)
        for target in panel["targets"]
    }
