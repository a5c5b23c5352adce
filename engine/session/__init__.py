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
from turncontext.session.records import HEADER, is_checkpoint
from turncontext.session.session import Session
from turncontext.session.stores.access import copy_session
from turncontext.session.stores.files import FileStore
from turncontext.session.stores.interface import Log, Store
from turncontext.session.stores.memory import MemoryStore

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
