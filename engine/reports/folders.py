"""Finds the rollouts and session logs under some paths, and audits them on every core."""

import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turncontext.fragments.errors import TurnContextError
from turncontext.reports.codex.errors import NotARollout, UnreadableRollout
from turncontext.reports.codex.rollout import SESSION_FOLDERS, find_rollouts
from turncontext.reports.findings import FileReport, Unusable
from turncontext.reports.sources import Path, audit

# Less than this is audited before worker processes would have started.
_LEAST_BYTES_FOR_WORKERS = 4 * 1024 * 1024


class FoundFile(NamedTuple):
    """A file to audit, or a folder that could not be listed."""

    path: str
    size: int
    in_folder: bool  # It was found in a folder, and not named by the caller.
    problem: str | None = None  # why it could not be listed, if it is a folder


def codex_folders() -> list[str]:
    """Return the folders of $CODEX_HOME or ~/.codex that hold rollouts, or else the home itself."""
    home = os.environ.get("CODEX_HOME") or os.path.expanduser(os.path.join("~", ".codex"))
    folders = [os.path.join(home, name) for name in SESSION_FOLDERS]
    return list(filter(os.path.isdir, folders)) or [home]


def find_files(paths: Iterable[Path]) -> list[FoundFile]:
    """Return the named files, and the .jsonl and .jsonl.zst files under the named folders.

    A file is listed once, however many paths lead to it. A path that does not exist is listed too,
    as is each folder that cannot be read, so that `audit_files` reports them.
    """
    by_real_path: dict[str, FoundFile] = {}
    errors: list[OSError] = []
    for given in paths:
        path = os.fspath(given)
        is_folder = os.path.isdir(path)
        files = find_rollouts(path, on_error=errors.append) if is_folder else [path]
        for file in files:
            size = os.path.getsize(file) if os.path.isfile(file) else 0
            by_real_path.setdefault(os.path.realpath(file), FoundFile(file, size, is_folder))
    unlisted = [FoundFile(error.filename, 0, True, error.strerror) for error in errors]
    return [*by_real_path.values(), *unlisted]


def audit_files(
    files: Sequence[FoundFile], *, redact: bool = False
) -> Iterator[tuple[FoundFile, FileReport | Unusable]]:
    """Yield each file with its result, in the order in which they finish.

    A file that cannot be audited gives an `Unusable`, and does not stop the rest.
    """
    workers = min(_count_cores(), len(files))
    if workers < 2 or sum(file.size for file in files) < _LEAST_BYTES_FOR_WORKERS:
        for file in files:
            yield file, _audit_file(file, redact)
        return
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed

    # Ctrl-C reaches the workers too. With the default handler they exit without a traceback.
    pool = ProcessPoolExecutor(
        workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        largest_first = sorted(files, key=lambda file: file.size, reverse=True)
        jobs = {pool.submit(_audit_file, file, redact): file for file in largest_first}
        for job in as_completed(jobs):
            file = jobs.pop(job)
            if isinstance(job.exception(), BrokenExecutor):
                yield file, _make_unusable(file, "a worker was killed, perhaps for memory", redact)
            else:
                yield file, job.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _audit_file(file: FoundFile, redact: bool) -> FileReport | Unusable:
    if file.problem:
        return _make_unusable(file, file.problem, redact)
    is_stray = False
    try:
        return audit(file.path, redact=redact)
    except UnreadableRollout as error:
        problem = error.problem
        if error.detail and not redact:
            problem += f" ({error.detail})"
        is_stray = file.in_folder and isinstance(error, NotARollout)
    except OSError as error:
        problem = error.strerror or "it cannot be read"
    except MemoryError:
        problem = "there is not enough memory to read it"
    except TurnContextError as error:
        problem = str(error).replace(file.path, "it")
    except Exception as error:  # a fault of ours, which must not cost the other files their audit
        problem = f"turncontext failed on it, with {type(error).__name__}"
    return _make_unusable(file, problem, redact, is_stray=is_stray)


def _make_unusable(
    file: FoundFile, problem: str, redact: bool, *, is_stray: bool = False
) -> Unusable:
    path = "(redacted)" if redact else file.path
    return Unusable(path, problem, is_stray)
