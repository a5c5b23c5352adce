"""A throwaway llama.cpp server on loopback."""

import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.servers.installed import installed

_OPTIONS = (
    "--host 127.0.0.1 --port 0 --offline --no-webui --jinja --parallel 1 --ctx-size 4096 "
    "--threads 1 --cache-ram 0 --no-warmup -fit off -fa off -ctk f32 -ctv f32"
)
_START_SECONDS = 120


@contextmanager
def llama_server(*options, model="whole"):
    """Yields its URL.

    The model "one-layer" talks nonsense many times faster, for tests that only count tokens.
    """
    folder = installed()
    command = [folder / "llama/bin/llama-server", "--model", folder / f"{model}.gguf"]
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen(
            [*command, *_OPTIONS.split(), *options],
            env={"MKL_NUM_THREADS": "1"},  # and none of the user's LLAMA_ARG_ variables
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            yield _url_once_ready(server, Path(log.name))
        finally:
            server.kill()
            server.wait()


def _url_once_ready(server, log):
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        if ready := re.search(rb"server is listening on (http://\S+)\n", log.read_bytes()):
            return ready[1].decode()
        time.sleep(0.05)
    raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')}")
