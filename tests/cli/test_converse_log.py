"""replay, timeline and audit of a Converse log that has bytes, a `Temporary` and `Tools`."""

import json

from turncontext import Session, Temporary, Tools, TurnContext
from turncontext.cli.main import main
from turncontext.dialects import BedrockConverse


def test_each_command_reads_it(tmp_path, capsys):
    log = tmp_path / "log.jsonl"
    content = [{"reasoningContent": {"redactedContent": b"\xff"}}, {"text": "Done."}]
    response = {"output": {"message": {"role": "assistant", "content": content}}}
    with Session.open(log, dialect=BedrockConverse()) as session:
        for name in ("search", "merge"):
            tools = Tools([{"toolSpec": {"name": name, "inputSchema": {"json": {}}}}])
            passage = Temporary(f"How to {name}.")
            session.start_turn(TurnContext(extra={"github": tools}), [passage, "Go."])
            session.record(response | {"stopReason": "end_turn"})

    def run(command, *options):
        assert main([command, str(log), *options]) == 0
        return capsys.readouterr().out

    assert "No findings" in run("audit")
    request = run("replay", "--turn", "2")
    assert "How to merge." in request and "How to search." not in request
    assert "How to" not in run("replay", "--visible")
    assert json.loads(run("replay", "--json"))["dialect"] == "converse"
    [change] = json.loads(run("timeline", "--json"))["turns"][1]["changes"]
    assert [(field["name"], field["kind"]) for field in change["fields"]] == [
        ("merge", "added"),
        ("search", "removed"),
    ]
    assert "github added: tools search\n" in run("timeline")
    assert "2 turns" in run("timeline", "--html", str(tmp_path / "page.html"))
