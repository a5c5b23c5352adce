"""A throwaway PgBouncer in transaction mode, on a private socket in front of a `Cluster`."""

import contextlib
import os
import shutil
import subprocess
import time
from uuid import uuid4

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.missing import lacking


@contextlib.contextmanager
def pgbouncer(cluster):
    """Gives the address of the cluster's database `postgres` by way of the pooler."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        lacking("no PgBouncer; run `apt-get install pgbouncer`")
    port = conninfo_to_dict(cluster.url)["port"]
    folder = cluster.folder / uuid4().hex[:8]
    folder.mkdir()
    if cluster.account:
        shutil.chown(folder, cluster.account["user"])
    # Taking the server's connections in turn gives each statement another one than the last.
    (folder / "settings.ini").write_text(f"""
[databases]
* = host={cluster.folder} port={port} user=postgres
[pgbouncer]
unix_socket_dir = {folder}
listen_port = {port}
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
server_login_retry = 0
""")
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [program, "settings.ini"], cwd=folder, stderr=log, **cluster.account
        ) as process,
    ):
        try:
            while not (folder / cluster.socket.name).exists():
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.01)
            yield make_conninfo(cluster.url, host=str(folder))
        finally:
            process.kill()
