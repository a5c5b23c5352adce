"""Finds the files under some paths, and audits them on every core."""

import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from turncontext.fragments.errors import TurnContextError
from turncontext.reports.codex.errors import NotARollout, UnreadableRollout
from turncontext.reports.codex.reading.rollout import SESSION_FOLDERS, rollouts_under
from turncontext.reports.findings import FileReport, Unusable
from turncontext.reports.sources import Path, audit

_WORTH_WORKERS = 1 << 22  # bytes; less is done before the workers would have started


class FoundFile(NamedTuple):
    path: str
    size: int
    in_folder: bool
    problem: str | None = None  # why it cannot be listed, if it is a folder


def codex_folders() -> list[str]:
    """Where Codex keeps rollouts: under $CODEX_HOME, or else ~/.codex."""
    home = os.environ.get("CODEX_HOME") or os.path.expanduser(os.path.join("~", ".codex"))
    folders = [os.path.join(home, name) for name in SESSION_FOLDERS]
    return list(filter(os.path.isdir, folders)) or [home]


def find_files(paths: Iterable[Path]) -> list[FoundFile]:
    """Each file once, however many of the paths lead to it."""
    found: dict[str, FoundFile] = {}
    unlisted: list[OSError] = []
    for path in (os.fspath(given) for given in paths):
        is_folder = os.path.isdir(path)
        for file in rollouts_under(path, unlisted.append) if is_folder else [path]:
            size = os.path.getsize(file) if os.path.isfile(file) else 0
            found.setdefault(os.path.realpath(file), FoundFile(file, size, is_folder))
    return [*found.values(), *(FoundFile(e.filename, 0, True, e.strerror) for e in unlisted)]


def audit_files(
    files: Sequence[FoundFile], *, redact: bool = False
) -> Iterator[tuple[FoundFile, FileReport | Unusable]]:
    """Each file and its result, as it is finished. One bad file does not stop the rest."""
    job = partial(_audit_file, redact=redact)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, len(files))
    if workers < 2 or sum(file.size for file in files) < _WORTH_WORKERS:
        yield from zip(files, map(job, files), strict=True)
        return
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed

    # An interrupt reaches the whole process group. Workers should die of it without a word.
    pool = ProcessPoolExecutor(
        workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        largest_first = sorted(files, key=lambda file: -file.size)
        jobs = {pool.submit(job, file): file for file in largest_first}
        for finished in as_completed(jobs):
            file = jobs.pop(finished)
            if isinstance(finished.exception(), BrokenExecutor):
                yield file, _unusable(file, "a worker was killed, perhaps for memory", redact)
            else:
                yield file, finished.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _audit_file(file: FoundFile, redact: bool) -> FileReport | Unusable:
    if file.problem:
        return _unusable(file, file.problem, redact)
    try:
        return audit(file.path, redact=redact)
    except UnreadableRollout as error:
        problem = error.problem + (f" ({error.detail})" if error.detail and not redact else "")
        return _unusable(file, problem, redact, file.in_folder and isinstance(error, NotARollout))
    except OSError as error:
        return _unusable(file, error.strerror or "it cannot be read", redact)
    except MemoryError:
        return _unusable(file, "there is not enough memory to read it", redact)
    except TurnContextError as error:
        return _unusable(file, str(error).replace(file.path, "it"), redact)
    except Exception as error:  # a fault of ours, which must not cost the other files their audit
        return _unusable(file, f"turncontext failed on it, with {type(error).__name__}", redact)


def _unusable(file: FoundFile, problem: str, redact: bool, is_stray: bool = False) -> Unusable:
    return Unusable("(redacted)" if redact else file.path, problem, is_stray)
