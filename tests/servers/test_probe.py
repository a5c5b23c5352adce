"""`turncontext probe` against a real llama.cpp, with templates that carry, drop and refuse."""

import json

import pytest

from tests.servers.chat_templates import template_sources
from tests.servers.llama import llama_server
from turncontext.cli.main import main


def probe(capsys, url, *options):
    status = main(["probe", url, "--model", "any", "--json", *options])
    return status, *capsys.readouterr()


@pytest.mark.parametrize(
    ("template", "verdicts", "best"),
    [
        ("smollm2", "carried carried carried carried", ("developer", "before")),
        ("qwen3_vl", "dropped dropped carried carried", ("user", "inline")),
        ("qwen3_5_think", "refused refused carried carried", ("user", "inline")),
        ("gemma3", "refused refused carried refused", ("user", "inline")),
        ("phi4", "carried carried dropped carried", ("developer", "before")),  # shows no results
    ],
)
def test_verdicts(template, verdicts, best, tmp_path, capsys):
    file = tmp_path / "template.jinja"
    file.write_text(template_sources()[template], encoding="utf-8")
    with llama_server("--chat-template-file", file, model="one-layer") as url:
        status, out, _ = probe(capsys, url)
    report = json.loads(out)
    assert [shape["verdict"] for shape in report["shapes"]] == verdicts.split()
    assert (status, tuple(report["recommended"].values())) == (0, best)


def test_a_server_that_wants_a_key(capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    with llama_server("--api-key", "sesame", model="one-layer") as url:
        status, out, err = probe(capsys, url)
        assert (status, out) == (2, "") and "wants a key" in err
        assert probe(capsys, url, "--key-env", "OPENAI_API_KEY")[0] == 0
