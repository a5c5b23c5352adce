"""What may import what, and what an import costs."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORE = {"core", "rules", "wire", "fragments", "templates"}
MAY_IMPORT = {
    "templates": set(),
    "fragments": {"fragments", "templates"},
    "wire": {"wire", "fragments", "templates"},
    "rules": {"rules", "wire", "fragments"},
    "core": CORE,
    "session": {*CORE, "session"},
    "reports": {*CORE, "session", "reports"},
    "integrations": {*CORE, "integrations"},
    "testing": {*CORE, "session", "testing"},
    "cli": {*CORE, "session", "reports", "integrations", "testing", "cli"},
}
# The package's front door and `python -m` name what lies behind them.
ENTRY_POINTS = {"engine/__init__.py", "engine/__main__.py", "engine/codex.py"}
CORE_EDGE = {"engine/host.py"}
SOURCES = sorted(
    file.relative_to(ROOT).as_posix()
    for folder in ("engine", "fragments", "templates")
    for file in (ROOT / folder).rglob("*.py")
)


def layer_of_file(source):
    top, *rest = source.split("/")
    return top if top != "engine" else rest[0] if len(rest) > 1 else "core"


def layer_of_module(module):
    name = [*module.split("."), ""][1]
    return name if name in MAY_IMPORT else "core"


def imports(source):
    for node in ast.walk(ast.parse((ROOT / source).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source}: folders and packages differ, so import absolutely"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_inwards():
    wrong = [
        (source, module)
        for source in SOURCES
        if source not in ENTRY_POINTS
        for module in imports(source)
        if module.startswith("turncontext.")
        and layer_of_module(module) not in MAY_IMPORT[layer_of_file(source)]
    ]
    assert wrong == []


def module_of(source):
    parts = source.removeprefix("engine/").removesuffix(".py").removesuffix("__init__").split("/")
    return ".".join(["turncontext", *filter(None, parts)])


def test_no_modules_import_each_other():
    """An import inside a function, or for type checkers only, counts too."""
    modules = {module_of(source): source for source in SOURCES}
    graph = {}
    for module, source in modules.items():
        # `from package import name` imports the module of that name if there is one.
        named = (name if name in modules else name.rpartition(".")[0] for name in imports(source))
        graph[module] = set(named) & modules.keys()
    order = list(TopologicalSorter(graph).static_order())  # It raises CycleError, with the cycle.
    assert order.index("turncontext.wire.request") < order.index("turncontext.dialects")


def test_the_core_reaches_for_no_file_clock_or_process():
    outside = {"os", "io", "pathlib", "time", "datetime", "random", "socket", "subprocess", "sys"}
    wrong = [
        (source, module)
        for source in SOURCES
        if layer_of_file(source) == "core" and source not in ENTRY_POINTS | CORE_EDGE
        for module in imports(source)
        if module.partition(".")[0] in outside
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import turncontext", "deepdiff rich argparse jinja2"),
        (
            "from turncontext import *; Session().start_turn(TurnContext(model=Model('a')))",
            "deepdiff rich argparse psycopg pytest hypothesis",
        ),
        (
            "from turncontext.cli.main import main;"
            "main(['diff', '--json', 'examples/planning.toml', 'examples/building.json'])",
            "rich turncontext.session turncontext.reports.codex",
        ),
        (
            "from turncontext.cli.main import main;"
            "main(['replay', '--json', 'examples/stuck_plan_mode.jsonl'])",
            "logging jinja2 turncontext.session turncontext.wire",
        ),
    ],
)
def test_only_what_is_used_is_loaded(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert set(run.stderr.split()) & set(unwanted.split()) == set()
