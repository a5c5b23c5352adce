"""Every name of release 6639069 is still there, and takes every call that it took."""

import inspect
import pkgutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("data").joinpath("names.txt").read_text().splitlines()


def fault_in(released, now):
    """Why a call that fitted the `released` parameters would fail or mean something else."""
    old = inspect.signature(eval(f"lambda {released.replace('=', '=0')}: 0")).parameters.values()
    new = inspect.signature(now)
    by_position = [p for p in old if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if [p.name for p in by_position] != list(new.parameters)[: len(by_position)]:
        return "a positional parameter has moved"
    stars = {p.kind for p in old if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    if stars - {p.kind for p in new.parameters.values()}:
        return "*arguments or **keywords are gone"
    named = [p for p in old if p.kind not in stars]
    try:
        for given in (named, [p for p in named if p.default is p.empty]):
            for lowest in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY):
                keywords = {p.name: 0 for p in given if p.kind >= lowest}
                new.bind(*[0] * (len(given) - len(keywords)), **keywords)
    except TypeError as error:
        return str(error)
    return None


def test_the_released_names_hold():
    faults = {}
    for line in RELEASED:
        name, has_parameters, parameters = line.removesuffix(")").partition("(")
        try:
            value = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            faults[name] = str(error)
        else:
            if has_parameters and (fault := fault_in(parameters, value)):
                faults[name] = fault
    assert faults == {}


@pytest.mark.parametrize(
    ("now", "holds"),
    [
        (lambda a, b=1, new=1, *, c=1, newer=1: 0, True),
        (lambda b, a=1, *, c=1: 0, False),
        (lambda a, b, *, c=1: 0, False),
        (lambda a, *, b=1, c=1: 0, False),
        (lambda a, /, b=1, *, c=1: 0, False),
        (lambda a, b=1: 0, False),
        (lambda a, b=1, *, c=1, new: 0, False),
    ],
)
def test_a_break_is_noticed(now, holds):
    assert (fault_in("a, b=, *, c=", now) is None) == holds
