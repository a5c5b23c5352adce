"""Masks the passwords in URL objects, and in text that names a database.

No URL library is a dependency, so their classes are recognised by their attributes.
"""

import os
import re
from typing import Any

from turncontext.fragments.errors import InvalidValue

MASK = "**********"

# The password may hold any character, and a `Path` makes one slash of the scheme's two.
_IN_ANY_URL = re.compile(r"(\w:/{1,2}[^:/\s]{0,256}+:).{1,2048}(?=@)")
_IN_PARAMETER = re.compile(
    r"((?:password|pwd)\s*+=\s*+)(?:\\?'(?:\\.|[^'])*+'|\S+)",
    re.IGNORECASE,
)
_DATABASE_SCHEME = re.compile(r"\s*+postgres(?:ql)?(?:\+\w+)?:/", re.IGNORECASE)

_AUTHORITY = re.compile(r"(?<=//)[^/?#]*+")
_IN_QUERY = re.compile(r"((?:^|[?&])(?:(?:ssl)?password|pwd)=)[^&#]+", re.IGNORECASE)
_URL_CLASS_NAMES = frozenset({"URL", "Url", "DecodedURL", "furl"})


def hide_passwords(message: str) -> str:
    """Mask what may be the password of a URL or a connection string, however malformed it is."""
    message = _IN_ANY_URL.sub(rf"\1{MASK}", message)
    return _IN_PARAMETER.sub(rf"\1{MASK}", message)


def names_a_database(path: str, folder: str | os.PathLike[str] | None = None) -> bool:
    """Return whether what was given as a path is a database's URL or connection string.

    A file that exists in `folder` is a file, whatever its name.
    """
    looks_so = _DATABASE_SCHEME.match(path) is not None or hide_passwords(path) != path
    return looks_so and not os.path.exists(os.path.join(folder or "", path))


def refuse_database_as_path(path: str, folder: str | os.PathLike[str] | None = None) -> None:
    """Raise `InvalidValue` if `path` names a database. An `OSError` would quote its password."""
    if names_a_database(path, folder):
        raise InvalidValue("a database URL is not a session's name; pass it to PostgresStore")


def is_url(value: object) -> bool:
    """Return whether `value` is a URL whose `str` is its text, as in pydantic, httpx and yarl."""
    kind = type(value)
    if hasattr(kind, "unicode_string"):  # pydantic
        return True
    if isinstance(value, tuple) or not hasattr(kind, "scheme"):
        return False
    return any(base.__name__ in _URL_CLASS_NAMES for base in kind.__mro__)


def format_url(url: Any) -> str:
    """Return the text of an object that passes `is_url`, with each password masked."""
    text = str(url)
    if hasattr(type(url), "hosts"):  # pydantic's URLs with several hosts, each with a password
        for host in url.hosts():
            if host["password"]:
                text = text.replace(f":{host['password']}@", f":{MASK}@")
    else:
        text = _AUTHORITY.sub(lambda match: _mask_authority(match[0]), text, count=1)
    return _IN_QUERY.sub(rf"\1{MASK}", text)


def mask_url_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a named tuple's fields, with the password masked if they are the parts of a URL.

    urllib, urllib3, rfc3986 and SQLAlchemy each have such a tuple.
    """
    if "query" not in fields or fields.keys().isdisjoint(["scheme", "drivername"]):
        return fields
    masked = dict(fields)
    for name in ("netloc", "authority"):
        if isinstance(fields.get(name), str):
            masked[name] = _mask_authority(fields[name])
    for name in ("auth", "userinfo"):
        if isinstance(fields.get(name), str):
            masked[name] = _mask_authority(fields[name] + "@").removesuffix("@")
    if fields.get("password"):
        masked["password"] = MASK
    query = fields["query"]
    if isinstance(query, str):
        masked["query"] = _IN_QUERY.sub(rf"\1{MASK}", query)
    elif isinstance(query, dict):
        secret_keys = [key for key in query if _IN_QUERY.match(f"{key}=x")]
        masked["query"] = dict(query) | dict.fromkeys(secret_keys, MASK)
    return masked


def _mask_authority(authority: str) -> str:
    """Mask the password in `user:password@host`."""
    credentials, _, host = authority.rpartition("@")
    user, _, password = credentials.partition(":")
    if not password:
        return authority
    return f"{user}:{MASK}@{host}"
