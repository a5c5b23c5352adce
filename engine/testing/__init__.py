"""The test kit: finds context bugs in any agent loop, with no model and no network.

The code under test is wrapped in a *harness* (`harness.py`). A `Scenario` is a list of steps
(`steps.py`), which `runner.py` plays against the harness. In each turn, `turn.py` stands in for the
user, the model and the tool, and keeps every request. `judge.py` then holds each request against
the promises and against what the earlier ones oblige it to be (`obligations.py`).

The checks of one request are in the `*_checks.py` modules. Users can also call them without a
scenario, through `assertions.py`.

A function that sets `__tracebackhide__` is left out of pytest's tracebacks, so that a failure
points at the user's test.
"""

import lazy_loader

# `__init__.pyi` lists the exports. Each loads on first use, so every pytest run starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
