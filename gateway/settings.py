"""What an operator can set for a gateway."""

from typing import Annotated

import msgspec

from quorumex.cluster.settings import Address

DEFAULT_PORT = 7400


class GatewaySettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    listen: str = f"127.0.0.1:{DEFAULT_PORT}"
    call_timeout_ms: Annotated[int, msgspec.Meta(ge=100, le=3_600_000)] = 10_000
    allow_drills: bool = False

    def __post_init__(self) -> None:
        Address.parse(self.listen)
