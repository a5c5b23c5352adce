"""A dict and a list that refuse to change.

They compare, print and encode as the plain ones do, and are built many times faster than a PMap.
"""

from typing import Any, NoReturn, TypeVar

Value = TypeVar("Value")


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("this is immutable; use context.replace(extra=…), or make a new State")


class ReadOnlyDict(dict[str, Value]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)  # so that `copy.deepcopy` gives something to edit


class ReadOnlyList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)
