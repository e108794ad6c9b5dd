"""The Lease that `serve` takes when no flag names one.

Nobody asked for it, so nobody may have granted it. A process that is forbidden to use it binds as
if it were alone, says so, and goes on trying. Once it has written the Lease, it never goes without.
"""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from extender._kube.errors import ApiError
from extender._scheduling.binding.lease import BinderLease
from extender._telemetry.logs import log

_RECHECK = 5.0
_NO_RIGHT, _NO_NAMESPACE = 403, 404

T = TypeVar("T")


def default_lease_name(namespace: str, config_map: tuple[str, str] | None) -> tuple[str, str]:
    """Replicas that share a plan share a Lease, and those of another plan do not wait for it."""
    namespace, name = config_map or (namespace, "kube-extender")
    return namespace, f"{name}-binder"


class DefaultLease(BinderLease):
    _waived = _written = False

    def not_ready_reason(self) -> str | None:
        return None if self._waived else super().not_ready_reason()

    def held_by_peer(self) -> bool:
        return not self._waived and super().held_by_peer()

    async def write_note(self, key: str, text: str) -> bool:
        return self._waived or await super().write_note(key, text)

    async def _attempt(self, action: Callable[[], Awaitable[None]]) -> float:
        async def unless_forbidden() -> None:
            try:
                await action()
            except ApiError as error:
                if self._written or error.status not in (_NO_RIGHT, _NO_NAMESPACE):
                    raise
                if not self._waived:
                    log.warning(
                        "Binding without a Lease, so run no second replica",
                        lease=self.name,
                        err=str(error),
                    )
                    self._waive(True)

        pause = await super()._attempt(unless_forbidden)
        return _RECHECK if self._waived else pause

    async def _timed(self, write: Awaitable[T]) -> T:
        result = await super()._timed(write)
        self._written = True
        self._waive(False)
        return result

    def _waive(self, waived: bool) -> None:
        self._waived, self._announcements.required = waived, not waived
        self.name = None if waived else f"{self._leases.namespace}/{self._leases.name}"
