"""Sessions that keep both the history and the baseline, and the stores that hold their logs."""

from turncontext.session.errors import (
    LogDamageWarning,
    NoSuchTurn,
    SessionConflict,
    SessionError,
    SessionExists,
    SessionNotFound,
    StoreUnavailable,
    UnreadableLog,
)
from turncontext.session.file_store import FileStore
from turncontext.session.records import HEADER, is_checkpoint
from turncontext.session.session import Session
from turncontext.session.store import Log, MemoryStore, Store
from turncontext.session.transfer import copy_session

__all__ = [
    "HEADER",
    "FileStore",
    "Log",
    "LogDamageWarning",
    "MemoryStore",
    "NoSuchTurn",
    "Session",
    "SessionConflict",
    "SessionError",
    "SessionExists",
    "SessionNotFound",
    "Store",
    "StoreUnavailable",
    "UnreadableLog",
    "copy_session",
    "is_checkpoint",
]
