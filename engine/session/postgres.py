"""`PostgresStore`. It is apart from the other stores because it needs the extra `postgres`."""

from turncontext.session.stores.postgres import PostgresStore

__all__ = ["PostgresStore"]
