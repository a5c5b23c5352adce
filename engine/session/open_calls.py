"""A window's open calls as an immutable value, which one more result changes in constant time."""

from collections.abc import Iterator, MutableMapping

import msgspec
from pyrsistent import PMap, pmap

from turncontext.wire.pairing import Numbered, OpenCalls

_Key = tuple[str, str]
_Queue = tuple[Numbered, ...]
_NONE: PMap[_Key, _Queue] = pmap()


class FrozenCalls(msgspec.Struct, frozen=True):
    due: PMap[_Key, _Queue] = _NONE
    deferred: PMap[_Key, _Queue] = _NONE
    made: int = 0

    def thawed(self) -> OpenCalls:
        return OpenCalls(_Draft(self.due), _Draft(self.deferred), self.made)

    @classmethod
    def of(cls, thawed: OpenCalls) -> "FrozenCalls":
        assert isinstance(thawed.due, _Draft) and isinstance(thawed.deferred, _Draft)
        due, deferred = thawed.due.map, thawed.deferred.map
        return cls(due, deferred, thawed.made if due or deferred else 0)


class _Draft(MutableMapping[_Key, _Queue]):
    def __init__(self, map: PMap[_Key, _Queue]) -> None:
        self.map = map

    def __getitem__(self, key: _Key) -> _Queue:
        return self.map[key]

    def __setitem__(self, key: _Key, queue: _Queue) -> None:
        self.map = self.map.set(key, queue)

    def __delitem__(self, key: _Key) -> None:
        self.map = self.map.remove(key) or _NONE  # an emptied map keeps all its buckets

    def __iter__(self) -> Iterator[_Key]:
        return iter(self.map)

    def __len__(self) -> int:
        return len(self.map)

    def clear(self) -> None:
        self.map = _NONE
