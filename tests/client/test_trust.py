"""Whom the SDK and the cluster's own tools trust, and what they say of a refused certificate."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse

from quorumex.client import trust
from quorumex.client.access import Access
from quorumex.client.gateways import Gateways
from quorumex.cluster.settings import Address, Security
from quorumex.gateway.errors import CallError
from quorumex.gateway.settings import ALL_SHARDS, GatewaySettings
from quorumex.ops.config import gateway_trust
from quorumex.ops.config.file import Tunables
from quorumex.ops.dashboard.relay import Relay
from quorumex.ops.local.layout import LaunchError
from quorumex.ops.security import certs
from support.clusters import running_cluster
from support.processes import TIMEOUT_S, run


@pytest.fixture
def company(tmp_path, monkeypatch):
    """The folder of an authority that the system, which has no other, does not trust."""
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "system"))
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    certs.issue(tmp_path, ["*.market.example", "localhost"])
    return tmp_path


@pytest.fixture
def ports(company):
    """The ports of a health service: with the company's certificate, and with no TLS."""
    pair = [(company / name).read_bytes() for name in ("gateway.key", "gateway.pem")]
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads)
        health_pb2_grpc.add_HealthServicer_to_server(servicer := health.HealthServicer(), server)
        servicer.set(ALL_SHARDS, HealthCheckResponse.SERVING)
        secure = server.add_secure_port("localhost:0", grpc.ssl_server_credentials([pair]))
        plain = server.add_insecure_port("localhost:0")
        server.start()
        yield secure, plain
        server.stop(None).wait()


def settings_of(company):
    files = {"tls_cert": company / "gateway.pem", "tls_key": company / "gateway.key"}
    return GatewaySettings(**{name: str(path) for name, path in files.items()})


def complaint(address, tls):
    """Return what the SDK says of one call, which is nothing if it works."""
    with closing(Gateways(Access([address], tls=tls), TIMEOUT_S)) as gateways:
        try:
            gateways.current.check_health(b"", timeout=TIMEOUT_S)
        except grpc.RpcError as error:
            return gateways.failed(gateways.current, error).message
    return ""


@pytest.mark.parametrize("place", ["system.pem", "system/0123abcd.0", "for-grpc.pem"])
def test_true_trusts_the_systems_authorities(company, ports, monkeypatch, place):
    address = f"localhost:{ports[0]}"
    assert trust.system_roots() is None
    assert "against the system's authorities" in complaint(address, True)
    (company / "system").mkdir()
    (company / place).write_bytes("# Autorité\n".encode() + (company / "ca.pem").read_bytes())
    monkeypatch.setenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", str(company / "for-grpc.pem"))
    assert complaint(address, True) == ""


def test_a_failure_names_its_cause(company, ports):
    secure, plain = (f"localhost:{port}" for port in ports)
    own = company / "ca.pem"
    certs.issue(company / "other", [])
    (company / "empty").touch()
    assert complaint(secure, own) == ""
    for address, tls, cause in [
        (secure, company / "other/ca.pem", "other/ca.pem: unable to get local issuer"),
        (f"127.0.0.1:{ports[0]}", own, "is for another name"),
        (plain, own, "TLS to"),
        (secure, company / "ca.key", "ca.key has no certificate"),
        (secure, company / "empty", "empty has no certificate"),
    ]:
        assert cause in complaint(address, tls)


def test_our_tools_check_a_companys_certificate_by_its_name(company, ports, monkeypatch, caplog):
    own = Address("127.0.0.1", ports[0])

    async def dashboard_complaint():
        relay = Relay(Access([str(own)], tls=gateway_trust.for_gateway(settings, Path(), own)))
        with pytest.raises(CallError) as caught:
            await relay.call("ListInstruments", {}, "Bearer x", "")
        await relay.close()
        return caught.value.reason, str(caught.value)

    settings = settings_of(company)
    reason, message = asyncio.run(dashboard_complaint())
    assert reason == "NO_GATEWAY"
    assert all("QUORUMEX_CA" in text for text in (message, caplog.text))
    monkeypatch.setenv("QUORUMEX_CA", str(company / "ca.pem"))
    assert asyncio.run(dashboard_complaint())[0] == "NO_ANSWER"  # It has only a health service.
    tls = gateway_trust.for_gateway(settings, Path(), own)
    assert complaint(str(own), tls) == ""
    elsewhere = gateway_trust.for_gateway(settings, Path(), Address("127.0.0.1", ports[1]))
    assert "another name" in complaint(str(own), elsewhere)


@pytest.mark.slow
def test_a_local_cluster_starts_with_a_companys_certificate_or_says_why(company, monkeypatch):
    root = company / "cluster"
    tunables = Tunables(security=Security(tls=True), gateway=settings_of(company))
    with pytest.raises(LaunchError, match="QUORUMEX_CA"), running_cluster(root, tunables):
        pass
    monkeypatch.setenv("QUORUMEX_CA", str(company / "ca.pem"))
    with running_cluster(root, tunables):
        run("instrument", "X", "--dir", root)
        monkeypatch.delenv("QUORUMEX_CA")
        assert "QUORUMEX_CA" in run("status", "--check", "--dir", root, status=1).stderr
