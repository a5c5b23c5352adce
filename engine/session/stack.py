"""A persistent sequence that is cut back in constant time, which a `PVector` is not."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from pyrsistent import PVector, pvector

T = TypeVar("T")


class Stack(Sequence[T]):
    """The first `size` members of a vector. What lies beyond them is overwritten as it grows."""

    __slots__ = ("_size", "_vector")

    def __init__(self, vector: PVector[T] | None = None, size: int = 0) -> None:
        self._vector: PVector[T] = pvector() if vector is None else vector
        self._size = size

    def extended(self, members: Iterable[T]) -> "Stack[T]":
        vector, size = self._vector.evolver(), self._size
        for member in members:
            vector[size] = member
            size += 1
        return Stack(vector.persistent(), size)

    def first(self, size: int) -> "Stack[T]":
        return Stack(self._vector, min(size, self._size))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[T]:
        return islice(self._vector, self._size)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._size)[index]
        return (
            self._vector[chosen] if isinstance(chosen, int) else [self._vector[i] for i in chosen]
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stack) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]
