"""What we know about an agent's CLI before it runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from coding_jobs.errors import BadInput
from coding_jobs.plan import Launch


class Surroundings(NamedTuple):
    environment: Mapping[str, str]  # all that the submitter has, which the agent does not get
    chosen: Mapping[str, str]  # extra_env and --env: what is there is there on purpose
    api_key: str | None
    model: str | None


class Cli(Protocol):
    name: str
    program: str
    install: str
    login: str
    login_file: str  # in its own folder
    tested_version: str
    reports_cost: bool
    takes_mcp: bool
    limits_tools: bool  # it can be given a role's exact list of tools

    def complete(self, launch: Launch, surroundings: Surroundings) -> None:
        """Add the user's provider and one credential, or refuse with the command that logs in."""

    def interactive(self, session_id: str, worktree: Path) -> list[str] | None:
        """The arguments that open a session for a person, without the settings in the worktree, if any do."""

    def find_transcript(self, config_dir: Path, session_id: str) -> Path | None: ...


def plain_files(folder: Path, pattern: str) -> list[Path]:
    """An agent may have left a link or a pipe under the name of a transcript."""
    return [path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink()]


def refuse_unsupported(launch: Launch, agent: str, *settings: str) -> None:
    for setting in settings:
        if getattr(launch, setting):
            raise BadInput(f"{agent} cannot be given {setting}; remove that under [agents.{agent}] in config.toml.")
