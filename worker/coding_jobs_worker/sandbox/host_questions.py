"""Asking a person about a host that is not listed, for as long as something waits to reach it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from coding_jobs.hosts import HostRule
from coding_jobs_worker.answer import Answer
from coding_jobs_worker.waiting import first_of

_LOOK_SECONDS = 0.2
_RETRY_SECONDS = 3.0  # in which a client that has given up may try again
AskPerson = Callable[[str], Awaitable[Answer]]


class HostQuestions:
    def __init__(self, ask_person: AskPerson | None) -> None:
        self._ask_person = ask_person
        self._asked: dict[HostRule, asyncio.Future[Answer]] = {}
        self._waiting: Counter[HostRule] = Counter()

    async def ask(self, destination: HostRule, is_gone: Callable[[], bool]) -> Answer:
        """Once for each host, unless the question was withdrawn."""
        if not self._ask_person:
            return Answer(False)
        if destination not in self._asked or self._asked[destination].cancelled():
            self._asked[destination] = asyncio.ensure_future(self._ask_person(str(destination)))
        question = self._asked[destination]
        self._waiting[destination] += 1
        while not question.done() and not is_gone():
            await first_of(question, timeout=_LOOK_SECONDS)
        await first_of(question, timeout=_RETRY_SECONDS)
        self._waiting[destination] -= 1
        if not self._waiting[destination]:
            question.cancel()
        return question.result() if question.done() and not question.cancelled() else Answer(False)

    async def withdraw(self) -> None:
        """The agent has ended."""
        self._ask_person = None
        if open_ones := [question for question in self._asked.values() if question.cancel()]:
            await asyncio.wait(open_ones)
            await asyncio.sleep(0.01)  # for those who waited, to report their host
