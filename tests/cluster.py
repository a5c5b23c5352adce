"""A throwaway PostgreSQL cluster on a private socket. `.ci/postgres` runs this file.

It needs only the standard library, so that it works before the project is installed.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

VARIABLE = "TURNCONTEXT_TEST_POSTGRES"
_PORT = 5432  # only a part of the socket's name


def find_programs():
    """The folder that holds the server's programs, which Debian keeps off the PATH."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
    initdb = newest or shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


class Cluster:
    """`durable=False` turns fsync off, which is quicker and survives all but a power cut."""

    def __init__(self, *, durable=False):
        self._programs = find_programs()
        if not self._programs:
            raise RuntimeError("PostgreSQL's server is not installed: apt-get install postgresql")
        self._durable = durable

    def __enter__(self):
        # Not under TMPDIR: a socket's path is limited to about 100 bytes, and the server's
        # account may have no way into it.
        self.folder = Path(tempfile.mkdtemp(prefix="turncontext-pg-", dir="/tmp"))
        self.data = self.folder / "data"
        self.socket = self.folder / f".s.PGSQL.{_PORT}"
        self.url = f"postgresql://postgres@{quote(str(self.folder), safe='')}:{_PORT}/postgres"
        self.account = {}
        try:
            if os.geteuid() == 0:  # the server refuses to run as root
                shutil.chown(self.folder, "postgres", "postgres")
                self.account = {"user": "postgres", "group": "postgres", "extra_groups": []}
            self._run("initdb", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync")
            with (self.data / "postgresql.conf").open("a") as settings:
                settings.write(
                    f"listen_addresses = ''\nport = {_PORT}\n"
                    f"unix_socket_directories = '{self.folder}'\n"
                    f"fsync = {'on' if self._durable else 'off'}\n"
                )
            # The superuser needs no password. Any role that a test adds does.
            (self.data / "pg_hba.conf").write_text(
                "local all postgres trust\nlocal all all scram-sha-256\n"
            )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.crash()
        finally:
            shutil.rmtree(self.folder)

    def start(self):
        if not self._is_running():
            self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def crash(self):
        """Stop with no shutdown checkpoint, so that the next start has to recover."""
        if self._is_running():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _is_running(self):
        return (self.data / "postmaster.pid").exists()

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, "-D", self.data, *arguments],
            cwd=self.folder,
            env={"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **self.account,
        )
        if done.returncode:
            log = self.folder / "log"
            details = log.read_text() if log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{done.stderr}{details}")


def main(command):
    if not command:
        print("usage: .ci/postgres COMMAND [ARGUMENT...]", file=sys.stderr)
        return 2
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        with Cluster() as cluster:
            child = subprocess.Popen(command, env={**os.environ, VARIABLE: cluster.url})
            # The command decides when to stop, and keeps its database until then.
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends this to both
            for stop in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(stop, lambda number, _: child.send_signal(number))
            status = child.wait()
    except (OSError, RuntimeError) as error:
        print(f".ci/postgres: {error}", file=sys.stderr)
        return 2
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
