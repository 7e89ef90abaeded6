"""Authentication between a cluster's processes: a shared key, and optionally mutual TLS.

The key never travels. Each side answers the other's fresh nonce with an HMAC that also covers the
whole `Hello`, so a proof is of no use on any other connection.
"""

import hmac
import secrets
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Final

import msgspec

from quorumex.cluster.errors import PeerError
from quorumex.cluster.protocol.messages import FEATURES, Challenge, Hello, Introduction, Proof
from quorumex.cluster.settings import Security
from quorumex.journal.errors import StorageError

LINK_KEY: Final = "link.key"
CA_CERT: Final = "ca.pem"
LINK_CERT: Final = "link-tls.pem"
LINK_CERT_KEY: Final = "link-tls.key"

_MIN_KEY_BYTES: Final = 32
_RANDOM_BYTES: Final = 16
_WRONG_KEY: Final = f"it does not have the same {LINK_KEY}"


def read_secret(path: Path, maker: str = "keys") -> bytes:
    """Return the bytes of a secret file, refusing one that is open to every user.

    `maker` is the `quorumex` verb that creates the file, for the error message.
    """
    try:
        if path.stat().st_mode & 0o007:
            raise StorageError(f"{path} is open to every user; run `chmod 600` on it")
        return path.read_bytes()
    except FileNotFoundError:
        raise StorageError(f"{path} is missing; `quorumex {maker}` makes it") from None


def new_nonce(introduction: Introduction) -> bytes:
    """Return random bytes followed by an introduction, which the proofs then cover too."""
    return secrets.token_bytes(_RANDOM_BYTES) + msgspec.msgpack.encode(introduction)


def introduction_in(nonce: bytes) -> Introduction:
    """Return the introduction that a nonce carries. Raises `PeerError` if it is garbled."""
    if len(nonce) <= _RANDOM_BYTES:
        return Introduction()
    try:
        return msgspec.msgpack.decode(nonce[_RANDOM_BYTES:], type=Introduction)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PeerError(f"its introduction cannot be decoded: {error}") from None


class LinkAuth:
    """The key and TLS contexts for connections to nodes, and both sides of the handshake."""

    def __init__(self, security: Security) -> None:
        """Load the key and certificates. Raises `StorageError` if one is missing or unusable."""
        folder = Path(security.keys_dir)
        self._key = read_secret(folder / LINK_KEY).strip()
        if len(self._key) < _MIN_KEY_BYTES:
            raise StorageError(f"{folder / LINK_KEY} must have at least {_MIN_KEY_BYTES} bytes")
        self.client_tls: ssl.SSLContext | None = None
        self.server_tls: ssl.SSLContext | None = None
        if security.tls:
            private_key = read_secret(folder / LINK_CERT_KEY, "certs")
            self.client_tls, self.server_tls = _contexts(folder, private_key)

    def challenge(self, hello: Hello) -> Challenge:
        """As the listener, return our own proof and a fresh nonce for the dialler to sign."""
        nonce = new_nonce(Introduction(FEATURES, rules=None))
        return Challenge(nonce, self._sign("listener", hello, nonce))

    def answer(self, hello: Hello, challenge: Challenge) -> Proof:
        """As the dialler, check the listener's proof and return ours. Raises `PeerError`."""
        if not hmac.compare_digest(challenge.proof, self._sign("listener", hello, challenge.nonce)):
            raise PeerError(_WRONG_KEY)
        return Proof(self._sign("dialler", hello, challenge.nonce))

    def check(self, hello: Hello, challenge: Challenge, answer: Proof) -> None:
        """As the listener, raise `PeerError` unless the dialler's proof is right."""
        if not hmac.compare_digest(answer.proof, self._sign("dialler", hello, challenge.nonce)):
            raise PeerError(_WRONG_KEY)

    def _sign(self, side: str, hello: Hello, nonce: bytes) -> bytes:
        return hmac.digest(self._key, msgspec.msgpack.encode((side, hello, nonce)), "sha256")


@lru_cache(maxsize=4)
def _contexts(folder: Path, _private_key: bytes) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """Return the client and server TLS contexts. `_private_key` only keys the cache.

    No host name is checked: the authority is the cluster's own, and `Hello` names a node.
    """
    contexts = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    for context in contexts:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(folder / CA_CERT)
            context.load_cert_chain(folder / LINK_CERT, folder / LINK_CERT_KEY)
        except OSError as error:
            files = f"{CA_CERT}, {LINK_CERT} and {LINK_CERT_KEY} in {folder}"
            raise StorageError(f"cannot use {files}: {error.strerror}") from None
    return contexts
