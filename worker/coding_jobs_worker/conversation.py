"""A conversation with any agent: its task, then whatever it still has to hear, until nothing is left."""

import asyncio
import json
from dataclasses import replace

from coding_jobs.errors import CodingJobsError
from coding_jobs.text import one_line
from coding_jobs_worker.agent_process import AgentGone, AgentProcess, read_text
from coding_jobs_worker.agents.driver import AgentError, Assignment, Driver
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.output_schema import demand, parse_output
from coding_jobs_worker.sandbox import SandboxError
from coding_jobs_worker.verdict import Verdict, failure
from coding_jobs_worker.waiting import first_of

_STDERR_CHARACTERS = 600


class Conversation:
    def __init__(self, driver: Driver, process: AgentProcess, assignment: Assignment) -> None:
        self._driver = driver
        self._process = process
        self._assignment = assignment
        self._inbox = assignment.control.inbox
        self._stderr = ""
        self._may_correct = driver.takes_messages

    async def run(self) -> Verdict:
        """Returns as soon as the outcome is known, whether or not the process exits."""
        name = self._assignment.job.agent
        complaints = asyncio.ensure_future(self._keep_end_of_stderr())
        try:
            await self._driver.open(self._process)
            return await self._take_turns()
        except SandboxError as error:
            return failure("sandbox_error", str(error))
        except (AgentError, CodingJobsError) as error:
            return failure("agent_error", f"{name} failed: {self._assignment.progress.brief(str(error), 1000)}")
        except AgentGone:
            for end in (self._process.exited, complaints):
                await first_of(end, timeout=1)
            code = self._process.exited.result() if self._process.exited.done() else None
            said = f": {one_line(self._stderr, _STDERR_CHARACTERS)}" if self._stderr.strip() else "."
            answer = self._assignment.last_message
            return failure("agent_crashed", f"{name} ended without a result (exit code {code}){said}", answer, code)

    async def _keep_end_of_stderr(self) -> None:
        """It is all that explains a start that failed."""
        if self._driver.takes_messages:
            async for text in read_text(self._process.stderr, self._assignment.progress.redact):
                self._stderr = (self._stderr + text)[-_STDERR_CHARACTERS:]

    async def _take_turns(self) -> Verdict:
        assignment, stopped = self._assignment, self._assignment.control.stopped
        extra: Prompt | None = Prompt(assignment.message, assignment.progress.prompt_delivered)
        extra = self._driver.expand(extra) if extra and assignment.is_typed else extra
        verdict = Verdict("succeeded")
        while not stopped.done():
            if prompt := self._inbox.take(first=extra):
                verdict = await self._turn(prompt)
                if verdict.status != "succeeded":
                    return verdict
                if self._driver.takes_messages and (problem := await assignment.sandbox.commands.problem()):
                    return failure("sandbox_error", problem, verdict.result)
                if answer := await assignment.control.requests.ask_open_question():
                    extra = Prompt(answer.text)
                else:
                    verdict, extra = self._check_output(verdict)
            elif not self._driver.takes_messages or await self._inbox.close():
                return verdict
        return replace(stopped.result(), result=verdict.result)

    async def _turn(self, prompt: Prompt) -> Verdict:
        self._inbox.on_steer = self._driver.steer
        try:
            return await self._driver.turn(prompt)
        finally:
            self._inbox.on_steer = None

    def _check_output(self, verdict: Verdict) -> tuple[Verdict, Prompt | None]:
        """An agent gets one chance to correct its answer."""
        if not (schema := self._assignment.plan.output_schema):
            return verdict, None
        try:
            output = parse_output(self._assignment.progress.redact(verdict.result or ""), schema)
        except ValueError as problem:
            correction = Prompt(f"That answer is not valid: {problem}. {demand(schema)}") if self._may_correct else None
            self._may_correct = False
            error = f"The answer does not match the output schema: {problem}."
            return failure("invalid_output", error, verdict.result), correction
        text = json.dumps(output, ensure_ascii=False).encode(errors="replace").decode()
        return replace(verdict, result=text, output=json.loads(text)), None
