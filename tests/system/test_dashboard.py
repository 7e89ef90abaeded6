"""Who may use the dashboard's routes. tests/outside/dashboard/ has the page itself."""

import json
import re

import pytest

from quorumex.ops.dashboard.relay import METHODS
from support.clusters import running_cluster, token_for
from support.processes import json_lines, run, wait_for
from support.web import fetch

PUBLIC = "me feed ListInstruments GetSymbolMap ListCandles GetTicker ListPublicTrades"
READS = (
    f"{PUBLIC} orders GetOrder ListOpenOrders ListFinishedOrders ListPositions ListExecutions "
    "GetLeaderboard GetRank"
)
ROUTES = "me feed orders cluster managed accounts"
ELSEWHERE = {"Host": "rebound.example:7499"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("watched"), dashboard=True) as cluster:
        yield cluster


def ask(cluster, path, token=None, body=None, **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return fetch(cluster.file.config.dashboard.listen, path, body, headers)


@pytest.mark.parametrize(
    ("role", "allowed"),
    [
        (None, ""),
        ("feed", PUBLIC),
        ("viewer", f"{READS} cluster"),
        ("trader", f"{READS} SubmitOrder CancelOrder AmendOrder PauseOrder ResumeOrder"),
        ("operator", " ".join([ROUTES, *METHODS])),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_role_passes_only_where_it_should(cluster, role, allowed):
    token = role and token_for(cluster, "ann", role)
    routes = dict.fromkeys(ROUTES.split())
    for name, method in METHODS.items():
        fields = {"account": "ann", "shard": 9}
        request = {key: fields[key] for key in fields if key in method.input_type.fields_by_name}
        routes[f"call/{name}"] = json.dumps({"request": request})
    passed = {
        path.removeprefix("call/")
        for path, body in routes.items()
        # The bad cursor ends the stream of orders, which would otherwise never end.
        if ask(cluster, f"/api/{path}?cursor=bad", token, body, **ELSEWHERE)[0] not in (401, 403)
    }
    assert passed == set(allowed.split())


def test_the_cluster_view_is_open_only_under_a_loopback_name(cluster):
    wait_for(lambda: '"health":"healthy"' in ask(cluster, "/api/cluster")[1])
    assert ask(cluster, "/api/cluster", **ELSEWHERE)[0] == 401


def test_another_site_can_neither_act_nor_frame_and_the_page_loads_nothing_from_one(cluster):
    token, call = token_for(cluster, "sre", "operator"), "/api/call/TakeSnapshot"
    assert ask(cluster, call, None, "{}", Cookie=f"token={token}")[0] == 401
    assert ask(cluster, call, token, "{}", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert ask(cluster, call, token)[0] == 405
    _, page, headers = ask(cluster, "/", Origin="https://other.example")
    assert "Access-Control-Allow-Origin" not in headers
    assert re.search(
        "default-src 'self'.*frame-ancestors 'none'", headers["Content-Security-Policy"]
    )
    assert "//" not in page

    def snapshots():
        actions = json_lines(run("actions", "--dir", cluster.root, "--json").stdout)
        return [each for each in actions if each["operator"] == "sre"]

    assert not snapshots()
    assert ask(cluster, call, token, "{}")[0] == 200
    assert len(snapshots()) == 1


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/api/call/SubmitOrder", "{", 400),
        ("/api/call/SubmitOrder", b"\xff", 400),
        ("/api/call/SubmitOrder", '{"request": {"qty": "many"}}', 400),
        ("/api/call/SubmitOrder", '{"request": {"expire_at": 5, "instructions": 1}}', 400),
        ("/api/call/SubmitOrder", '{"tenant": "a\\nb"}', 400),
        ("/api/call/SubmitOrder", " " * 20_000, 413),
        ("/api/call/SubmitOrder", '{"timeout_ms": -1}', 400),
        ("/api/call/RemoveMember", "{}", 404),
        ("/api/cluster?since=then", None, 400),
        ("/..", None, 404),
        ("/vendor/../../routes.py", None, 404),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests_are_refused(cluster, path, body, status):
    assert ask(cluster, path, token_for(cluster, "op", "operator"), body)[0] == status
    assert "Traceback" not in cluster.dashboard.log.read_text()
