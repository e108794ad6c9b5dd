"""What this replica may do at the moment, and what it leaves for the next binder."""

from collections.abc import Hashable
from typing import Protocol

from extender._scheduling.gate import Gate


class Permit(Protocol):
    """The binder Lease, or whatever stands in for it."""

    @property
    def term(self) -> Hashable: ...

    def note_call(self) -> None: ...

    def not_ready_reason(self) -> str | None: ...

    def held_by_peer(self) -> bool: ...

    def read_note(self, key: str) -> str: ...

    async def write_note(self, key: str, text: str) -> bool: ...


class Authority:
    def __init__(self, gate: Gate, permit: Permit) -> None:
        self.permit = permit
        self.can_judge = gate.is_open

    def may_plan(self) -> bool:
        """True of the binder, and of every replica while there is none."""
        return self.can_judge() and not self.permit.held_by_peer()

    def is_binder(self) -> bool:
        return self.can_judge() and not self.permit.not_ready_reason()
