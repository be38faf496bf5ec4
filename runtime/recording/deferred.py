"""Parts of a recording that are made only if they are read."""

from collections.abc import Callable, Iterator, Mapping

from axonc.compiler.ir.types import Array


class Deferred(Mapping[str, Array]):
    """Arrays by name. One that is given as a function is made when it is first read."""

    def __init__(self, entries: Mapping[str, Array | Callable[[], Array]]) -> None:
        self._entries = dict(entries)

    def __getitem__(self, name: str) -> Array:
        entry = self._entries[name]
        if callable(entry):
            entry = self._entries[name] = entry()
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))
