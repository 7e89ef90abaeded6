"""Unary calls on a gateway's web port, as a plain HTTP client makes them."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection
from typing import Any, NamedTuple

from google.rpc.error_details_pb2 import ErrorInfo


class Answer(NamedTuple):
    status: int
    body: Any  # Decoded, if it is JSON.
    headers: Any

    @classmethod
    def of(cls, response):
        is_json = response.headers["Content-Type"] == "application/json"
        return cls(
            response.status, (json.loads if is_json else bytes)(response.read()), response.headers
        )

    @property
    def failure(self):
        """The status, code, reason and outcome. The details and the headers must agree on them."""
        detail = self.body["details"][0]
        assert detail["type"] == ErrorInfo.DESCRIPTOR.full_name
        info = ErrorInfo.FromString(base64.b64decode(detail["value"] + "=="))
        facts = info.reason, info.metadata.get("outcome")
        assert facts == tuple(self.headers[f"Trailer-quorumex-{n}"] for n in ("reason", "outcome"))
        return self.status, self.body["code"], *facts


def post(address, method, request, token, headers=None, verb="POST"):
    """Call "Service/Method" with a dict as JSON, or with any other body. None drops a header."""
    usual = {"Content-Type": "application/json", "Authorization": token and f"Bearer {token}"}
    headers = {name: value for name, value in (usual | (headers or {})).items() if value}
    body = json.dumps(request) if isinstance(request, dict) else request
    with closing(HTTPConnection(address, timeout=90)) as link:
        link.request(verb, f"/quorumex.v1.{method}", body, headers)
        return Answer.of(link.getresponse())
