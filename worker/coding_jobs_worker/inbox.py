"""The steers and answers that a job has been sent, until its agent has them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from coding_jobs.models import Order
from coding_jobs.store import OUTAGES
from coding_jobs_worker.progress import Progress

_CATCH_UP_SECONDS = 10


@dataclass
class Prompt:
    """A message for the agent. Its driver calls `delivered` once the agent has taken it into the conversation."""

    text: str
    delivered: Callable[[], None] = field(default=lambda: None)
    id: str = ""  # of a steer
    is_command: bool = False  # its first word is for the CLI to expand


class Inbox:
    def __init__(self, progress: Progress, close_steering: Callable[[int], int]) -> None:
        self._progress = progress
        self._close_steering = close_steering
        self._undelivered: dict[str, Order] = {}
        self._seen = 0
        self._arrival = asyncio.Event()
        self.on_steer: Callable[[Prompt], None] | None = None  # set while a turn runs

    def receive(self, order: Order) -> None:
        self._seen += 1
        self._arrival.set()
        if order.id not in self._progress.job.orders_delivered:
            self._undelivered[order.id] = order
            if order.kind == "steer" and self.on_steer:
                self.on_steer(Prompt(order.text, lambda: self.mark_delivered(order), order.id))

    def mark_delivered(self, order: Order) -> None:
        if self._undelivered.pop(order.id, None):
            text = f"steer: {order.text}" if order.kind == "steer" else ""
            delivered = [*self._progress.job.orders_delivered, order.id]
            self._progress.say("steer", text, {"id": order.id}, orders_delivered=delivered)

    def take(self, first: Prompt | None = None) -> Prompt | None:
        """All that the agent has not had yet, as one message."""
        orders = list(self._undelivered.values())

        def delivered() -> None:
            if first:
                first.delivered()
            for order in orders:
                self.mark_delivered(order)

        texts = [*([first.text] if first else []), *(order.as_message() for order in orders)]
        return Prompt("\n\n".join(texts), delivered, is_command=bool(first and first.is_command)) if texts else None

    async def catch_up(self, count: int) -> None:
        """Wait for orders that the store has and the listening thread has not yet handed over."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while self._seen < count:
                    self._arrival.clear()
                    await self._arrival.wait()

    async def close(self) -> bool:
        """Refuse further steers. False if one got in first."""
        seen = self._seen
        try:
            accepted = await asyncio.to_thread(self._close_steering, seen)
        except OUTAGES:  # then nobody can steer either, and a steer that slips in later goes with a resume
            return True
        await self.catch_up(accepted)
        return accepted == seen
