"""The options that describe a job. Each has the name of the API's field."""

import json
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from coding_jobs.api import Json
from coding_jobs.errors import BadInput
from coding_jobs.text import read_user_file
from coding_jobs_cli.prompts import read_prompt

Prompt = Annotated[str | None, typer.Argument(metavar="PROMPT", help="The task; - reads it from standard input.")]
File = Annotated[Path | None, typer.Option("--file", metavar="PATH", help="Read the prompt from this file.")]


def _option(metavar: str, text: str, panel: str = "Job options") -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _flag(name: str, text: str, panel: str = "Job options") -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


_WHERE, _LIMITS = "Where it works", "What it may do"
PLACE_OPTIONS = {
    "repo": Annotated[str | None, _option("PATH|URL", "The repository. Default: the current folder's.", _WHERE)],
    "base": Annotated[str | None, _option("REF", "The commit to start from. Default: HEAD.", _WHERE)],
    "dirty": Annotated[
        bool, _flag("--dirty", "Start from the files as you see them, uncommitted ones included.", _WHERE)
    ],
    "branch": Annotated[str | None, _option("NAME", "The job's own branch. Default: cj/…", _WHERE)],
    "target": Annotated[
        str | None, _option("BRANCH", "Where merge and pr land. Default: the --base or current branch.", _WHERE)
    ],
    "workspace": Annotated[str | None, _option("KIND", "isolated, read-only, or current (your checkout).", _WHERE)],
    "worktree": Annotated[str | None, _option("ID", "Work in this retained worktree, in a new session.", _WHERE)],
    "root": Annotated[list[str] | None, _option("NAME=PATH", "A further repository. Can be repeated.", _WHERE)],
    "after": Annotated[
        list[str] | None, _option("ID", "Wait for that job and start from its result. Can be repeated.", _WHERE)
    ],
    "session_id": Annotated[
        str | None, _option("ID", "Continue this session; one that no job started is forked.", _WHERE)
    ],
}
_OPTIONS: dict[str, Any] = {
    "agent": Annotated[
        list[str] | None, _option("NAME", "An agent's CLI, or an agent from config.toml. Several with --best-of.")
    ],
    "role": Annotated[str | None, _option("NAME", "A role, as `coding-jobs roles` lists them.")],
    "model": Annotated[str | None, _option("NAME", "The model. Default: the agent's own choice.")],
    "effort": Annotated[str | None, _option("LEVEL", "The model's reasoning effort, such as low or high.")],
    "verify": Annotated[str | None, _option("CMD", "A command that must pass on the result.")],
    "fix_rounds": Annotated[str | None, _option("N", "How often a failed verify goes back to the agent. Default: 2.")],
    "best_of": Annotated[str | None, _option("N", "Run N candidates, and compare them.")],
    "output_schema": Annotated[str | None, _option("FILE", "A JSON Schema that the answer must match.")],
    "priority": Annotated[str | None, _option("LEVEL", "high, normal or low.")],
    "on": Annotated[str | None, _option("WORKER|LABEL", "Run only on that worker, or on one with that label.")],
    "failover": Annotated[bool, _flag("--failover", "If its machine is lost, go on elsewhere from a checkpoint.")],
    "env": Annotated[list[str] | None, _option("NAME", "Pass this variable to the agent. Can be repeated.")],
    "notify": Annotated[list[str] | None, _option("CHANNEL[:CHAT]", "Where to report. Can be repeated.")],
    "name": Annotated[str | None, _option("TEXT", "What lists call the job. Default: the prompt's start.")],
    "key": Annotated[str | None, _option("TEXT", "The same key never starts a second job.")],
    **PLACE_OPTIONS,
    "permission_level": Annotated[str | None, _option("LEVEL", "safe, edit or full. Default: edit.", _LIMITS)],
    "sandbox": Annotated[str | None, _option("PROFILE", "auto or strict. Default: auto.", _LIMITS)],
    "ask": Annotated[bool, _flag("--ask", "Wait for approval instead of being denied.", _LIMITS)],
    "timeout": Annotated[str | None, _option("D", "The agent's time, such as 90s, 15m or 2h.", _LIMITS)],
    "max_cost": Annotated[str | None, _option("USD", "Stop the job when it has cost this much.", _LIMITS)],
    "max_tokens": Annotated[str | None, _option("N", "Stop the job when it has used this many tokens.", _LIMITS)],
}
_Command = Callable[..., None]


def takes_job_options(*, without: tuple[str, ...] = ()) -> Callable[[_Command], _Command]:
    """Puts the options in the place of a command's `**options`, where Typer looks for them."""

    def extend(command: _Command) -> _Command:
        *own, _ = signature(command).parameters.values()
        shared = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=False if bool in get_args(kind) else None, annotation=kind)
            for name, kind in _OPTIONS.items()
            if name not in without
        ]
        command.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared]}
        return command

    return extend


def _read_schema(path: Path) -> object:
    if (text := read_user_file(path)) is None:
        raise BadInput(f"There is no file {path}; check the path given to --output-schema.")
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON ({error}); fix it.") from None
    if not isinstance(schema, dict):
        raise BadInput(f"{path} is not a JSON Schema; it must hold one object.")
    return schema


def for_the_api(options: Json) -> Json:
    given = {name: value for name, value in options.items() if value is not None and value is not False and value != ()}
    if isinstance(given.get("agent"), list | tuple):
        given["agent"] = ",".join(given["agent"]) or None
    if isinstance(given.get("output_schema"), str):
        given["output_schema"] = _read_schema(Path(given["output_schema"]))
    return {name: value for name, value in given.items() if value != []}


def with_prompt(options: Json, prompt: str | None, file: Path | None) -> Json:
    return {**for_the_api(options), "prompt": read_prompt(prompt, file)}


def for_a_new_job(options: Json, prompt: str | None, file: Path | None, command: str) -> Json:
    given = with_prompt(options, prompt, file)
    if given["prompt"] is None:
        raise BadInput(f'There is no prompt; give one, as in: {command} "Fix the failing test"')
    return given
