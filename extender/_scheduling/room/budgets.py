"""Reads the disruption budgets when a victim is to be chosen, which is too rare to watch them."""

import math

from extender._clock import Clock
from extender._engine.allowances import Allowances
from extender._engine.engine import Engine
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import BUDGETS
from extender._model.budget import Budget, decode_budgets
from extender._model.wire import DECODE_ERRORS
from extender._scheduling.pending.nominations import Nominations
from extender._telemetry.logs import LogThrottle, log

_MAX_AGE = 0.5


class BudgetReader:
    def __init__(
        self, engine: Engine, nominations: Nominations, client: KubeClient, clock: Clock
    ) -> None:
        self._engine, self._nominations = engine, nominations
        self._client, self._clock = client, clock
        self._budgets: list[Budget] | None = None
        self._read_at = -math.inf
        self._failures = LogThrottle(interval=60)

    async def allowances(self) -> Allowances | None:
        """None if they cannot be read, and then nobody may be made a victim."""
        if (started := self._clock.monotonic()) - self._read_at > _MAX_AGE:
            try:
                self._budgets = decode_budgets(await self._client.list(BUDGETS, "", {}))
            except (ApiError, *DECODE_ERRORS) as error:
                self._budgets = None
                if self._failures.should_log(None):
                    log.warning("Failed to list", resource=BUDGETS.plural, err=str(error))
            self._read_at = started
        if self._budgets is None:
            return None
        # An inherited plan's victims may be chosen again, so they are not given up yet.
        holds = (hold for hold in self._engine.cache.holds.values() if not hold.yields)
        doomed = {each.uid for hold in holds for each in hold.victims}
        return Allowances(self._engine, self._budgets, doomed | self._nominations.doomed())
