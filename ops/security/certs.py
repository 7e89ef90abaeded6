"""A cluster's own certificate authority, and the two certificates that it signs.

ca.pem, ca.key                clients, nodes and gateways trust the first; keep the second offline
link-tls.pem, link-tls.key    for mutual TLS among nodes and gateways
gateway.pem, gateway.key      what a gateway shows its clients
"""

import ipaddress
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from quorumex.cluster.net.auth import CA_CERT, LINK_CERT, LINK_CERT_KEY
from quorumex.gateway.settings import GATEWAY_CERT, GATEWAY_CERT_KEY
from quorumex.journal.directory import make_directory
from quorumex.ops.security import keys

DEFAULT_DAYS: Final = 365

_CA_KEY: Final = "ca.key"
_CA_DAYS: Final = 3650
_SERVER: Final = ExtendedKeyUsageOID.SERVER_AUTH


def issue(folder: Path, hosts: Iterable[str], days: int = DEFAULT_DAYS) -> None:
    """Write new link and gateway certificates, and create the authority if there is none.

    An existing authority is kept, so that certificates can be renewed one by one.
    Raises `ValueError` for a host that is neither a name nor an address.
    """
    names = [_name(host) for host in dict.fromkeys(hosts)]
    make_directory(folder)
    if not (folder / CA_CERT).exists():
        key = keys.new_key()
        signs_certificates = x509.KeyUsage(
            False, False, False, False, False, True, True, False, False
        )
        builder = _builder("authority", key, key, _CA_DAYS)
        builder = builder.add_extension(signs_certificates, critical=True)
        builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
        _write(folder / CA_CERT, folder / _CA_KEY, builder, key, key)
    authority = keys.load_key(folder / _CA_KEY, "certs")
    for role, files, uses, known_as in (
        ("link", (LINK_CERT, LINK_CERT_KEY), [_SERVER, ExtendedKeyUsageOID.CLIENT_AUTH], []),
        ("gateway", (GATEWAY_CERT, GATEWAY_CERT_KEY), [_SERVER], names),
    ):
        key = keys.new_key()
        builder = _builder(role, key, authority, days)
        builder = builder.add_extension(x509.BasicConstraints(False, None), critical=True)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        if known_as:
            builder = builder.add_extension(x509.SubjectAlternativeName(known_as), critical=False)
        _write(folder / files[0], folder / files[1], builder, key, authority)


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"(\*\.)?[\w.-]{1,253}", host, re.ASCII):
            raise ValueError(f"{host!r} is not a host's name or address") from None
        return x509.DNSName(host)


def _builder(
    role: str, key: EllipticCurvePrivateKey, signer: EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    """Start a certificate for `key`, with the fields that all of them have."""

    def named(what: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Quorumex {what}")])

    now, public = datetime.now(UTC), key.public_key()
    validity = now - timedelta(hours=1), now + timedelta(days)
    builder = x509.CertificateBuilder(
        named("authority"), named(role), public, x509.random_serial_number(), *validity
    )
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    builder = builder.add_extension(
        x509.SubjectKeyIdentifier.from_public_key(public), critical=False
    )
    return builder.add_extension(signed_by, critical=False)


def _write(
    path: Path,
    key_path: Path,
    builder: x509.CertificateBuilder,
    key: EllipticCurvePrivateKey,
    signer: EllipticCurvePrivateKey,
) -> None:
    keys.write_key(key_path, key)
    certificate = builder.sign(signer, hashes.SHA256())
    keys.write_secret(path, certificate.public_bytes(serialization.Encoding.PEM))
