"""The kinds of panel that the dashboards use, all of them built into Grafana."""

from dataclasses import dataclass
from enum import Enum
from string import ascii_uppercase
from typing import Any

Json = dict[str, Any]

DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}


class Unit(Enum):
    """Grafana's ids for them."""

    COUNT = "short"
    PER_SECOND = "cps"
    SECONDS = "s"
    BYTES = "bytes"
    BYTES_PER_SECOND = "binBps"
    SHARE = "percentunit"


@dataclass(frozen=True)
class Panel:
    model: Json
    height: int


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    unit: Unit = Unit.COUNT
    colors: Json | None = None
    words: dict[int, str] | None = None


def colors(base: str, **starts: float) -> Json:
    """`base`, and then each named color from its value on. The values must rise."""
    steps = [{"color": color, "value": value} for color, value in starts.items()]
    return {"mode": "absolute", "steps": [{"color": base, "value": None}, *steps]}


NEUTRAL = colors("text")
ANY_IS_BAD = colors("green", red=1)
ANY_IS_SUSPECT = colors("green", orange=1)
ZERO_IS_BAD = colors("red", green=1)


def stat(
    title: str, description: str, query: str, unit: Unit = Unit.COUNT, colors: Json = NEUTRAL
) -> Panel:
    # An instant query, so that a cluster that is gone does not show its last good value.
    model = _panel("stat", title, description, [{"expr": query, "instant": True}])
    field = {"unit": unit.value, "color": {"mode": "thresholds"}, "thresholds": colors}
    options = {
        "reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False},
        "colorMode": "value",
        "graphMode": "none",
        "textMode": "value",
    }
    return Panel(model | _looks(field, options), height=4)


def graph(
    title: str,
    description: str,
    queries: dict[str, str],
    unit: Unit = Unit.COUNT,
    *,
    is_stacked: bool = False,
    has_long_names: bool = False,
) -> Panel:
    """`queries` are keyed by their legends."""
    field = {
        "unit": unit.value,
        "min": 0,
        "color": {"mode": "palette-classic"},
        "custom": {
            "drawStyle": "line",
            "lineWidth": 1,
            "fillOpacity": 35 if is_stacked else 8,
            "showPoints": "never",
            "stacking": {"mode": "normal" if is_stacked else "none", "group": "A"},
            # Grafana draws a line of zeros on an axis that ends at 100.
            **({"axisSoftMax": 1} if unit in (Unit.COUNT, Unit.PER_SECOND, Unit.SHARE) else {}),
        },
    }
    legend = {
        "showLegend": True,
        "placement": "bottom",
        "displayMode": "table" if has_long_names else "list",
        "calcs": ["lastNotNull", "max"] if has_long_names else [],
    }
    options = {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}
    model = _panel("timeseries", title, description, _over_time(queries))
    return Panel(model | _looks(field, options), height=11 if has_long_names else 8)


def timeline(
    title: str, description: str, queries: dict[str, str], states: dict[int, tuple[str, str]]
) -> Panel:
    """`states` gives each value's word and color."""
    mapping = {
        str(value): {"text": word, "color": color} for value, (word, color) in states.items()
    }
    field = {
        # In the mode `thresholds`, this panel would ignore the mapping.
        "color": {"mode": "fixed", "fixedColor": "text"},
        "mappings": [{"type": "value", "options": mapping}],
        "custom": {"fillOpacity": 80, "lineWidth": 0},
    }
    options = {
        "mergeValues": True,
        "showValue": "auto",
        "rowHeight": 0.8,
        "legend": {"showLegend": False, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "single", "sort": "none"},
    }
    model = _panel("state-timeline", title, description, _over_time(queries))
    return Panel(model | _looks(field, options), height=6)


def heatmap(title: str, description: str, query: str) -> Panel:
    """`query` gives a histogram of seconds, by `le`."""
    target = {"expr": query, "range": True, "format": "heatmap", "legendFormat": "{{le}}"}
    options = {
        "calculate": False,
        "cellGap": 1,
        "color": {"mode": "scheme", "scheme": "Oranges", "steps": 64},
        "filterValues": {"le": 1e-9},
        "yAxis": {"axisPlacement": "left", "unit": Unit.SECONDS.value},
    }
    model = _panel("heatmap", title, description, [target]) | {"maxDataPoints": 120}
    return Panel(model | _looks({}, options), height=8)


def table(
    title: str,
    description: str,
    labels: dict[str, str],
    columns: list[Column],
    *,
    height: int,
    sort_by: str | None = None,
    links: dict[str, str] | None = None,
) -> Panel:
    """Joins two or more queries on the labels that they share.

    `labels` gives each label's column title, and `links` a URL for some of those titles.
    """
    values = {f"Value #{ascii_uppercase[index]}": it.title for index, it in enumerate(columns)}
    overrides = [_override(column.title, _cell(column)) for column in columns]
    for name, url in (links or {}).items():
        overrides.append(_override(name, {"links": [{"title": "Show only this", "url": url}]}))

    options: Json = {"showHeader": True, "cellHeight": "sm"}
    if sort_by:
        options["sortBy"] = [{"displayName": sort_by, "desc": True}]

    model = _table(title, description, [column.query for column in columns], labels | values)
    return Panel(model | _looks({}, options, overrides), height)


def listing(title: str, description: str, query: str, labels: dict[str, str], empty: str) -> Panel:
    """A table of the labels of one query's series."""
    model = _table(title, description, [query], labels)
    return Panel(model | _looks({"noValue": empty}, {"showHeader": True, "cellHeight": "sm"}), 7)


def _table(title: str, description: str, queries: list[str], titles: dict[str, str]) -> Json:
    targets = [{"expr": query, "instant": True, "format": "table"} for query in queries]
    order = {name: index for index, name in enumerate(titles)}
    return _panel("table", title, description, targets) | {
        "transformations": [
            {"id": "filterFieldsByName", "options": {"include": {"names": list(titles)}}},
            {"id": "merge", "options": {}},
            {"id": "organize", "options": {"indexByName": order, "renameByName": titles}},
        ]
    }


def _cell(column: Column) -> Json:
    cell: Json = {"unit": column.unit.value}
    if column.colors:
        cell["thresholds"] = column.colors
        cell["color"] = {"mode": "thresholds"}
        cell["custom.cellOptions"] = {"type": "color-text"}
    if column.words:
        words = {str(value): {"text": word} for value, word in column.words.items()}
        cell["mappings"] = [{"type": "value", "options": words}]
    return cell


def _override(name: str, properties: Json) -> Json:
    return {
        "matcher": {"id": "byName", "options": name},
        "properties": [{"id": id, "value": value} for id, value in properties.items()],
    }


def _over_time(queries: dict[str, str]) -> list[Json]:
    return [{"expr": query, "range": True, "legendFormat": name} for name, query in queries.items()]


def _looks(field: Json, options: Json, overrides: list[Json] | None = None) -> Json:
    return {"fieldConfig": {"defaults": field, "overrides": overrides or []}, "options": options}


def _panel(kind: str, title: str, description: str, targets: list[Json]) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATA_SOURCE,
        "targets": [
            {"refId": ascii_uppercase[index], "instant": False, "range": False} | target
            for index, target in enumerate(targets)
        ],
    }
