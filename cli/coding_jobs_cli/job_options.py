"""The options that describe a job. A parameter that uses one has the name of the API's field."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from coding_jobs.api import Json
from coding_jobs.errors import BadInput
from coding_jobs.text import read_user_file


def _option(metavar: str, text: str, panel: str = "Job options") -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _flag(name: str, text: str, panel: str = "Job options") -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


_WHERE = "Where it works"
Repo = Annotated[str | None, _option("PATH", "The repository. Default: the current folder's.", _WHERE)]
Base = Annotated[str | None, _option("REF", "The commit to start from. Default: HEAD.", _WHERE)]
Dirty = Annotated[bool, _flag("--dirty", "Start from the files as you see them, uncommitted ones included.", _WHERE)]
Branch = Annotated[str | None, _option("NAME", "The job's own branch. Default: cj/…", _WHERE)]
Target = Annotated[str | None, _option("BRANCH", "Where merge and pr land. Default: the current branch.", _WHERE)]
Workspace = Annotated[str | None, _option("KIND", "isolated, read-only, or current (your checkout).", _WHERE)]
Worktree = Annotated[str | None, _option("ID", "Work in this retained worktree, in a new session.", _WHERE)]
Root = Annotated[list[str] | None, _option("NAME=PATH", "A further repository. Can be repeated.", _WHERE)]
After = Annotated[
    list[str] | None, _option("ID", "Wait for that job and start from its result. Can be repeated.", _WHERE)
]
SessionId = Annotated[str | None, _option("ID", "Continue this session; one that no job started is forked.", _WHERE)]

Agent = Annotated[
    list[str] | None, _option("NAME", "An agent's CLI, or an agent from config.toml. Several with --best-of.")
]
Role = Annotated[str | None, _option("NAME", "A role, as `coding-jobs roles` lists them.")]
Model = Annotated[str | None, _option("NAME", "The model. Default: the agent's own choice.")]
Effort = Annotated[str | None, _option("LEVEL", "The model's reasoning effort, such as low or high.")]
Verify = Annotated[str | None, _option("CMD", "A command that must pass on the result.")]
FixRounds = Annotated[str | None, _option("N", "How often a failed verify goes back to the agent. Default: 2.")]
BestOf = Annotated[str | None, _option("N", "Run N candidates, and compare them.")]
OutputSchema = Annotated[str | None, _option("FILE", "A JSON Schema that the answer must match.")]
Priority = Annotated[str | None, _option("LEVEL", "high, normal or low.")]
Env = Annotated[list[str] | None, _option("NAME", "Pass this variable to the agent. Can be repeated.")]
Notify = Annotated[list[str] | None, _option("CHANNEL[:CHAT]", "Where to report. Can be repeated.")]
Name = Annotated[str | None, _option("TEXT", "What lists call the job. Default: the prompt's start.")]
Key = Annotated[str | None, _option("TEXT", "The same key never starts a second job.")]

_LIMITS = "What it may do"
Level = Annotated[str | None, _option("LEVEL", "safe, edit or full. Default: edit.", _LIMITS)]
Sandbox = Annotated[str | None, _option("PROFILE", "auto or strict. Default: auto.", _LIMITS)]
Ask = Annotated[bool, _flag("--ask", "Wait for approval instead of being denied.", _LIMITS)]
Timeout = Annotated[str | None, _option("D", "The agent's time, such as 90s, 15m or 2h.", _LIMITS)]
MaxCost = Annotated[str | None, _option("USD", "Stop the job when it has cost this much.", _LIMITS)]
MaxTokens = Annotated[str | None, _option("N", "Stop the job when it has used this many tokens.", _LIMITS)]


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
    return {name: value for name, value in given.items() if value != [] and name not in ("as_json", "job_id", "file")}
