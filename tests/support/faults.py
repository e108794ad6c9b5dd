"""What the fault proxy knows about a request, and what it can do to one."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from extender._manifests import Manifest

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass
class Request:
    """A request in RBAC's terms: verb `create`, resource `pods/binding`."""

    verb: str
    resource: str
    name: str
    query: Mapping[str, str]
    body: bytes
    authorization: str
    time: float = field(default_factory=time.monotonic)
    status: int | None = None
    """What the API server answered; None until then, or if it never saw the request."""

    @classmethod
    def parse(
        cls, method: str, path: str, query: Mapping[str, str], body: bytes, authorization: str
    ) -> Self:
        parts = path.strip("/").split("/")
        parts = parts[{"api": 2, "apis": 3}.get(parts[0], 0) :]  # Without the group and version.
        if len(parts) > 2 and parts[0] == "namespaces":
            parts = parts[2:]
        resource, name, subresource, *_ = (*parts, "", "", "")
        watching = query.get("watch", "").lower() in ("true", "1")
        verb = _VERBS.get(method) or ("watch" if watching else "get" if name else "list")
        resource = f"{resource}/{subresource}" if subresource else resource
        return cls(verb, resource, name, dict(query), body, authorization)

    def is_a(self, verb: str, resource: str) -> bool:
        return verb in ("*", self.verb) and resource in ("*", self.resource)


@dataclass(frozen=True)
class Effect:
    delay: float = 0
    hold_request: bool = False
    hang_up: bool = False
    """Close the client's connection first, as its timeout would."""
    status: int | None = None
    """Answer with this status instead of the API server."""
    retry_after: int | None = None
    as_event: bool = False
    """Send `status` as an ERROR event of a watch that answered 200."""
    forward: bool = False
    """Let the API server act on the request first."""
    hold_reply: bool = False
    drop_reply: bool = False
    # These three also reach the watches that are already open.
    lag: float = 0
    hold_events: bool = False
    rewrite: Callable[[Manifest], None] | None = None

    @property
    def on_objects(self) -> bool:
        return bool(self.lag or self.hold_events or self.rewrite)


@dataclass(eq=False)
class Fault:
    """An effect on matching requests. It lasts until `release`, or the end of its `with` block."""

    verb: str
    resource: str
    effect: Effect
    loop: asyncio.AbstractEventLoop
    times: int | None = None
    when: Callable[[Request], bool] | None = None
    hits: list[Request] = field(default_factory=list)
    active: bool = True
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def release(self) -> None:
        """End the fault, and let whatever it holds go on."""
        self.active = False
        self.loop.call_soon_threadsafe(self.released.set)

    def matches(self, request: Request) -> bool:
        return (
            self.active
            and request.is_a(self.verb, self.resource)
            and (self.times is None or len(self.hits) < self.times)
            and (self.when is None or self.when(request))
        )
