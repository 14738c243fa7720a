"""Blocking calls that the runner can walk away from."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


async def in_thread[Value](work: Callable[[], Value]) -> Value:
    """Not the loop's own pool, whose threads the runner would wait for when it ends."""
    outcome: Future[Value] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
