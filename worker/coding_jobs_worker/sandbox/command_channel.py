"""The runner's end of the exec server: the CLI's shell, and what it knows of the commands that go through."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from coding_jobs.confinement import Layout
from coding_jobs.errors import CodingJobsError
from coding_jobs_worker.agent_process import AgentGone, AgentProcess
from coding_jobs_worker.sandbox import exec_server
from coding_jobs_worker.sandbox.exec_client import MORE_VARIABLES, PROOF, Client, real_shells
from coding_jobs_worker.sandbox.exec_server import ENDED, FAILED, GO_ON, LISTEN, PAUSE, PAUSED, PROVED, STARTED
from coding_jobs_worker.sandbox.files import JobFiles
from coding_jobs_worker.threads import in_thread
from coding_jobs_worker.waiting import first_of

_PORT = 28129  # inside the CLI's own network
_REAL_SHELLS = Path("/run/coding-jobs")
_PATIENCE_SECONDS = 30
_PYTHON = os.path.realpath(sys.executable)
SERVER_FILES = [
    *map(Path, (_PYTHON, exec_server.__file__, sysconfig.get_path("stdlib"))),
    Path(sys.base_prefix, sys.platlibdir),
]
_STARTS_NOTHING = "The job's sandbox starts no command; `coding-jobs doctor` checks it."
_BYPASSED = (
    "The agent's CLI does not run its commands through the job's sandbox; `coding-jobs doctor` checks its version."
)


class SandboxError(CodingJobsError):
    pass


class CommandChannel:
    _cli_exited: asyncio.Future[int]

    def __init__(self, files: JobFiles, environment: Mapping[str, str], on_failure: Callable[[str], None]) -> None:
        self._files = files
        self._environment = environment
        self._on_failure = on_failure
        self._listener = None if files.has_mounts else socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1] if self._listener else _PORT
        self._password = os.urandom(exec_server.PASSWORD_LENGTH // 2).hex()
        self._ours, self.servers_end = socket.socketpair()
        self._ours.sendall(self._password.encode())
        self._heard: Counter[int] = Counter()
        self._news: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._is_open = True
        self._is_paused = False
        self._check: asyncio.Future[None] | None = None
        self._own_shell: Path | None = None
        self._bash = self._find("bash")
        self.folder = files.given / "bin"
        self.shell = self.folder / "bash"  # for the CLI to run its commands with
        self.relay = files.given / "relay"  # runs its arguments there, such as an MCP server
        self._permits: Path | None = None
        self.server_argv = [_PYTHON, "-I", "-S", exec_server.__file__, str(self.servers_end.fileno())]

    def _find(self, program: str) -> str:
        if not (found := shutil.which(program, path=self._files.without_agents_folders(self._environment["PATH"]))):
            raise SandboxError(f"The agent needs {program}, which is not on PATH; install it.")
        return os.path.realpath(found) if program == "bash" else found

    def _client(self, port: int, bash: str, permits: Path | None) -> Client:
        files = self._files
        return Client(port, self._password, bash, self._find("cat"), files.worktree, files.has_mounts, permits)

    def _write(self, path: Path, script: str) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script, errors="surrogateescape")
        path.chmod(0o700)
        return path

    def install(self, layout: Layout | None, programs: list[str]) -> list[str]:
        """Write the CLI's shell, and `programs` beside it. Returns a command that proves that they work.

        Where there are mounts it also takes the place of every real shell, so a CLI that ignores it gains nothing.
        """
        shells = real_shells(self._environment["PATH"], [self._environment.get("SHELL", "")]) if layout else []
        moved = {shell: str(_REAL_SHELLS / str(n) / os.path.basename(shell)) for n, shell in enumerate(shells)}
        client = self._client(self.port, bash := moved.get(self._bash, self._bash), self._permits)
        self._write(self.shell, client.for_shell(self._bash, bash))
        self._write(self.relay, client.for_program(self._find("env"), in_worktree=True))
        for name in programs:
            self._write(self.folder / name, client.for_program(self._find(name)))
        for number, (shell, real) in enumerate(moved.items()):
            assert layout
            cover = self._write(self._files.given / f"shells/{number}", client.for_shell(shell, real))
            layout.replaced |= {Path(real): Path(shell), Path(shell): cover}
        return [self._bash if moved else str(self.shell), "-c", ":", PROOF]

    def connect(self, listener: socket.socket | None, cli: AgentProcess) -> None:
        """Once the server has been started. `listener` is at `port` in the CLI's network, if it has its own."""
        self.servers_end.close()
        self._cli_exited = cli.exited
        self._listen(listener or self._listener)
        asyncio.get_running_loop().add_reader(self._ours, self._receive)

    def _listen(self, listener: socket.socket | None) -> None:
        if listener:
            with listener, suppress(OSError):
                socket.send_fds(self._ours, [LISTEN], [listener.fileno()])

    def _receive(self) -> None:
        news = b""
        with suppress(ConnectionError):
            try:
                news = self._ours.recv(2**16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
        self._heard.update(news)
        self._news.set_result(None)
        self._news = asyncio.get_running_loop().create_future()
        if not news:
            self.close()
            self._on_failure("The sandbox for the agent's commands has ended; `coding-jobs doctor` checks it.")

    def _count(self, kind: bytes) -> int:
        if self._is_open:
            self._receive()
        return self._heard[kind[0]]

    async def _hears(self, kind: bytes, times: int = 1, seconds: float = _PATIENCE_SECONDS) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._count(kind) < times and self._is_open and not self._cli_exited.done():
                    await first_of(self._news, self._cli_exited)
        return self._count(kind) >= times

    async def prove(self, with_a_command: bool = False) -> None:
        """Before the agent gets its task. `with_a_command`: the CLI starts one by itself, and runs the others there."""
        if not await self._hears(PROVED):
            raise AgentGone if self._cli_exited.done() else SandboxError(_STARTS_NOTHING)
        if with_a_command and not await self._hears(STARTED, seconds=_PATIENCE_SECONDS / 3):
            raise AgentGone if self._cli_exited.done() else SandboxError(_BYPASSED)

    def confirm_used(self) -> None:
        """The CLI says that a command has run. One in the background may still be on its way here."""

        async def check() -> None:
            if not await self._hears(STARTED, seconds=3) and self._is_open:
                self._on_failure(_BYPASSED)

        self._check = self._check or asyncio.ensure_future(check())

    async def problem(self) -> str | None:
        """Why the job must not count as a success."""
        if self._count(STARTED):
            return None
        if self._check:
            return None if await self._hears(STARTED, seconds=3) else _BYPASSED
        return "The sandbox could start none of the agent's commands." if self._count(FAILED) else None

    @property
    def running(self) -> int:
        return self._count(STARTED) - self._count(ENDED)

    def require_permits(self) -> None:
        """The shell then runs only what `permit` has been given."""
        self._permits = self.folder / "permits"

    def permit(self, command: str | None) -> None:
        """None stands for the next command, whatever it is."""
        if self._permits:
            self._write(self._permits / uuid.uuid4().hex, command or "")

    async def pause(self) -> None:
        """Stop what runs in the background, so that it cannot swap a link under a file tool."""
        if self._files.has_mounts and self._count(STARTED) and not self._is_paused:
            self._is_paused, answers = True, self._count(PAUSED)
            self._send(PAUSE)
            await self._hears(PAUSED, answers + 1)

    def go_on(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._send(GO_ON)

    def _send(self, order: bytes) -> None:
        with suppress(OSError):
            self._ours.send(order)

    async def run(
        self, command: str, feed: bytes, variables: Mapping[str, str], seconds: float
    ) -> subprocess.CompletedProcess[bytes]:
        """A command of our own among the agent's, such as a hook."""
        if not self._own_shell:
            listener = socket.create_server(("127.0.0.1", 0))
            client = self._client(listener.getsockname()[1], self._bash, None)
            self._own_shell = self._write(self._files.scratch / "own-shell", client.for_program(self._bash))
            self._listen(listener)
        argv, environment = [str(self._own_shell), "-c", command], {**variables, MORE_VARIABLES: " ".join(variables)}

        def run() -> subprocess.CompletedProcess[bytes]:
            place = self._files.worktree
            try:
                return subprocess.run(
                    argv, input=feed, capture_output=True, cwd=place, env=environment, timeout=seconds
                )
            except subprocess.TimeoutExpired:
                return subprocess.CompletedProcess(argv, 124, b"", b"It did not end in time.")

        return await in_thread(run)

    def close(self) -> None:
        """The server then ends with the last of its processes."""
        if self._is_open:
            self._is_open = False
            asyncio.get_running_loop().remove_reader(self._ours)
            for each in filter(None, (self._ours, self.servers_end, self._listener)):
                each.close()
