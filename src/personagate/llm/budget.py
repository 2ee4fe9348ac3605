"""The hard limit on the model cost of one command."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from personagate.common.errors import BudgetExhaustedError
from personagate.common.text import format_usd


@dataclass
class Reservation:
    """USD reserved for one call. The caller sets `spent` to the actual cost."""

    usd: float
    spent: float = 0.0


class Budget:
    """A USD limit. Each call reserves its maximum cost, so that concurrent calls cannot exceed the limit."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent = 0.0
        self._reserved_usd: dict[int, float] = {}
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, min_usd: float, max_usd: float) -> AsyncIterator[Reservation]:
        """Reserve `max_usd`, or the remainder of the budget once no other reservation can be released.

        Raises:
            BudgetExhaustedError: The remainder is less than `min_usd`.
        """
        while (available := self.limit - self.spent - sum(self._reserved_usd.values())) < max_usd:
            if not self._reserved_usd:
                break
            self._released.clear()
            await self._released.wait()
        if available < min_usd:
            raise self.build_exhausted_error()
        reservation = Reservation(min(max_usd, available))
        self._reserved_usd[id(reservation)] = reservation.usd
        try:
            yield reservation
        finally:
            del self._reserved_usd[id(reservation)]
            self.spent += reservation.spent
            self._released.set()

    def build_exhausted_error(self) -> BudgetExhaustedError:
        """Return the error for a call that does not fit in the budget."""
        return BudgetExhaustedError(
            f"The next model call would exceed the budget of {format_usd(self.limit)} "
            f"({format_usd(self.spent)} spent). Raise `budget`, or continue with a new budget: --resume."
        )
