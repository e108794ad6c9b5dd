"""Feeds bring outside data to a plugin, so that no verdict does I/O.

A plugin declares one by assigning it to an attribute in `__init__`. A required feed is part of the
gate. An optional one silences its rule for as long as it is not current.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

_DICT: Any = dict  # a default that leaves T to the annotation


class Feed:
    def __init__(self, required: bool) -> None:
        self.required = required
        # Whoever runs the feed sets the first, and the rule that owns it the second.
        self._not_ready_reason: Callable[[], str | None] = lambda: "not started"
        self._changed: Callable[[], None] = lambda: None


class WatchFeed(Feed, Mapping[str, T]):
    """Every object of a resource, by `namespace/name`, or by name if it is cluster-scoped.

    Each is decoded `into` a type that msgspec supports. `on_change(old, new)` may be async; it
    gets None for the side that does not exist, and the feed is synced only when it has finished.
    """

    def __init__(
        self,
        api_version: str,
        plural: str,
        *,
        into: type[T] = _DICT,
        namespace: str = "",
        on_change: Callable[[T | None, T | None], Awaitable[None] | None] | None = None,
        required: bool = True,
    ) -> None:
        super().__init__(required)
        self._api_version, self._plural, self._namespace = api_version, plural, namespace
        self._decoder = msgspec.json.Decoder(into)  # now, so that a bad type fails the policy
        self._on_change = on_change
        self._objects: dict[str, T] = {}

    def __getitem__(self, key: str) -> T:
        return self._objects[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._objects)

    def __len__(self) -> int:
        return len(self._objects)

    def _decode(self, data: bytes | msgspec.Raw) -> T:
        try:
            return self._decoder.decode(data)
        except Exception as error:  # a type's own __post_init__ may raise anything
            raise ValueError(f"{type(error).__name__}: {error}") from error

    async def _set(self, key: str, new: T | None) -> None:
        old = self._objects.pop(key, None)
        if new is not None:
            self._objects[key] = new
        self._changed()  # now for the mapping, and again for what on_change makes of it
        try:
            if self._on_change and inspect.isawaitable(outcome := self._on_change(old, new)):
                await outcome
        finally:
            self._changed()


class PolledFeed(Feed, Generic[T]):
    """The latest result of an async function, which is called `every` so many seconds.

    It is current until its last success is `max_age` old: by default, three intervals.
    """

    value: T  # set before any verdict is asked for

    def __init__(
        self,
        fetch: Callable[[], Awaitable[T]],
        *,
        every: float,
        max_age: float | None = None,
        required: bool = True,
    ) -> None:
        super().__init__(required)
        self._fetch = fetch
        self._every = every
        self._max_age = 3 * every if max_age is None else max_age
        if not 0 < self._every < self._max_age:
            raise ValueError("a polled feed's interval must be above 0 and below its maximum age")

    def _set(self, value: T) -> None:
        self.value = value
        self._changed()
