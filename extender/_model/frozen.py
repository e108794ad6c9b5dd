"""Read-only mappings that thousands of objects can share."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from extender._model.bounded import BoundedCache

V = TypeVar("V")
H = TypeVar("H", bound=Hashable)


class FrozenMap(dict[str, V]):
    """A hashable dict without mutators. It subclasses dict to keep look-ups at C speed."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[type, tuple[dict[str, V]]]:
        return type(self), (dict(self),)

    def _refuse(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise TypeError("the cluster's objects are read-only")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


class Amounts(FrozenMap[int]):
    """Millicores for cpu and whole units for the rest. A resource that is absent reads as 0."""

    __slots__ = ()

    def __missing__(self, resource: str) -> int:
        return 0


def _identity(value: H) -> H:
    return value


# Returns an equal value seen recently, so that the replicas of a workload hold one copy.
if TYPE_CHECKING:  # the cache's own type would lose the type variable
    share = _identity
else:
    share = BoundedCache(_identity, max_bytes=4 * 2**20).__getitem__


_maps: BoundedCache[tuple[tuple[str, str], ...], FrozenMap[str]] = BoundedCache(
    lambda items: FrozenMap((share(key), share(value)) for key, value in items), max_bytes=2**20
)


def share_map(mapping: dict[str, str] | None) -> FrozenMap[str]:
    return _maps[tuple(mapping.items()) if mapping else ()]


def freeze(data: Any) -> Any:
    """Decoded JSON, made read-only and hashable."""
    if type(data) is dict:
        return FrozenMap({key: freeze(value) for key, value in data.items()})
    return tuple(map(freeze, data)) if type(data) is list else data
