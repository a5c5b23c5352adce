"""The store suite on every store that ships, and what is particular to a folder of files."""

import pytest
from psycopg import ClientCursor
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from turncontext import InvalidValue, Session
from turncontext.session import (
    HEADER,
    FileStore,
    MemoryStore,
    SessionNotFound,
    UnreadableLog,
    copy_session,
)
from turncontext.session.postgres import PostgresStore
from turncontext.testing.stores import StoreSuite


class TestMemory(StoreSuite):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestFolder(StoreSuite):
    @pytest.fixture
    def store(self, tmp_path):
        return FileStore(tmp_path)


class TestPostgres(StoreSuite):
    @pytest.fixture
    def store(self, database):
        with PostgresStore(database) as store:
            yield store


class TestPostgresWithAnAwkwardPool(StoreSuite):
    @pytest.fixture
    def store(self, database):
        def configure(connection):
            connection.execute("SET default_transaction_isolation = serializable")
            connection.commit()

        options = {"row_factory": dict_row, "cursor_factory": ClientCursor}
        with ConnectionPool(
            database, min_size=4, kwargs=options, configure=configure, timeout=10
        ) as pool:
            yield PostgresStore(pool)


def test_one_connection_is_enough_to_copy_within_a_store(database):
    lines = [HEADER, *[b"line"] * 2500]  # more than opening reads
    with ConnectionPool(database, min_size=1, timeout=10) as pool:
        store = PostgresStore(pool)
        store.create("a", lines)
        copy_session("a", "b", source=store, target=store)
        assert list(store.lines("b")) == lines


def test_without_a_folder_names_are_paths_from_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    store = FileStore(sync=False)
    for name in ("a", "b", "in/c"):
        store.create(name, [HEADER])
    store.delete("b")
    assert list(store.names()) == ["a"]
    assert list(FileStore(tmp_path / "in").names()) == ["c"]


def test_the_suite_catches_a_store_that_lets_two_writers_in():
    class Careless(MemoryStore):
        def open(self, name, *, read_only=False):
            log = super().open(name, read_only=read_only)
            log.append = self._logs[name].append
            return log

    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        StoreSuite().test_a_second_writer_changes_nothing(Careless(), b"second")


@pytest.mark.parametrize("name", ["", ".", "..", "../a", "a/b", "a/", "a\0"])
def test_a_name_cannot_lead_out_of_the_folder(tmp_path, name):
    (tmp_path / "in").mkdir()
    store = FileStore(tmp_path / "in")
    for call in (store.open, store.delete, lambda name: store.create(name, [HEADER])):
        with pytest.raises(InvalidValue, match="no folder in it"):
            call(name)
    assert list(tmp_path.rglob("*")) == [tmp_path / "in"]


def test_other_files_are_neither_listed_nor_deleted(tmp_path):
    (tmp_path / "notes.jsonl").write_text('{"a": 1}\n')
    (tmp_path / "folder").mkdir()
    (tmp_path / ".turncontext-draft").write_bytes(HEADER + b"\n")
    (tmp_path / "from Windows").write_bytes(b"\xef\xbb\xbf" + HEADER + b"\r\n")
    store = FileStore(tmp_path)
    assert list(store.names()) == ["from Windows"]
    with pytest.raises(UnreadableLog):
        store.delete("notes.jsonl")
    assert (tmp_path / "notes.jsonl").exists()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(SessionNotFound, match="folder does not exist"):
        FileStore(tmp_path / "absent").create("a", [HEADER])


def test_a_url_given_as_a_file_is_not_shown():
    with pytest.raises(InvalidValue, match="PostgresStore") as caught:
        Session.open("postgresql://app:s3cret@/db")
    assert "s3cret" not in str(caught.value)
