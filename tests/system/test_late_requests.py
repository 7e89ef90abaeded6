"""A token is checked before its request is read, and must still be valid when that has arrived."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from quorumex.ops.security import revoke
from quorumex.v1.commands_pb2 import AddInstrumentRequest
from support.clusters import client_of, token_for
from support.connect import Answer, post
from support.processes import TIMEOUT_S, wait_for
from support.raw import connect, failure

ADD = "/quorumex.v1.AdminService/AddInstrument"


@pytest.mark.slow
def test_a_call_that_was_opened_before_a_revocation_cannot_be_used_after_it(cluster):
    token, web = token_for(cluster, "eve", "operator"), cluster.file.gateway.web_listen
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    body = json.dumps({"symbol": "WEB"}).encode()

    def status():
        return post(web, "ExchangeService/ListInstruments", {}, token).status

    with (
        connect(cluster, token) as raw,
        raw.idle_requests() as requests,
        closing(HTTPConnection(web, timeout=TIMEOUT_S)) as link,
    ):
        metadata = [("authorization", headers["Authorization"])]
        call = raw.channel.stream_unary(ADD).future(requests, metadata=metadata)
        link.request("POST", ADD, None, headers | {"Content-Length": str(len(body))})
        raw.list("EARLIER")
        assert status() == 200
        with revoke.editing(cluster.file.keys_dir) as listed:
            listed.tokens.append(revoke.entry_for(token)[0])
        wait_for(lambda: status() == 401, "the revocation")

        raw.requests.put(AddInstrumentRequest(symbol="GRPC").SerializeToString())
        raw.requests.put(None)
        link.send(body)
        assert failure(call.result) == ("UNAUTHENTICATED", "BAD_TOKEN", "not_applied")
        assert Answer.of(link.getresponse()).failure[2:] == ("BAD_TOKEN", "not_applied")
    with client_of(cluster) as client:
        assert [each.symbol for each in client.instruments()] == ["EARLIER"]
