"""Reads settings from this machine: its environment, AGENTS.md files and settings files.

The settings diff never looks at a clock, a file or an environment variable. A caller who wants
these calls the functions here, and puts the results in a `TurnContext`.
"""

import datetime
import hashlib
import json
import os
import re
import tomllib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from turncontext.context import DEFAULT_MAX_SECTION_BYTES, TurnContext
from turncontext.fragments.checks import invalid
from turncontext.fragments.errors import InvalidValue, SectionTooLarge
from turncontext.fragments.workspace import (
    AGENTS_FILES,
    Environment,
    InstructionFile,
    UserInstructions,
)

_MOST_SETTINGS_FILE_BYTES = 64_000_000

# tomllib's memory grows with the square of a dotted key's length, and is about 1 kB for each table.
_MOST_PARTS_IN_A_KEY = 64
_MOST_KEY_PARTS_IN_A_FILE = 1_000_000
_TOML_KEY_PART = re.compile(r"""[\w-]++|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?""")
# Strings and comments are matched too, so that the dots in them are passed over.
_TOML_TOKEN = re.compile(
    r'''"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}|#.*+|'''
    r"""'''(?:[^']++|'(?!''))*+'{0,5}|"""
    rf"(?P<parts>(?:{_TOML_KEY_PART.pattern})(?:[ \t]*+\.[ \t]*+(?:{_TOML_KEY_PART.pattern}))*+)"
    r"(?P<ends_key>[ \t]*+[=\]])?"
)


def current_environment(cwd: str | os.PathLike[str] | None = None) -> Environment:
    """Return the working directory, shell, date and time zone that this process has now.

    The zone is its IANA name if it has one, and otherwise an offset such as "UTC+09:00".

    Args:
        cwd: A directory to state in place of the process's own. It is made absolute.
    """
    now = datetime.datetime.now().astimezone()
    offset = datetime.timezone(now.utcoffset() or datetime.timedelta())
    return Environment(
        cwd=os.path.abspath(cwd or "."),
        shell=_find_shell_name(),
        current_date=now.date(),
        timezone=_find_zone_name() or offset,
    )


def _find_shell_name() -> str | None:
    path = os.environ.get("SHELL") or os.environ.get("COMSPEC")
    if not path:
        return None
    return PurePath(path).name.removesuffix(".exe")


def _find_zone_name() -> str | None:
    """Return the IANA name of this process's zone. A POSIX rule in TZ, such as JST-9, has none."""
    from zoneinfo import ZoneInfo

    from tzlocal import get_localzone_name

    variable = os.environ.get("TZ")
    try:
        if variable is None:
            return get_localzone_name()
        # Read TZ here: tzlocal would ignore a value that it does not know, and name the machine's
        # zone, which is not the one that the process uses.
        name = variable.removeprefix(":")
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
    max_bytes: int = DEFAULT_MAX_SECTION_BYTES,
) -> UserInstructions | None:
    """Join the instruction files of each folder from the project's root down to `cwd`.

    Args:
        cwd: The folder that the agent works in. The default is the process's own.
        root: The highest folder to read. The default is the nearest one that holds `.git`, or
            `cwd` if none does.
        filenames: The names to look for. Each folder gives the first of them that it has.
        max_bytes: The most that one file may hold.

    Returns:
        The instructions, or None if no folder has a file with any text.

    Raises:
        InvalidValue: `root` does not contain `cwd`, or a file is not UTF-8 text, or is a link that
            leads out of the project, into `.git` or to a `.env` file.
        SectionTooLarge: A file is larger than `max_bytes`.
        OSError: `cwd` does not exist, or a file cannot be read.
    """
    if isinstance(filenames, str):
        raise invalid("filenames", filenames, "a list")
    directory = Path(cwd or ".").resolve(strict=True)
    texts = []
    files = []
    folders = _list_project_folders(directory, root)
    for folder in folders:
        file = _find_first_file(folder, filenames)
        if file is None:
            continue
        _refuse_link_to_private_file(file, top=folders[0])
        text = _read_text(file, max_bytes).strip()
        if text:
            texts.append(text)
            files.append(InstructionFile(file, hashlib.sha256(text.encode()).hexdigest()))
    if not texts:
        return None
    return UserInstructions("\n\n".join(texts), directory=directory, files=files)


def _list_project_folders(directory: Path, root: str | os.PathLike[str] | None) -> list[Path]:
    """Return the folders from the project's root down to `directory`, both included."""
    upwards = [directory, *directory.parents]
    if root is None:
        top = next((folder for folder in upwards if (folder / ".git").exists()), directory)
    else:
        top = Path(root).resolve()
        if top not in upwards:
            raise invalid("root", os.fspath(root), f"a folder that contains {directory}")
    return list(reversed(upwards[: upwards.index(top) + 1]))


def _find_first_file(folder: Path, filenames: Sequence[str]) -> Path | None:
    for name in filenames:
        if (folder / name).is_file():
            return folder / name
    return None


def _refuse_link_to_private_file(file: Path, top: Path) -> None:
    """Whoever wrote a cloned project chose its links, and could name any file of this machine."""
    target = file.resolve()
    is_link = target != Path(os.path.normpath(file))
    if not is_link:
        return
    if not target.is_relative_to(top):
        problem = f"out of the project {top}"
    elif ".git" in target.relative_to(top).parts or target.name.startswith(".env"):
        problem = "to a file that may hold credentials"
    else:
        return
    raise InvalidValue(f"{file} links {problem}; if you trust it, put a copy in the link's place")


def load_settings(path: str | os.PathLike[str]) -> TurnContext:
    """Read a context from a file that holds what `TurnContext.from_dict` takes.

    Args:
        path: A UTF-8 file of up to 64 MB. It is TOML if its name ends in `.toml`, and else JSON.
            A TOML key has at most 64 dotted parts, and all of them together 1,000,000.

    Raises:
        InvalidValue: The file is too large, cannot be parsed, repeats a key or has a bad setting.
            The message names the file.
        OSError: The file cannot be read.
    """
    file = Path(path)
    text = _read_text(file, _MOST_SETTINGS_FILE_BYTES)
    language = "TOML" if file.suffix.lower() == ".toml" else "JSON"
    try:
        if language == "TOML":
            _check_toml_keys(text)
            data = tomllib.loads(text)
        else:
            data = json.loads(text, object_pairs_hook=_refuse_repeated_keys)
        return TurnContext.from_dict(data)
    except InvalidValue as error:
        raise InvalidValue(f"{file}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"{file} is not valid {language}: {error}") from None


def _check_toml_keys(text: str) -> None:
    """Refuse keys that tomllib would run out of memory on."""
    total = 0
    for token in _TOML_TOKEN.finditer(text):
        if token["parts"] is None:
            continue
        parts = _TOML_KEY_PART.finditer(text, *token.span("parts"))
        count = len(list(islice(parts, _MOST_PARTS_IN_A_KEY + 1)))
        if count > _MOST_PARTS_IN_A_KEY:
            line = text.count("\n", 0, token.start()) + 1
            raise InvalidValue(f"line {line}: a key has at most {_MOST_PARTS_IN_A_KEY} parts")
        if token["ends_key"]:
            total += count
        if total > _MOST_KEY_PARTS_IN_A_FILE:
            raise InvalidValue(f"a TOML file has at most {_MOST_KEY_PARTS_IN_A_FILE:,} key parts")


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. Left to itself, `json` would silently keep the last of two values."""
    table = {}
    for key, value in pairs:
        if key in table:
            raise InvalidValue(f"the key {key!r} appears twice; keep one")
        table[key] = value
    return table


def _read_text(file: Path, max_bytes: int) -> str:
    """Return a UTF-8 file's text, with LF line ends and no BOM. Reading stops past the limit."""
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
