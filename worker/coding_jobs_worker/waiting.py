"""Waiting for whichever comes first."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def first_of(*futures: asyncio.Future[Any], timeout: float | None = None) -> None:
    """Cancels none of them, and raises nothing: the caller looks at which is done."""
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


def in_thread(work: Callable[[], _Result]) -> asyncio.Future[_Result]:
    """For what a job's processes can drag out. In asyncio's few threads it would keep us from stopping them."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(pool.submit(work))
    pool.shutdown(wait=False)
    return future
