import os
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

_NOT_APPLICABLE = "they do not apply to that framework or provider; -rs lists them"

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
        pytest.skip(
            "no recordings of Codex; if you have them, name their folder in TURNCONTEXT_CODEX_KIT"
        )
    return Path(folder)


@pytest.fixture(scope="session")
def corpus(codex_kit, tmp_path_factory):
    """The unpacked recordings, as VERSION/SCENARIO folders."""
    folder = tmp_path_factory.mktemp("corpus")
    with tarfile.open(codex_kit / "corpus.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def pytest_terminal_summary(terminalreporter):
    """One line for each thing that is missing, in place of one for each test that needs it."""
    reports = terminalreporter.stats.get("skipped", ())
    reasons = (report.longrepr[-1].removeprefix("Skipped: ") for report in reports)
    counts = Counter(one if one.startswith("no ") else _NOT_APPLICABLE for one in reasons)
    for reason, count in counts.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason}")
