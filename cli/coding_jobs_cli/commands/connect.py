"""connect."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer
lazy import tomlkit

from coding_jobs.agents import CLIS, find_program
from coding_jobs.errors import BadInput, Refused
from coding_jobs.home import Home
from coding_jobs.plan import CHAT_SERVER
from coding_jobs.settings import load_settings
from coding_jobs.text import one_line, read_user_file
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.chat import handoff as files
from coding_jobs_cli.commands.roles import available_roles, instructions_block
from coding_jobs_cli.output import say, say_json, tell

_RULE = 'prefix_rule(pattern=["coding-jobs", "handoff"], decision="allow")\n'
_BLOCK_START, _BLOCK_END = "<!-- coding-jobs -->", "<!-- /coding-jobs -->"
_BY_HANDOFF = (
    f"Write a self-contained task to `{files.FOLDER}/task.md` and a role's name to `{files.FOLDER}/role`, then run "
    "exactly `coding-jobs handoff`, with nothing before or after it. It prints the answer."
)


def _register(agent: str, program: str) -> None:
    # Codex gives a server almost none of its own variables.
    variables = [f"{name}={os.environ[name]}" for name in ("CODING_JOBS_HOME", "CODEX_HOME") if os.environ.get(name)]
    scope = ["--scope=user"] if agent == "claude-code" else []
    server = [sys.executable, "-P", "-m", "coding_jobs_cli", "mcp"]
    subprocess.run([program, "mcp", "remove", CHAT_SERVER, *scope], capture_output=True, stdin=subprocess.DEVNULL)
    argv = [program, "mcp", "add", CHAT_SERVER, *scope, *(f"--env={variable}" for variable in variables), "--", *server]
    added = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if added.returncode:
        raise Refused(f"`{agent} mcp add` failed ({one_line(added.stderr, 300)}); `coding-jobs doctor` checks the CLI.")


@contextmanager
def _keeping_users_settings(config: Path) -> Iterator[None]:
    """`codex mcp add` replaces the whole entry, with the env_vars and timeouts that the user has put there."""
    before = read_user_file(config) or ""
    yield
    if earlier := tomlkit.parse(before).unwrap().get("mcp_servers", {}).get(CHAT_SERVER):
        document = tomlkit.parse(config.read_text())
        entry = document.setdefault("mcp_servers", {})[CHAT_SERVER]
        ours = entry.unwrap()
        entry.update({**earlier, **ours, "env": earlier.get("env", {}) | ours.get("env", {})})
        config.write_text(tomlkit.dumps(document))


def _install_handoff(codex_home: Path, block: str) -> list[Path]:
    rules, instructions = codex_home / "rules/coding-jobs.rules", codex_home / "AGENTS.md"
    before, start, rest = (read_user_file(instructions) or "").partition(_BLOCK_START)
    if start and _BLOCK_END not in rest:
        raise Refused(f"{instructions} has {_BLOCK_START} but no {_BLOCK_END}; put that where our block ends.")
    parts = [before.rstrip(), f"{_BLOCK_START}\n{block}\n{_BLOCK_END}", rest.partition(_BLOCK_END)[2].strip()]
    rules.parent.mkdir(parents=True, exist_ok=True)
    rules.write_text(_RULE)
    instructions.write_text("\n\n".join(filter(None, parts)) + "\n")
    return [rules, instructions]


def connect(
    agent: Annotated[str, typer.Argument(metavar="claude-code|codex")],
    with_handoff: Annotated[
        bool | None,
        typer.Option("--handoff/--no-handoff", help="Codex: also allow `coding-jobs handoff`. Default: ask."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    if (agent := agent.lower()) not in ("claude-code", "codex"):
        raise BadInput(f"Cannot connect {agent!r}; choose claude-code or codex, or have it run `coding-jobs mcp`.")
    if not (program := find_program(agent, load_settings(Home.locate().config_file), os.environ)):
        raise Refused(f"{agent} is not installed; install it with `{CLIS[agent].install}`.")
    codex_home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    with _keeping_users_settings(codex_home / "config.toml") if agent == "codex" else nullcontext():
        _register(agent, program)
    written: list[Path] = []
    if agent == "codex" and with_handoff is not False:
        # The block goes into every Codex session, so it must hold no text from the repository that we happen to be in.
        roles = [role for role in available_roles().usable.values() if role.origin != "repository"]
        block = instructions_block(sorted(roles, key=lambda role: role.name), _BY_HANDOFF)
        if with_handoff is None:
            tell("Codex can also hand tasks over without MCP, given this rule and this text in its AGENTS.md:")
            tell(f"\n{_RULE}\n{block}\n")
            with_handoff = sys.stdin.isatty() and typer.confirm("Add them?", err=True)
        if with_handoff:
            written = _install_handoff(codex_home, block)
        else:
            tell("They are not added; `coding-jobs connect codex --handoff` adds them.")
    if as_json:
        say_json({"agent": agent, "written": list(map(str, written))})
    else:
        say("\n".join([f"New {agent} sessions have the coding-jobs tools.", *(f"Wrote {path}" for path in written)]))
