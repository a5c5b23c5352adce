"""A writer's hold on its file: the path that names it, and the lock."""

import errno
import fcntl
import os
import runpy
import shutil
import sys
from types import SimpleNamespace

import pytest

from tests.items import user
from turncontext import Session, SessionConflict
from turncontext.session import UnreadableLog
from turncontext.session.stores import open_file


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs/thread.jsonl"


def rename(log):
    log.rename(log.with_suffix(".bak"))


def rewrite(log):
    rename(log)
    shutil.copy(log.with_suffix(".bak"), log)


def unlink_one_of_two_names(log):
    log.with_suffix(".bak").hardlink_to(log)
    log.unlink()


def rename_the_folder(log):
    log.parent.rename(log.parent.with_name("old"))


def copy_and_truncate(log):
    shutil.copy(log, log.with_suffix(".bak"))
    log.write_bytes(b"")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "meddle", [rename, rewrite, unlink_one_of_two_names, rename_the_folder, copy_and_truncate]
)
def test_a_write_goes_only_where_the_path_leads(log, tmp_path, meddle):
    with Session.open(log) as session:
        session.add_input("One.")
        meddle(log)
        before = contents(tmp_path)
        with pytest.raises(SessionConflict):
            session.add_input("Two.")
        assert (contents(tmp_path), session.history()) == (before, [user("One.")])


def test_a_file_that_is_moved_during_a_write_is_left_without_it(log, monkeypatch):
    with Session.open(log) as session:
        monkeypatch.setattr(os, "fsync", lambda _: rename(log))
        with pytest.raises(SessionConflict, match="moved"):
            session.add_input("One.")
    assert len(log.with_suffix(".bak").read_bytes().splitlines()) == 1  # only the header


def test_a_link_that_is_pointed_elsewhere_is_noticed(log):
    link = log.with_name("current")
    link.symlink_to(log)
    with Session.open(link) as session:
        link.unlink()
        link.symlink_to(shutil.copy(log, log.with_name("next")))
        with pytest.raises(SessionConflict, match="moved"):
            session.add_input("One.")


def test_a_relative_path_outlives_a_change_of_directory(log, monkeypatch):
    monkeypatch.chdir(log.parent)
    with Session.open(log.name) as session:
        monkeypatch.chdir("..")
        session.add_input("One.")
    assert b"One." in log.read_bytes()


def test_reading_back_from_an_emptied_file_is_a_conflict(log):
    with Session.open(log) as session:
        session.add_input("One.")
        copy_and_truncate(log)
        with pytest.raises(SessionConflict, match="changed"):
            session.fork()


def test_a_pipe_is_refused_without_waiting_for_it(log):
    os.mkfifo(log)
    with pytest.raises(UnreadableLog, match="regular"):
        Session.open(log, read_only=True)


def test_the_lock_is_the_flock_that_earlier_releases_take(log):
    with log.open("a") as earlier:
        with Session.open(log), pytest.raises(BlockingIOError):
            fcntl.flock(earlier, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(earlier, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(SessionConflict):
            Session.open(log)


def test_on_windows_the_lock_lies_past_all_that_is_read(log, monkeypatch):
    """Against a stand-in for `msvcrt.locking`, as Microsoft documents it. Windows is untested."""

    def locking(descriptor, mode, length):
        region = (os.lseek(descriptor, 0, os.SEEK_CUR), length)
        if mode == "unlock":
            held.remove(region)
        elif region in held:
            raise OSError(errno.EACCES, "Permission denied")
        else:
            held.add(region)

    held = set()
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        msvcrt = SimpleNamespace(locking=locking, LK_NBLCK="lock", LK_UNLCK="unlock")
        windows.setitem(sys.modules, "msvcrt", msvcrt)
        set_lock = runpy.run_path(open_file.__file__)["_set_lock"]
    monkeypatch.setattr(open_file, "_set_lock", set_lock)
    with Session.open(log) as session:
        session.add_input("One.")
        with pytest.raises(SessionConflict):
            Session.open(log)
        assert held == {(2**40, 1)}
    assert held == set()
    with Session.open(log) as session:
        assert session.history() == [user("One.")]
