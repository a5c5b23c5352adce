"""Helpers that look at this machine. Everything else at this level is pure."""

import datetime
import hashlib
import json
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from turncontext.context import TurnContext
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue, SectionTooLarge
from turncontext.fragments.workspace import (
    AGENTS_FILES,
    Environment,
    InstructionFile,
    UserInstructions,
)


def current_environment(cwd: str | os.PathLike[str] | None = None) -> Environment:
    """The working directory, shell, date and time zone of this process, now."""
    now = datetime.datetime.now().astimezone()
    shell = os.environ.get("SHELL") or os.environ.get("COMSPEC")
    return Environment(
        cwd=os.path.abspath(cwd or "."),
        shell=PurePath(shell).name.removesuffix(".exe") if shell else None,
        current_date=now.date(),
        timezone=_zone_name() or datetime.timezone(now.utcoffset() or datetime.timedelta()),
    )


def _zone_name() -> str | None:
    """The IANA name of this process's zone. A POSIX rule in TZ, such as JST-9, has none."""
    from zoneinfo import ZoneInfo

    from tzlocal import get_localzone_name

    given = os.environ.get("TZ")
    try:
        if given is None:
            return get_localzone_name()
        # tzlocal would pass over a TZ that it does not know, and name the machine's zone.
        name = given.removeprefix(":")
        if os.path.isabs(name):
            name = os.path.realpath(name).partition("/zoneinfo/")[2]
        return ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        return None


def read_project_instructions(
    cwd: str | os.PathLike[str] | None = None,
    *,
    root: str | os.PathLike[str] | None = None,
    filenames: Sequence[str] = AGENTS_FILES,
    max_bytes: int = TurnContext().max_section_bytes,
) -> UserInstructions | None:
    """Join the instruction files from the project root down to `cwd`. None if there are none.

    The root is the nearest folder that holds `.git`, or else `cwd`. Each folder contributes the
    first of `filenames` that it has. The statement names the files unless they are AGENTS.md.
    """
    if isinstance(filenames, str):
        raise invalid("filenames", filenames, "a list")
    here = Path(cwd or ".").resolve(strict=True)
    upwards = [here, *here.parents]
    if root is None:
        top = next((folder for folder in upwards if (folder / ".git").exists()), here)
    elif (top := Path(root).resolve()) not in upwards:
        raise invalid("root", os.fspath(root), f"a folder that contains {here}")
    texts, files = [], []
    for folder in reversed(upwards[: upwards.index(top) + 1]):
        file = next((folder / name for name in filenames if (folder / name).is_file()), None)
        if file and (text := read_text(file, max_bytes).strip()):
            texts.append(text)
            files.append(InstructionFile(file, hashlib.sha256(text.encode()).hexdigest()))
    return UserInstructions("\n\n".join(texts), directory=here, files=files) if texts else None


def read_text(file: Path, max_bytes: int) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(max_bytes + 1)
    except UnicodeDecodeError as error:
        raise InvalidValue(f"{file} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    if len(text.encode()) > max_bytes:
        raise SectionTooLarge(f"{file} is larger than the limit of {max_bytes:,} bytes")
    if "\0" in text:
        raise InvalidValue(f"{file} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text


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
