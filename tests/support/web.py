"""Plain HTTP, for metrics, probes and the dashboard."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families


def fetch(address, path, body=None, headers=None):
    """The status, the text and the headers. The status is None if nothing answers."""
    with closing(HTTPConnection(address, timeout=60)) as link:
        try:
            link.request("GET" if body is None else "POST", path, body, headers or {})
            response = link.getresponse()
            return response.status, response.read().decode(), response.headers
        except ConnectionError:
            return None, "", {}


def metric(address, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(fetch(address, "/metrics")[1])
    samples = (each for family in families for each in family.samples if each.name == name)
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


def query(prometheus, expression):
    """The values that Prometheus gives, less those that are not numbers."""
    status, text, _ = fetch(prometheus, f"/api/v1/query?{urlencode({'query': expression})}")
    assert status != 400, text
    results = json.loads(text)["data"]["result"] if status == 200 else []
    return [float(each["value"][1]) for each in results if each["value"][1] != "NaN"]
