"""Any CLI that speaks the Agent Client Protocol."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from coding_jobs import __version__
from coding_jobs.text import one_line
from coding_jobs_worker.agent_process import MAX_MESSAGE_BYTES, AgentProcess, Message
from coding_jobs_worker.agents.acp_calls import AcpCalls
from coding_jobs_worker.agents.acp_setup import AUTH_REQUIRED, AcpSetup
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.json_rpc import JsonRpc, RpcError
from coding_jobs_worker.agents.prompt_commands import expanded
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.sandbox import Command
from coding_jobs_worker.verdict import LOGIN_FAILED, Verdict, failure, reason_for_status

_NOT_A_COMMAND = "The user says:\n"  # both CLIs would take a leading / or $ for a command of their own
_HELD_BACK = "Your last tool call was held back so that you read this first. Make it again if it is still right.\n"
_USAGE_LOOK_SECONDS = 0.5


class AcpDriver:
    """ACP cannot add to a running turn, so a steer ends the turn before its next tool call, and opens another."""

    takes_messages = True
    _rpc: JsonRpc

    def __init__(self, make_setup: Callable[[Assignment], AcpSetup], assignment: Assignment) -> None:
        self._assignment = assignment
        self._progress = assignment.progress
        self._setup = make_setup(assignment)
        self._calls = AcpCalls(assignment, self._setup)
        self._session = ""
        self._refused_login: Verdict | None = None
        self._in_turn = False
        self._unheard: list[Prompt] = []  # sent, and not yet answered by the model
        self._waiting: list[Prompt] = []  # steers, and reasons for refusals
        self._is_yielding = False
        self._has_unsent_results = False
        self._words = ""
        self._requests: set[asyncio.Task[None]] = set()
        self._one_request_at_a_time = asyncio.Lock()

    def command(self) -> Command:
        own, foreign = self._assignment.job.session_id, self._assignment.plan.fork_of
        if own and self._setup.take_up(own):
            self._session = own
        else:
            self._assignment.lose_session()
            self._session = self._setup.fork(foreign) if foreign else ""
        return self._setup.command()

    async def open(self, process: AgentProcess) -> None:
        self._rpc = rpc = JsonRpc(process, self._on_message)
        process.on_other_line = self._look_for_login_prompt
        client = {"name": "coding-jobs", "version": __version__}
        await rpc.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client})
        try:
            await self._open_session(rpc)
        except RpcError as error:
            if error.code != AUTH_REQUIRED:
                raise
            self._refused_login = self._failure(LOGIN_FAILED, str(error))
        await self._assignment.sandbox.commands.prove()

    def expand(self, prompt: Prompt) -> Prompt:
        return replace(prompt, text=expanded(prompt.text, self._setup.skills))

    def _look_for_login_prompt(self, line: bytearray) -> None:
        """Before it speaks ACP, a CLI whose login has lapsed may wait for a person at a terminal."""
        if not self._in_turn and self._setup.login_prompt and self._setup.login_prompt in line:
            self._assignment.control.stop(self._failure(LOGIN_FAILED, "its stored login could not be refreshed."))

    async def _open_session(self, rpc: JsonRpc) -> None:
        place = {"cwd": str(self._assignment.files.cwd), "mcpServers": []}
        if self._session:
            try:
                await rpc.call(self._setup.resume_method, {**place, "sessionId": self._session})
            except RpcError as error:
                if error.code == AUTH_REQUIRED or self._session != self._assignment.job.session_id:
                    raise
                self._session = ""
                self._assignment.lose_session()
        self._session = self._session or (await rpc.call("session/new", place))["sessionId"]
        self._progress.session(self._session)
        await self._setup.choose_model(rpc, self._session)

    async def turn(self, prompt: Prompt) -> Verdict:
        if self._refused_login:
            return self._refused_login
        self._waiting = [prompt]
        watch = self._assignment.in_background(self._watch_usage())
        try:
            while True:
                verdict = await self._send_what_waits()
                if verdict.status != "succeeded" or not self._waiting or self._assignment.control.stopped.done():
                    return verdict
        finally:
            watch.cancel()

    def steer(self, prompt: Prompt) -> None:
        self._waiting.append(prompt)

    def interrupt(self) -> bool:
        if self._in_turn:
            self._rpc.notify("session/cancel", {"sessionId": self._session})
        return self._in_turn

    def finish(self) -> None:
        """It exits at the end of its input."""

    async def _send_what_waits(self) -> Verdict:
        self._unheard, self._waiting = self._waiting, []
        text = "\n\n".join(prompt.text for prompt in self._unheard)
        text = (_NOT_A_COMMAND if text.lstrip().startswith(("/", "$")) else "") + text
        self._in_turn, self._is_yielding, self._has_unsent_results = True, False, False
        try:
            message = {"sessionId": self._session, "prompt": [{"type": "text", "text": text}]}
            ending = (await self._rpc.call("session/prompt", message))["stopReason"]
        except RpcError as error:
            reason = reason_for_status(self._setup.http_status(self._session, error))
            return self._failure(reason, str(error))
        finally:
            has_answered = self._end_turn(text)
        if self._is_yielding or (ending == "end_turn" and has_answered):
            return Verdict("succeeded", result=self._assignment.last_message)
        # Gemini also says end_turn when a reply was blocked or malformed, and when it is being killed.
        return self._failure("agent_error", f"its turn ended without an answer ({ending}).")

    def _end_turn(self, text: str) -> bool:
        self._in_turn = False
        self._calls.end_turn()
        for request in self._requests:
            request.cancel()
        if self._unheard and self._setup.keeps_unanswered(self._session, text):
            self._heard()
        self._report_usage()
        return self._say_words()

    def _failure(self, reason: str, what: str) -> Verdict:
        what = self._progress.brief(what, 1000)
        return failure(reason, f"{self._setup.title} failed: {what}", self._assignment.last_message)

    def _report_usage(self) -> None:
        self._assignment.report_usage(self._setup.usage(self._session))

    async def _watch_usage(self) -> None:
        """No message announces that OpenCode has counted a reply."""
        while True:
            await asyncio.sleep(_USAGE_LOOK_SECONDS)
            self._report_usage()

    def _heard(self) -> None:
        while self._unheard:
            self._unheard.pop(0).delivered()

    def _say_words(self) -> bool:
        words, self._words = self._words.strip(), ""
        if words:
            self._assignment.say("message", words)
        return bool(words)

    def _on_message(self, message: Message) -> None:
        self._progress.alive()
        params = message.get("params") or {}
        if message["method"] == "session/request_permission":
            self._requests.add(request := self._assignment.in_background(self._respond(message, params)))
            request.add_done_callback(self._requests.discard)
        elif "id" in message:
            self._rpc.answer(message, None)
        elif message["method"] == "session/update" and self._in_turn:  # outside a turn it is replayed history
            self._on_update(params["update"])

    def _on_update(self, update: Message) -> None:
        match update["sessionUpdate"]:
            case "agent_message_chunk":
                self._heard()
                is_retry = (update.get("_meta") or {}).get("reset")
                self._words = ("" if is_retry else self._words[-MAX_MESSAGE_BYTES:]) + update["content"].get("text", "")
            case "tool_call" | "tool_call_update":
                self._heard()
                self._say_words()
                self._has_unsent_results |= update.get("status") in ("completed", "failed")
                self._calls.update(update)
            case "usage_update":
                self._has_unsent_results = False

    async def _respond(self, request: Message, params: Message) -> None:
        kind = "reject_once"
        try:
            async with self._one_request_at_a_time:
                if await self._allows(params["toolCall"]):
                    kind = "allow_once"
        finally:  # also when the turn is over: both CLIs wait for an answer before they do anything else
            option = next(option["optionId"] for option in params["options"] if option["kind"] == kind)
            self._rpc.answer(request, {"outcome": {"outcome": "selected", "optionId": option}})

    async def _allows(self, asked: Message) -> bool:
        call = await self._calls.next_up(asked)
        self._report_usage()
        if not call or self._is_yielding or self._assignment.control.stopped.done():
            return False
        if self._waiting and self._yield():
            self._waiting.insert(0, Prompt(_HELD_BACK))
            return False
        answer = await self._calls.decide(call)
        if not answer.granted and not self._assignment.control.stopped.done():  # ACP's refusal carries no reason
            self._waiting.append(Prompt(f"About `{one_line(self._calls.describe(call), 200)}`: {answer.text}"))
            self._yield()
        return answer.granted

    def _yield(self) -> bool:
        """End the turn at the call that is about to be refused, unless that would lose the results of others."""
        if not self._setup.refusal_ends_turn:
            if self._has_unsent_results:
                return False
            self.interrupt()
        self._is_yielding = True
        return True
