"""The package works outside the checkout, installed from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
HOMES = {"engine": "", "fragments": "fragments", "templates": "templates"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pip(verb, *arguments):
    run(sys.executable, "-m", "pip", verb, *OFFLINE, *arguments)


def wheel(source):
    pip("wheel", "--wheel-dir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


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


@pytest.mark.parametrize("package", [wheel, git_url])
def test_everything_installs_as_one_package(tmp_path, package):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in HOMES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    expected = {Path(home, f) for folder, home in HOMES.items() for f in files_in(source / folder)}

    pip("install", "--target", site, package(source))
    shutil.rmtree(source)

    assert files_in(site / "turncontext") == expected
    assert Path("py.typed") in expected
    assert {entry.name.partition("-")[0] for entry in site.iterdir()} == {"bin", "turncontext"}
    # -S leaves out the hook of an editable install, so only the copy in `site` can answer.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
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
