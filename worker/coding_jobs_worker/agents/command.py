"""Any program as an agent: the prompt goes to its stdin, its output is the progress, and exit code 0 is success."""

import asyncio

from coding_jobs.text import one_line
from coding_jobs_worker.agent_process import AgentProcess, read_text
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.sandbox import Command
from coding_jobs_worker.verdict import MAX_RESULT_CHARACTERS, Verdict, failure

_RESULT_CHARACTERS = 64_000


class CommandDriver:
    takes_messages = False
    _process: AgentProcess

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._progress = assignment.progress

    def command(self) -> Command:
        launch = self._assignment.launch
        return Command(launch.argv, launch.environment)

    async def open(self, process: AgentProcess) -> None:
        self._process = process

    def expand(self, prompt: Prompt) -> Prompt:
        return prompt

    async def turn(self, prompt: Prompt) -> Verdict:
        process, role = self._process, self._assignment.plan.role
        process.stdin.write((f"{role.prompt}\n\n{prompt.text}" if role else prompt.text).encode())
        process.stdin.write_eof()
        prompt.delivered()
        self._progress.running_commands.add("agent")  # silence is no stall in a program that may be a long build
        output, complaints = await asyncio.gather(
            self._relay(process.stdout, "stdout"), self._relay(process.stderr, "stderr")
        )
        code = await asyncio.shield(process.exited)
        result = output.rstrip("\n") or None
        if code == 0:
            return Verdict("succeeded", result=result, exit_code=0)
        how = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
        last_words = one_line(complaints.rstrip().rpartition("\n")[2], 300)
        return failure("exit_code", f"The command {how}{f': {last_words}' if last_words else '.'}", result, code)

    def steer(self, prompt: Prompt) -> None:
        """The dispatcher accepts no steer for a command."""

    def interrupt(self) -> bool:
        return False

    def finish(self) -> None:
        """It has had all its input."""

    async def _relay(self, stream: asyncio.StreamReader, name: str) -> str:
        tail, is_cut = "", False
        most = MAX_RESULT_CHARACTERS if self._assignment.plan.output_schema else _RESULT_CHARACTERS
        async for text in read_text(stream, self._progress.redact):
            self._progress.output(text.removesuffix("\n"), {"stream": name})
            self._assignment.sandbox.spot_blocks(text)
            is_cut |= len(tail) + len(text) > most
            tail = (tail + text)[-most:]
        return f"[… the start is in the log …]\n{tail}" if is_cut else tail
