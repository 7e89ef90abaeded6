"""Plain HTTP, for metrics, probes and the dashboard."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families


def fetch(address, path, body=None, headers=None):
    """GET a path, or POST `body`, and return the status (None if no answer), text and headers."""
    with closing(HTTPConnection(address, timeout=60)) as link:
        try:
            link.request("GET" if body is None else "POST", path, body, headers or {})
            response = link.getresponse()
            return response.status, response.read().decode(), response.headers
        except ConnectionError:
            return None, "", {}


def metric(address, name, **labels):
    """Scrape a process, and return the sum of a metric's samples that have these labels."""
    families = text_string_to_metric_families(fetch(address, "/metrics")[1])
    samples = (each for family in families for each in family.samples if each.name == name)
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


def query(prometheus, expression):
    """Run a PromQL query, and return its values other than NaN."""
    status, text, _ = fetch(prometheus, f"/api/v1/query?{urlencode({'query': expression})}")
    assert status != 400, text
    results = json.loads(text)["data"]["result"] if status == 200 else []
    return [float(each["value"][1]) for each in results if each["value"][1] != "NaN"]
