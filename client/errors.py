"""What the SDK raises. A rejected command is not an error: it is a `Result`."""


class QuorumexError(Exception):
    """The base class of the SDK's errors."""


class NotAppliedError(QuorumexError):
    """The command was not applied and never will be. It is safe to send again."""


class OutcomeUnknownError(QuorumexError):
    """The command may have been applied, or may still be: once at most, and before any later one.

    To find out, look the order up, or send it again with the same id or request id.
    """


class EventsOmittedError(QuorumexError):
    """A result's `trades` or `cancelled` was read, but its events could not be fetched.

    The command was applied, so do not send it again. The result's other fields are right.
    """


class UnavailableError(QuorumexError):
    """A read or a stream got no answer within the client's timeout. It is safe to try again."""


class RefusedError(QuorumexError):
    """The exchange refused a read or a stream, and would refuse it again.

    `reason` is a stable code, such as "unknown_symbol", "bad_token" or "cursor_expired".
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
