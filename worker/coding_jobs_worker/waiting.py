"""Waiting for whichever comes first."""

import asyncio
from typing import Any


async def first_of(*futures: asyncio.Future[Any], timeout: float | None = None) -> None:
    """Cancels none of them, and raises nothing: the caller looks at which is done."""
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
