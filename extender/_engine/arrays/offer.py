"""The nodes of one request, narrowed down rule by rule."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from extender._engine.arrays.memo import Values
from extender._engine.arrays.slots import Indexes, NodeSlots


class Offer:
    def __init__(self, table: NodeSlots, names: Sequence[str]) -> None:
        self._table, self._offered = table, names
        self.slots = table.of(names)  # of those that are left

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def names(self) -> Sequence[str]:
        return self._offered if len(self) == len(self._offered) else self._named(self._positions)

    @cached_property
    def _positions(self) -> Indexes:
        """Where those that are left stand in the request."""
        return np.arange(len(self._offered))

    def out_of_service(self, also: Collection[str]) -> list[str]:
        """Those that are unknown or draining, or are among `also`."""
        in_service = self._table.in_service.take(self.slots)
        if not also and np.count_nonzero(in_service) == len(in_service):
            return []
        chosen = ~in_service
        if also:
            chosen |= self.among(also)
        return self._named(self._positions[chosen])

    def by_code(self, codes: Values) -> dict[int, list[str]]:
        """The nodes that have each code other than 0."""
        if not np.count_nonzero(codes):
            return {}
        found = np.bincount(codes.astype(np.intp)).nonzero()[0].tolist()
        return {code: self._named(self._positions[codes == code]) for code in found if code}

    def drop(self, names: Collection[str]) -> None:
        self.keep_where(~self.among(names))

    def keep_where(self, kept: np.ndarray) -> None:
        self.slots, self._positions = self.slots[kept], self._positions[kept]

    def shortlist(
        self, size: int, scores: Values, domains: Indexes, tried: Mapping[str, int], spared: str
    ) -> list[str]:
        """Of those outside domain 0, keep and name the best: by tries, by score, then by name."""
        contenders = domains.nonzero()[0]
        if len(contenders) <= size:
            return self._named(self._positions[contenders])
        merit = scores.copy()
        if tried:  # one try outweighs any score
            times = np.zeros(len(self._table.names))
            times[self._table.of(list(tried))] = list(tried.values())
            merit -= 101 * times.take(self.slots)
        bar = np.partition(merit[contenders], -size)[-size]
        tied = contenders[merit[contenders] == bar]
        kept = (merit > bar) | (domains == 0)
        missing = size - np.count_nonzero(kept[contenders])
        kept[tied[self._table.ranks(self.slots[tied]).argsort()[:missing]]] = True
        best = self._named(self._positions[kept & (domains != 0)])
        self.keep_where(kept | self.among([spared]) if spared else kept)
        return best

    def among(self, names: Collection[str]) -> np.ndarray:
        mask = np.zeros(len(self._table.names), np.bool_)
        mask[self._table.of(list(names))] = True
        return mask.take(self.slots)

    def _named(self, positions: Indexes) -> list[str]:
        return list(map(self._offered.__getitem__, positions.tolist()))
