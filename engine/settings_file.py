"""Reads a `TurnContext` from a JSON or TOML file."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.errors import InvalidValue
from turncontext.host import read_text

_MAX_FILE_BYTES = 64_000_000


def load_settings(path: str | os.PathLike[str]) -> TurnContext:
    """A name that ends in `.toml` is read as TOML, and any other as JSON."""
    file = Path(path)
    text = read_text(file, _MAX_FILE_BYTES)
    is_toml = file.suffix.lower() == ".toml"
    try:
        data = tomllib.loads(text) if is_toml else json.loads(text, object_pairs_hook=_unique_keys)
        return TurnContext.from_dict(data)
    except InvalidValue as error:
        raise InvalidValue(f"{file}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidValue(
            f"{file} is not valid {'TOML' if is_toml else 'JSON'}: {error}"
        ) from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise InvalidValue(f"the key {key!r} appears twice; keep one")
        table[key] = value
    return table
