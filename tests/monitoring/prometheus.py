"""A client for Prometheus's HTTP API."""

import json
import time
import urllib.error
import urllib.request
from urllib.parse import urlencode

ANSWER_TIMEOUT_S = 10
RANGE_S = 60
STEP_S = 5


class Prometheus:
    def __init__(self, url):
        self._url = url

    def get(self, path, parameters=()):
        url = f"{self._url}/api/v1/{path}?{urlencode(parameters)}"
        try:
            with urllib.request.urlopen(url, timeout=ANSWER_TIMEOUT_S) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path} {parameters}: {error.read().decode()}") from None

    def is_ready(self):
        try:
            with urllib.request.urlopen(f"{self._url}/-/ready", timeout=ANSWER_TIMEOUT_S):
                return True
        except OSError:
            return False

    def now(self, query):
        """Each series' labels and value."""
        result = self.get("query", {"query": query})["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def lately(self, query):
        """Each series' labels and last value, from a range query."""
        end = time.time()
        span = {"start": end - RANGE_S, "end": end, "step": STEP_S}
        result = self.get("query_range", {"query": query} | span)["result"]
        return [(series["metric"], float(series["values"][-1][1])) for series in result]

    def by_node(self, query):
        return {labels["instance"]: value for labels, value in self.now(query)}

    def label_values(self, selector, label):
        return self.get(f"label/{label}/values", {"match[]": selector})

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def firing(self, alert):
        """The labels of each instance of this alert."""
        return [
            each["labels"]
            for each in self.get("alerts")["alerts"]
            if each["labels"]["alertname"] == alert and each["state"] == "firing"
        ]
