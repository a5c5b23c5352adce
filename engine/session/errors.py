"""What can go wrong with a session. A call that raises one of these has changed nothing."""

from turncontext.fragments.errors import InvalidValue, TurnContextError
from turncontext.fragments.passwords import hide_passwords


class SessionError(TurnContextError):
    """The session cannot do what was asked, for instance because it is closed or read-only."""

    def __init__(self, *args: object) -> None:
        # Many messages quote a session's name, and a caller may have passed a database URL as one.
        super().__init__(*(hide_passwords(arg) if isinstance(arg, str) else arg for arg in args))


class SessionConflict(SessionError):
    """Another writer holds this session or has advanced it. Open it again and retry."""


class StoreUnavailable(SessionError):
    """The store's server cannot be reached.

    Unlike the other errors, this one leaves a doubt: a write that was under way may be stored.
    """


class SessionNotFound(SessionError, FileNotFoundError):
    """There is no such session to read."""


class SessionExists(SessionError, FileExistsError):
    """A fork or a copy would overwrite a session."""


class UnreadableLog(SessionError, ValueError):
    """This is not a turncontext log, or a newer release wrote it."""


class ForeignRecord(UnreadableLog):
    """A record has a valid checksum, but holds something that turncontext never writes."""


class NoSuchTurn(SessionError, InvalidValue):
    """A turn was asked for that the session does not have."""


class LogDamageWarning(UserWarning):
    """A line of the log cannot be used. The session opened without it."""
