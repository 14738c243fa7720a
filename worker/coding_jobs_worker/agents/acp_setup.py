"""What differs between the CLIs that speak ACP, and the start that they share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from coding_jobs.confinement import Layout
from coding_jobs.models import Usage
from coding_jobs_worker.agent_process import Message
from coding_jobs_worker.agents.cli_setup import CliSetup
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.json_rpc import JsonRpc, RpcError
from coding_jobs_worker.sandbox import Command

AUTH_REQUIRED = -32000  # ACP's error code
BY_A_RULE = "a tool call that a deny rule in the CLI's own settings forbids"


class AcpSetup(CliSetup, ABC):
    """The CLI never sees the user's folder for it. It gets one made for this job, and at most the login's file."""

    title: str
    resume_method: str
    refusal_ends_turn: bool
    login_prompt: bytes | None = None
    passes_commands_verbatim: bool  # to its shell

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._home = self._files.cli_home
        self._sessions = self._files.private_state  # kept with the worktree
        self._readable: list[Path] = []
        self._replaced: dict[Path, Path] = {}
        self._hidden: list[Path] = []
        self.writable, self.opened = map(self._for_file_tools, (self._files.writable, self._files.opened))
        self.temp = self._for_file_tools(
            [Path("/tmp")] * (self._files.has_mounts and not self._files.worktree.is_relative_to("/tmp"))
        )
        self.commands_need_approval = not self._files.may_write or self._job.sandbox == "unavailable"
        if self.commands_need_approval:
            self._sandbox.commands.require_permits()
        self._sessions.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _for_file_tools(self, paths: list[Path]) -> list[Path]:
        """They run inside the CLI, so a folder that holds its login stays closed to them."""
        own = [self._user_dir, self._home, self._sessions, *self._launch.provider_folders]
        return [path for path in paths if not any(folder.is_relative_to(path) for folder in own)]

    def _command(self, argv: list[str], variables: dict[str, str], login: Path) -> Command:
        logins = [login.resolve()] if self._launch.credential == "login" else []

        def arrange(layout: Layout) -> None:
            layout.hidden += [self._user_dir, *self._hidden]
            layout.writable += [self._sessions, *logins]
            layout.readable += self._readable
            layout.replaced |= self._replaced

        variables = variables | {"GIT_DIR": os.devnull}  # its own git would run filters that the agent can rewrite
        return Command(argv, self._launch.environment | variables, is_cli=True, arrange=arrange)

    def _tools_of_the_role(self, names: dict[str, tuple[str, ...]]) -> list[str]:
        """`names` maps each of the CLI's tools to Claude Code's names for it."""
        return [tool for tool, theirs in names.items() if any(map(self._assignment.allows, theirs))]

    @abstractmethod
    def command(self) -> Command: ...

    @abstractmethod
    def take_up(self, session_id: str) -> bool:
        """Whether the job's own session can be continued. Comes before `command`."""

    @abstractmethod
    def fork(self, session_id: str) -> str:
        """Copy one of the user's sessions under a new id. Comes before `command`."""

    @abstractmethod
    async def choose_model(self, rpc: JsonRpc, session_id: str) -> None: ...

    @abstractmethod
    def usage(self, session_id: str) -> Usage:
        """Of this run. It comes from the CLI's records, because ACP tells it in part, and only after a whole turn."""

    @abstractmethod
    def keeps_unanswered(self, session_id: str, text: str) -> bool:
        """Whether a message that the model has not answered will still be in the session when that is resumed."""

    @abstractmethod
    def http_status(self, session_id: str, error: RpcError) -> int | None: ...

    @abstractmethod
    def command_folder(self, call: Message) -> str | None:
        """Where a command is to run, if the model chose that."""

    @abstractmethod
    def unchecked_reads(self, call: Message) -> Iterator[Path]:
        """The files that a call would read without the CLI making sure where they really lie."""

    @abstractmethod
    def own_refusal(self, error: str) -> str | None:
        """What was denied, if a tool's error says that the CLI refused the call without asking us."""

    @abstractmethod
    def is_vendors_tool(self, call: Message) -> bool:
        """Whether it only searches the web at the vendor's, or loads a skill."""

    def prepare_fetch(self, urls: list[str]) -> None:
        """For pages that the job may fetch."""

    @property
    def own_output(self) -> list[Path]:
        """Where the CLI puts long output for the model to read."""
        return []
