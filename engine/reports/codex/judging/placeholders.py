"""Tells a real value from what a user put in its place before sharing the file."""

import re
from collections.abc import Iterator
from types import MappingProxyType

from turncontext.reports.codex.reading.settings import CodexSettings

_ABSOLUTE_PATH = re.compile(r"(?:[/\\]|[A-Za-z]:[/\\]).*", re.DOTALL)
_DOMAIN = re.compile(
    r"(?!redacted$|removed$)(?:\*|\[[\da-f:.]+\]|(?=.*\w)[\w*.:-]+)", re.IGNORECASE
)
_FORMS = MappingProxyType(
    {
        "cwd": _ABSOLUTE_PATH,
        "writable_roots": _ABSOLUTE_PATH,
        "current_date": re.compile(r"\d{4}-\d\d-\d\d"),
        "timezone": re.compile(r"(?!redacted$|removed$)[\w/+:-]+", re.IGNORECASE),
        "allowed_domains": _DOMAIN,
        "denied_domains": _DOMAIN,
    }
)


def is_redacted(field: str, value: object) -> bool:
    """Whether the value, or one in a list, lacks the form that Codex gives this field."""
    form = _FORMS.get(field)
    if form is None or not value:
        return False
    values = value if isinstance(value, list | tuple) else (value,)
    return not all(form.fullmatch(str(one).strip()) for one in values)


def redacted_fields(settings: CodexSettings) -> Iterator[str]:
    return (field for field in _FORMS if is_redacted(field, getattr(settings, field)))
