"""What a row of `bench_growth` is. To add one, write this in any module of this folder:

    @row(1000)
    def sorting(size):
        numbers = list(range(size))  # not timed, and in an empty current directory
        return lambda: sorted(numbers)

Choose a size that takes 5 ms or more. With `each={name: value}` the row runs once for each value,
which is its second argument.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

# Public entries whose work does not depend on the size of any input.
NOTHING_TO_GROW = {
    "Dialect.request",  # it only copies the list; the built-in dialects have their own
    "Harness.run_turn",  # a protocol's empty method
    "NetworkRuleSaved.variables",
    "Scenario.requires",
    "SessionHarness.saved_context",
    "Wording.names",
    "current_environment",
    "is_checkpoint",
    "list_fragments",
    "random_scenarios",  # only makes a strategy
}

_SERIALS = itertools.count()


class Row(NamedTuple):
    prepare: Callable
    size: int
    each: dict | None

    def variants(self, area):
        name = f"{area}: {self.prepare.__name__.replace('_', ' ')}"
        if self.each is None:
            yield name, self.prepare, self.size
        for label, value in (self.each or {}).items():
            yield f"{name} ({label})", lambda size, v=value: self.prepare(size, v), self.size


def row(size, each=None):
    return lambda prepare: Row(prepare, size, each)


def lines(count, line="Keep <each> change & test small."):
    """Text that no cache has seen."""
    serial = next(_SERIALS)
    return "".join(f"{serial}.{number} {line}\n" for number in range(count))
