"""roles."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.checkout import inspect_checkout
from coding_jobs.errors import BadInput
from coding_jobs.home import Home
from coding_jobs.roles.catalog import Role, Roles, load_roles
from coding_jobs.roles.files import repository_role_files, user_role_files
from coding_jobs.text import one_line
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import say, say_json, tell
from coding_jobs_cli.render import table

_BY_COMMAND = 'Hand a self-contained task to one with `coding-jobs run --role NAME "TASK"`, which prints its answer.'


def available_roles() -> Roles:
    in_repository = {}
    with suppress(BadInput):  # outside a repository there are still the user's roles
        in_repository = repository_role_files(inspect_checkout(Path.cwd(), None).repo)
    return load_roles(in_repository, user_role_files(Home.locate().config_file, os.environ))


def instructions_block(roles: list[Role], how: str = _BY_COMMAND) -> str:
    return "\n".join(
        [
            "## Available subagents",
            "",
            f"Each works in a git worktree of its own, from the last commit. {how}",
            "",
            *(f"- `{role.name}`: {one_line(role.description, 300)}" for role in roles),
        ]
    )


def roles(
    instructions: Annotated[bool, typer.Option("--instructions", help="Print a block for AGENTS.md.")] = False,
    as_json: AsJson = False,
) -> None:
    found = available_roles()
    usable = sorted(found.usable.values(), key=lambda role: role.name)
    if as_json:
        say_json([role.model_dump() for role in usable])
    elif instructions:
        say(instructions_block(usable))
    else:
        rows = [[r.name, r.origin, r.agent or "any", r.permission_level or "", r.description] for r in usable]
        print(table(["ROLE", "FROM", "AGENT", "LEVEL", "DESCRIPTION"], rows))
    for path, problem, _ in found.broken:
        tell(f"warning: The role file {path} is broken: {problem}.")
