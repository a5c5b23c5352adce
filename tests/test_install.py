"""The package works outside the checkout, as the wheel that pip builds from a git URL."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib import import_module, metadata
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
HOMES = {"engine": "", "fragments": "fragments", "templates": "templates"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("no git; run `apt-get install git`")
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "All")
    return f"git+{source.as_uri()}"


def files_in(folder):
    return {
        file.relative_to(folder)
        for file in folder.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }


def test_everything_installs_as_one_package(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in HOMES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    expected = {Path(home, f) for folder, home in HOMES.items() for f in files_in(source / folder)}

    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *OFFLINE,
        "--no-compile",
        "--target",
        site,
        git_url(source),
    )
    shutil.rmtree(source)

    assert files_in(site / "turncontext") == expected
    assert Path("py.typed") in expected
    assert {entry.name.partition("-")[0] for entry in site.iterdir()} == {"bin", "turncontext"}
    # -S leaves out the hook of an editable install, so only the copy in `site` can answer.
    # The dependencies come from every folder that this process has an installed package from.
    folders = {str(installed.locate_file("")) for installed in metadata.distributions()}
    libraries = [folder for folder in sys.path if folder in folders]
    path = os.pathsep.join([str(site), *libraries])
    environment = os.environ | {"PYTHONPATH": path}
    demo = run(
        sys.executable, "-S", site / "bin/turncontext", "demo", cwd=tmp_path, env=environment
    )
    assert "<collaboration_mode>" in demo


def test_a_type_checker_follows_the_checkout_from_a_users_file(tmp_path):
    if not list(Path(sysconfig.get_path("purelib")).glob("turncontext-links.pth")):
        pytest.skip("this environment was not made by `make test`")
    (tmp_path / "agent.py").write_text(
        "from turncontext import Permissions\nreveal_type(Permissions().sandbox)\n"
    )
    assert 'type is "str"' in run(sys.executable, "-m", "mypy", "agent.py", cwd=tmp_path)


def test_the_command_knows_its_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(sys.executable, "-m", "turncontext", "--version") == f"turncontext {version}\n"


@pytest.mark.parametrize("name", ["turncontext", "turncontext.testing", "turncontext.codex"])
def test_every_lazy_export_loads(name):
    package = import_module(name)
    assert [key for key in package.__all__ if not hasattr(package, key)] == []
    assert not hasattr(package, "no_such_name")


def test_the_constraints_are_names_and_versions_that_meet_what_is_declared():
    lines = (ROOT / ".ci/constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []
    pins = dict(line.split("==") for line in lines)
    assert len(pins) == len(lines)

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for text in chain(project["dependencies"], *project["optional-dependencies"].values()):
        declared = Requirement(text)
        name = canonicalize_name(declared.name)
        if name != "turncontext":
            assert name in pins, "run `make constraints`"
            assert pins[name] in declared.specifier, "run `make constraints`"
