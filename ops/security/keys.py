"""A cluster's own secrets, and the tokens that are signed with one of them.

link.key     every node and gateway has it; they prove that to each other
token.key    signs tokens; only whoever issues them needs it
jwks.json    the public keys by which gateways check those tokens
"""

import json
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from quorumex.cluster.net.auth import LINK_KEY, read_secret
from quorumex.gateway.auth.jwks import JWKS_FILE
from quorumex.gateway.auth.principal import OPERATOR
from quorumex.gateway.settings import OWN_ISSUER
from quorumex.journal.directory import make_directory
from quorumex.journal.errors import StorageError
from quorumex.journal.os_disk import OsFolder

TOKEN_KEY: Final = "token.key"
DEFAULT_TENANT: Final = "default"

_ALGORITHM: Final = "ES256"
_OPERATOR_TOKEN_S: Final = 3600


def make_missing(folder: Path) -> list[str]:
    """Create the key files that the folder lacks, and return their names."""
    make_directory(folder)
    made = []
    if not (folder / LINK_KEY).exists():
        write_secret(folder / LINK_KEY, f"{secrets.token_hex(32)}\n".encode())
        made.append(LINK_KEY)
    if not (folder / TOKEN_KEY).exists():
        rotate(folder, keep_old=True)
        made += TOKEN_KEY, JWKS_FILE
    elif not (folder / JWKS_FILE).exists():
        _publish(folder, [_jwk(load_key(folder / TOKEN_KEY))])
        made.append(JWKS_FILE)
    return made


def rotate(folder: Path, *, keep_old: bool) -> None:
    """Sign with a new key from now on. Unless the old ones are kept, their tokens stop working."""
    key, published = new_key(), folder / JWKS_FILE
    try:
        old = json.loads(published.read_bytes())["keys"] if keep_old and published.exists() else []
    except (ValueError, LookupError, TypeError):
        raise StorageError(f"{published} is not a JWKS document") from None
    _publish(folder, [*old, _jwk(key)])
    write_key(folder / TOKEN_KEY, key)


def issue(
    folder: Path,
    subject: str,
    roles: Sequence[str],
    *,
    lifetime_s: float,
    tenant: str = DEFAULT_TENANT,
    accounts: Sequence[str] = (),
    tier: str = "",
) -> str:
    """Return a JWT with these claims, signed with the folder's token key."""
    key, now_s = load_key(folder / TOKEN_KEY), time.time()
    claims: dict[str, Any] = {"iss": OWN_ISSUER, "aud": OWN_ISSUER, "sub": subject}
    claims |= {"iat": int(now_s), "exp": round(now_s + lifetime_s)}
    optional = {"tenant": tenant, "roles": list(roles), "accounts": list(accounts), "tier": tier}
    claims |= {name: value for name, value in optional.items() if value}
    return jwt.encode(claims, key, _ALGORITHM, headers={"kid": _jwk(key)["kid"]})


class OperatorToken:
    """A callable that returns an operator's token, for whoever can read the signing key.

    It renews the token every ten minutes, and when the key is rotated.
    """

    def __init__(self, folder: Path, subject: str) -> None:
        self._folder = folder
        self._subject = subject
        self._token = ""
        self._made_for = (0, 0)

    def __call__(self) -> str:
        path = self._folder / TOKEN_KEY
        now = path.stat().st_mtime_ns if path.exists() else 0, int(time.time()) // 600
        if now != self._made_for:
            lifetime_s = _OPERATOR_TOKEN_S
            self._token = issue(self._folder, self._subject, [OPERATOR], lifetime_s=lifetime_s)
            self._made_for = now
        return self._token


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def load_key(path: Path, maker: str = "keys") -> ec.EllipticCurvePrivateKey:
    """Read a private key. `maker` is the command that creates it, which an error names."""
    try:
        key = serialization.load_pem_private_key(read_secret(path, maker), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise StorageError(f"{path} is not a key that `quorumex {maker}` has made")
    return key


def write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    write_secret(path, key.private_bytes(*form, serialization.NoEncryption()))


def write_secret(path: Path, data: bytes) -> None:
    """Write a file atomically, so that it is never for a moment readable by anybody else."""
    unfinished = path.with_name(f"{path.name}.tmp")
    unfinished.unlink(missing_ok=True)
    with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
    OsFolder(path.parent).sync()


def _jwk(key: ec.EllipticCurvePrivateKey) -> dict[str, Any]:
    fields = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    return fields | {"kid": fields["x"][:16], "alg": _ALGORITHM, "use": "sig"}


def _publish(folder: Path, keys: list[dict[str, Any]]) -> None:
    write_secret(folder / JWKS_FILE, json.dumps({"keys": keys}, indent=2).encode() + b"\n")
