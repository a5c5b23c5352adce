"""Secrets stay out of prompts and errors."""

import dataclasses
import datetime
import itertools
import traceback
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlparse, urlsplit

import httpx
import pydantic
import pytest
import urllib3
from pydantic import BaseModel, Field, PlainSerializer, field_serializer, model_serializer

from turncontext import (
    Fragment,
    InvalidValue,
    Personality,
    Session,
    State,
    TemplateError,
    TurnContext,
    TurnContextError,
    Wording,
)
from turncontext.cli.main import main
from turncontext.reports.sources import audit
from turncontext.session import FileStore, MemoryStore

MASK = "**********"
URL = "postgresql://app:hunter2@db/shop"
Masked = Annotated[str, PlainSerializer(lambda _: "****", when_used="json")]


class Card(BaseModel, frozen=True):
    number: Masked = "hunter2"


class User(BaseModel, frozen=True):
    name: str
    roles: frozenset[int] = frozenset({8, 1})


class StoredUser(User, frozen=True):
    password: str = "hunter2"


class Team(BaseModel):
    members: set[User]


class Renamed(BaseModel):
    password: str = "hunter2"

    @model_serializer(when_used="json")
    def hide(self):
        return {"has_password": True}


class Revealed(BaseModel):
    token: pydantic.SecretStr = pydantic.SecretStr("hunter2")

    @field_serializer("token", when_used="json")
    def reveal(self, token):
        return token.get_secret_value()


class Overridden(BaseModel):
    password: str = "hunter2"

    def model_dump_json(self, **options):
        return super().model_dump_json(exclude={"password"}, **options)


@pydantic.dataclasses.dataclass
class Login:
    pin: Masked = "hunter2"
    password: str = Field("hunter2", exclude=True)


@dataclasses.dataclass
class NamedLogin(Login):
    name: str = "Ada"


@dataclasses.dataclass
class Plain:
    pin: Masked = "hunter2"
    password: Annotated[str, Field(exclude=True)] = "hunter2"


class Box(BaseModel):
    inside: Any


class Failing(BaseModel):
    password: str = "hunter2"

    @field_serializer("password")
    def fail(self, password):
        raise ValueError(password)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (Card(), {"number": "****"}),
        (Box(inside={Card()}), {"inside": [{"number": "****"}]}),
        (
            Team(members={StoredUser(name="b"), StoredUser(name="a")}),
            {"members": [{"name": "a", "roles": [1, 8]}, {"name": "b", "roles": [1, 8]}]},
        ),
        (Renamed(), {"has_password": True}),
        (Revealed(), {"token": MASK}),
        (Overridden(), {}),
        (Login(), {"pin": "****"}),
        (NamedLogin(), {"pin": "****", "name": "Ada"}),
        (Plain(), {"pin": "****"}),
    ],
)
def test_what_pydantics_json_hides_is_not_sent(given, kept):
    assert State({"it": given}).value == {"it": kept}


def test_a_value_reads_the_same_inside_a_model():
    noon = datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.UTC)
    waits = {datetime.timedelta(minutes=minutes) for minutes in range(20)}
    data = {"at": noon, "waits": waits, "by": {noon: {9, 10}, 1: 1.0, False: None, None: (1, 2)}}
    assert State(Box(inside=data)).render() == State({"inside": data}).render()


@pytest.mark.parametrize(
    "parse",
    [pydantic.AnyUrl, pydantic.PostgresDsn, httpx.URL, urlsplit, urlparse, urllib3.util.parse_url],
)
@pytest.mark.parametrize("text", [URL, "postgresql://app@db/shop?password=hunter2&a=1"])
def test_the_password_in_a_url_object_is_masked(parse, text):
    url = parse(text)
    for value in ({"it": url}, Box(inside=[url])):
        sent = State(value).render()
        assert "hunter2" not in sent
        assert all(part in sent for part in (MASK, "app", "db", "shop"))


def test_each_host_of_a_url_keeps_its_name():
    url = pydantic.PostgresDsn("postgresql://a:hunter2@one:1,b:hunter3@two:2/shop")
    assert State({"it": url}).value["it"] == f"postgresql://a:{MASK}@one:1,b:{MASK}@two:2/shop"


@pytest.mark.parametrize(
    "value",
    [
        {"users": [{"id": None, "password": "hunter2"}]},
        {"users": {"password": "hunter2"}},
        {"users": ["hunter2"]},
        {("hunter2", 1): 1},
        ["hunter2"],
        Failing(),
        Box(inside=itertools.repeat("hunter2")),
    ],
)
def test_an_error_quotes_no_data(value):
    with pytest.raises(InvalidValue) as caught:
        State(value, keys={"users": "id"})
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "name",
    [
        URL,
        Path(URL),
        URL.encode(),
        pydantic.AnyUrl(URL),
        " POSTGRESQL+psycopg://app:a/b hunter2@" + "db" * 200,
        "mysql://app:hunter2@db/shop",
        "host=db password=hunter2",
        "host=db password = 'a hunter2'",
    ],
)
def test_an_error_about_a_sessions_name_or_store_has_no_password(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for attempt in (
        lambda: Session.open(name),
        lambda: Session.open(name, store=FileStore(tmp_path)),
        lambda: Session.open(name, store=MemoryStore(), read_only=True),
        lambda: Session.open("thread", store=name),
        lambda: Session().fork(name),
    ):
        with pytest.raises(TurnContextError) as caught:
            attempt()
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert list(tmp_path.iterdir()) == []


def test_a_database_url_in_place_of_a_file_is_not_quoted():
    with pytest.raises(InvalidValue, match="a database URL") as caught:
        audit(URL)
    assert "hunter2" not in str(caught.value)


def test_a_template_cannot_reach_the_process():
    source = "{{ cycler.__init__.__globals__.os.environ }}"

    class Own(Fragment, frozen=True):
        template = source

    with pytest.raises(TemplateError, match="unsafe"):
        Personality("terse").render(Wording({"personality": source}))
    with pytest.raises(TemplateError, match="unsafe"):
        Own().render()


@pytest.mark.parametrize(
    "settings",
    [
        {"extra": {"shop": {"password": "hunter2"}}},
        {"extra": [{"password": "hunter2"}]},
        {"extra": {"shop": [{"password": "hunter2"}]}},
    ],
)
def test_data_in_the_wrong_place_is_not_quoted(settings):
    for build in (lambda: TurnContext(**settings), lambda: TurnContext.from_dict(settings)):
        with pytest.raises(InvalidValue) as caught:
            build()
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("exists", [False, True])
def test_a_timeline_page_is_as_private_as_its_log(tmp_path, exists):
    log = tmp_path / "thread.jsonl"
    page = tmp_path / "page.html"
    with Session.open(log) as session:
        session.start_turn(TurnContext(extra={"shop": State({"pin": "hunter2"})}), "Hi.")
    if exists:
        page.touch()
        page.chmod(0o644)
    assert main(["timeline", str(log), "--html", str(page)]) == 0
    assert page.stat().st_mode & 0o777 == 0o600
