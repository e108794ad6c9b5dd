"""Feeds bring outside data to a plugin, so that no verdict does I/O.

A plugin declares one by creating it in `__init__`. While a required feed is not current, its rule
refuses the pods that it matches, if it is enforced. Any other feed silences its rule meanwhile.
Only the first list of a required watch feed is part of the gate.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec

T = TypeVar("T")

_DICT: Any = dict  # a default that leaves T to the annotation


class FeedStatus(NamedTuple):
    not_ready_reason: str | None = None
    failed: bool = False  # the reason is an error, and not work in progress
    denied: str = ""  # the right that it does without
    syncing: bool = False  # a watch feed has yet to handle its first list


class Feed:
    _created: ClassVar[list["Feed"] | None] = None  # while a plugin is being built
    _strays_forbidden: ClassVar[bool] = False

    def __init__(self, required: bool) -> None:
        self.required = required
        self._status: Callable[[], FeedStatus] = lambda: FeedStatus("not started")
        self._changed: Callable[[], None] = lambda: None
        if Feed._created is not None:
            Feed._created.append(self)
        elif Feed._strays_forbidden:
            raise RuntimeError("a feed that is created outside __init__ would never run")

    def _attach(self, status: Callable[[], FeedStatus]) -> None:
        """For whoever runs the feed."""
        self._status = status

    def _subscribe(self, changed: Callable[[], None]) -> None:
        """For the rule that owns it."""
        self._changed = changed


def forbid_stray_feeds() -> None:
    """For a server, once it has imported its plugins."""
    Feed._strays_forbidden = True


def build_with_feeds(build: Callable[[], T]) -> tuple[T, dict[str, Feed]]:
    """A plugin, and by name every feed that it holds or has created."""
    created = Feed._created = []
    try:
        plugin = build()
    finally:
        Feed._created = None
    found = {id(feed): (name, feed) for name, feed in find_feeds(vars(plugin))}
    for number, feed in enumerate(created, 1):
        found.setdefault(id(feed), (f"feed-{number}", feed))
    return plugin, dict(found.values())


def find_feeds(holder: object, path: str = "", depth: int = 3) -> Iterator[tuple[str, Feed]]:
    if isinstance(holder, Feed):
        yield path, holder
    elif depth and isinstance(holder, dict | list | tuple):
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            yield from find_feeds(item, f"{path}[{key}]" if path else str(key), depth - 1)


class WatchFeed(Feed, Mapping[str, T]):
    """Every object of a resource, by `namespace/name`, or by name if it is cluster-scoped.

    Each is decoded `into` a type that msgspec supports. `on_change(old, new)` may be async; it
    gets None for the side that does not exist, and the feed is synced only when it has finished.

    A feed that runs only `if_allowed` counts as current while the extender lacks the right to it,
    and keeps what it last saw. `denied` then says so.
    """

    def __init__(
        self,
        api_version: str,
        plural: str,
        *,
        into: type[T] = _DICT,
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
        on_change: Callable[[T | None, T | None], Awaitable[None] | None] | None = None,
        required: bool = True,
        if_allowed: bool = False,
    ) -> None:
        super().__init__(required)
        self._field_selector, self._label_selector = field_selector, label_selector
        self._if_allowed = if_allowed
        self._api_version, self._plural, self._namespace = api_version, plural, namespace
        self._decoder = msgspec.json.Decoder(into)  # now, so that a bad type fails the policy
        self._on_change = on_change
        self._objects: dict[str, T] = {}

    @property
    def denied(self) -> str:
        """The API server's refusal, with the right to grant. Empty if it is allowed."""
        return self._status().denied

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
        # An update of what `into` leaves out, such as a status, outdates no verdict.
        if differs := not _are_equal_structs(old, new):
            self._changed()  # now for the mapping, and again for what on_change makes of it
        try:
            if self._on_change and inspect.isawaitable(outcome := self._on_change(old, new)):
                await outcome
        finally:
            if differs:
                self._changed()


def _are_equal_structs(old: object, new: object) -> bool:
    try:
        return isinstance(new, msgspec.Struct) and old == new
    except Exception:  # its fields are a plugin's, and need not be comparable
        return False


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
