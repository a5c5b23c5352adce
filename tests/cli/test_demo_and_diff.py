import json

import pytest

from turncontext.cli.main import main

OLD = '{"collaboration_mode": "plan", "extra": {"todo": "Caf\u00e9"}}'


@pytest.fixture
def run_diff(tmp_path, capsys):
    def run(name, content, *options, old=tmp_path / "old.json"):
        (tmp_path / "old.json").write_text(OLD, encoding="utf-8")
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["diff", str(old), str(tmp_path / name), *options])
        return status, *capsys.readouterr()

    return run


def test_the_demo_reports_what_the_session_really_sent(capsys):
    assert main(["demo", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [len(turn["changes"]) for turn in report["turns"]] == [5, 0, 2, 0, 5, 1, 1, 0, 1, 1, 1]
    assert (
        '\nchecks.lint.status = "passed"\n' in report["turns"][-1]["sent"][0]["content"][0]["text"]
    )
    for turn in report["turns"]:
        assert sum(len(item["content"]) for item in turn["sent"]) == len(turn["changes"])
    assert report["tokens_saved"] > report["tokens_sent"]


def test_diff_gives_changes_and_items(run_diff):
    status, out, _ = run_diff("new.toml", '[collaboration_mode]\nname = "default"', "--json")
    report = json.loads(out)
    fields = [{"name": "name", "old": "plan", "new": "default"}]
    assert status == 0
    assert report["changes"] == [
        {"section": "collaboration_mode", "kind": "changed", "fields": fields},
        {"section": "todo", "kind": "withdrawn", "fields": []},
    ]
    assert [len(item["content"]) for item in report["items"]] == [2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.json", "\ufeff" + OLD + "\r\n"),
        ("new.TOML", '\ufeffcollaboration_mode = "plan"\r\n[extra.todo]\r\ntext = "Caf\u00e9"\r\n'),
    ],
)
def test_the_same_settings_saved_another_way(run_diff, name, content):
    assert run_diff(name, content) == (0, "Nothing that the model reads has changed.\n", "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"permissions": {"sandbox": "all"}}', "'all'; expected one of read-only"),
        ('{"model": "a", "model": "b"}', "'model' appears twice"),
        ('{"model": "a",}', "line 1"),
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (OLD.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_unusable_file_gets_one_line_that_names_it(run_diff, content, message):
    status, out, err = run_diff("new.json", content)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "new.json" in err
    assert message in err


def test_diff_names_the_paths_into_a_state(run_diff, tmp_path):
    def settings(cart, **more):
        value = {"cart": cart, "note": "x" * 200, **more}
        return json.dumps({"extra": {"shop": {"value": value, "keys": {"cart": "sku"}}}})

    old = tmp_path / "shop.json"
    old.write_text(settings([{"sku": "A", "qty": 1}, {"sku": "B"}]))
    new = settings([{"sku": "A", "qty": 2}], coupon=None)
    _, out, _ = run_diff("new.json", new, old=old)
    assert out.startswith("shop changed: cart.A.qty 1 -> 2; cart.B removed; coupon added null\n")
    assert "\n  cart.A.qty = 2\n" in out


def test_settings_cannot_drive_the_terminal(run_diff):
    _, out, _ = run_diff("new.json", '{"developer_instructions": "\\u001b[2J[bold]"}')
    assert "\\x1b[2J[bold]" in out
