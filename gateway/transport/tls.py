"""Loads the TLS certificate that the gateway presents to clients and browsers."""

import ssl
from pathlib import Path

import grpc

from quorumex.cluster.net.auth import read_secret
from quorumex.cluster.settings import Security
from quorumex.gateway.settings import GATEWAY_CERT, GATEWAY_CERT_KEY, GatewaySettings
from quorumex.journal.errors import StorageError


def cert_path(settings: GatewaySettings, keys_dir: Path | str) -> Path:
    return Path(settings.tls_cert or Path(keys_dir, GATEWAY_CERT))


class Tls:
    """The certificate and its key, as an SSL `context` for HTTP and `credentials` for gRPC."""

    def __init__(self, settings: GatewaySettings, security: Security) -> None:
        cert = cert_path(settings, security.keys_dir)
        key = Path(settings.tls_key or Path(security.keys_dir, GATEWAY_CERT_KEY))
        private_key = read_secret(key, "certs")
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self.context.load_cert_chain(cert, key, password="")
        except OSError as error:
            raise StorageError(f"cannot use {cert} with {key}: {error.strerror}") from None
        self.credentials = grpc.ssl_server_credentials([(private_key, cert.read_bytes())])
