"""The lock that keeps a second writer out of a file, and never a reader."""

import contextlib
import io
import sys

if sys.platform == "win32":
    import msvcrt

    # Windows denies reads of a locked byte, so this one lies past the end of any log.
    _LOCKED_BYTE = 1 << 40

    def _set_lock(file: io.FileIO, is_held: bool) -> None:
        file.seek(_LOCKED_BYTE)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if is_held else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(file: io.FileIO, is_held: bool) -> None:
        # Every release uses `flock`. A lock of another kind would not keep an older writer out.
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN)


def try_lock(file: io.FileIO) -> bool:
    with contextlib.suppress(BlockingIOError, PermissionError):
        _set_lock(file, True)
        return True
    return False


def unlock(file: io.FileIO) -> None:
    _set_lock(file, False)
