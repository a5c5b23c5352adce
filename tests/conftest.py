import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded, so that a failure in CI is the same failure on a laptop.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def codex_kit():
    """The folder that holds the recordings of real Codex, which are not part of this project."""
    folder = os.environ.get("TURNCONTEXT_CODEX_KIT")
    if not folder:
        pytest.skip("set TURNCONTEXT_CODEX_KIT to a folder of Codex recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def corpus(codex_kit, tmp_path_factory):
    """The unpacked recordings, as VERSION/SCENARIO folders."""
    folder = tmp_path_factory.mktemp("corpus")
    with tarfile.open(codex_kit / "corpus.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
