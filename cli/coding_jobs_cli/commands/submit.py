"""start, run and resume."""

import json
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from coding_jobs.api import Api, Json, find_checkout
from coding_jobs.checkout import Checkout
from coding_jobs.errors import BadInput
from coding_jobs.text import read_user_file
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.prompts import read_prompt
from coding_jobs_cli.stack import connect

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Job options", show_default=False)


Prompt = Annotated[str | None, typer.Argument(metavar="PROMPT", help="The task; - reads it from standard input.")]
File = Annotated[Path | None, typer.Option("--file", metavar="PATH", help="Read the prompt from this file.")]
Agent = Annotated[str | None, _option("NAME", "claude-code, codex, or an agent from config.toml.")]
Repo = Annotated[str | None, _option("PATH", "The repository. Default: the current folder's.")]
Base = Annotated[str | None, _option("REF", "The commit to start from. Default: HEAD.")]
SessionId = Annotated[str | None, _option("ID", "Continue this session; one that no job started is forked.")]
Level = Annotated[str | None, _option("safe|edit|full", "What the agent may do. Default: edit.")]
Sandbox = Annotated[str | None, _option("auto|strict", "How tightly the job is confined. Default: auto.")]
Model = Annotated[str | None, _option("NAME", "The model. Default: the agent's own choice.")]
Effort = Annotated[str | None, _option("LEVEL", "The model's reasoning effort, such as low or high.")]
Timeout = Annotated[str | None, _option("D", "The agent's time, such as 90s, 15m or 2h.")]
Role = Annotated[str | None, _option("NAME", "A role, as `coding-jobs roles` lists them.")]
Ask = Annotated[
    bool, typer.Option("--ask", help="Wait for approval instead of being denied.", rich_help_panel="Job options")
]
MaxCost = Annotated[str | None, _option("USD", "Stop the job when it has cost this much.")]
MaxTokens = Annotated[str | None, _option("N", "Stop the job when it has used this many tokens.")]
OutputSchema = Annotated[str | None, _option("FILE", "A JSON Schema that the answer must match.")]
Priority = Annotated[str | None, _option("high|normal|low", "The job's place in the queue.")]
Env = Annotated[list[str] | None, _option("NAME", "Pass this variable to the agent. Can be repeated.")]
Name = Annotated[str | None, _option("TEXT", "What lists call the job. Default: the prompt's start.")]
Key = Annotated[str | None, _option("TEXT", "The same key never starts a second job.")]


def _read_json(path: Path) -> object:
    if (text := read_user_file(path)) is None:
        raise BadInput(f"There is no file {path}; check the path given to --output-schema.")
    try:
        return json.loads(text)
    except ValueError as error:
        raise BadInput(f"{path} is not valid JSON ({error}); fix it.") from None


def _job_options(context: typer.Context) -> Json:
    """The command's parameters have the names of the API's fields."""
    options = {name: value for name, value in context.params.items() if value not in (None, False, (), [])}
    file = options.pop("file", None)
    options["prompt"] = read_prompt(options.get("prompt"), file and Path(file))
    if "output_schema" in options:
        options["output_schema"] = _read_json(Path(options["output_schema"]))
    return {name: value for name, value in options.items() if name not in ("as_json", "job_id")}


def _gather(context: typer.Context) -> tuple[Api, Json, Checkout | None]:
    options = _job_options(context)
    if options["prompt"] is None:
        raise BadInput(f'There is no prompt; give one, as in: {context.command_path} "Fix the failing test"')
    checkout = find_checkout(options)
    return connect(), options, checkout


def _warn(job: Json, checkout: Checkout | None = None) -> None:
    for warning in job["warnings"]:
        tell(f"warning: {warning}")
    if checkout and not job["resumed_from"] and checkout.has_uncommitted_changes():
        tell(f"note: Your uncommitted changes are left out; the job starts from commit {job['base'][:10]}.")


def _announce(job: Json, as_json: bool) -> None:
    if as_json:
        say_json(job)
    else:
        say(job["id"])
        hint(f"Follow it with: coding-jobs logs {job['id']} --follow")


def start_or_run(
    context: typer.Context,
    prompt: Prompt = None,
    file: File = None,
    agent: Agent = None,
    repo: Repo = None,
    base: Base = None,
    session_id: SessionId = None,
    role: Role = None,
    permission_level: Level = None,
    sandbox: Sandbox = None,
    model: Model = None,
    effort: Effort = None,
    timeout: Timeout = None,
    ask: Ask = False,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    output_schema: OutputSchema = None,
    priority: Priority = None,
    env: Env = None,
    name: Name = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    if context.info_name == "run":
        raise typer.Exit(_attend(context, as_json))
    api, options, checkout = _gather(context)
    job = api.start(options, checkout)
    _announce(job, as_json)
    _warn(job, checkout)


def _attend(context: typer.Context, as_json: bool) -> int:
    from coding_jobs_cli.asking import ask_on_terminal
    from coding_jobs_cli.live import show_events
    from coding_jobs_cli.render import outcome

    api, options, checkout = _gather(context)
    # An interrupt during the request waits for the job's id, or the job would run on unseen.
    signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    for number in _INTERRUPTS:
        signal.signal(number, signal.default_int_handler)
    job = api.start(options, checkout, attended=True)
    interrupted = False
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTS)
        _warn(job, checkout)
        events = api.events(job["id"], follow=True, attend=True)
        show_events(events, sys.stderr, f"{job['id']} · Ctrl-C cancels", partial(ask_on_terminal, api, job["id"]))
    except KeyboardInterrupt:
        interrupted = True
        api.cancel(job["id"])
        tell(f"Cancelling {job['id']}; its work is kept.")
    job = api.wait(api.show(job["id"]))
    if as_json:
        say_json(job)
    elif job["result"]:
        say(job["result"])
    tell(outcome(job))
    hint(f"See the changes with: coding-jobs diff {job['id']}")
    return 130 if interrupted else int(job["status"] != "succeeded")


def resume(
    context: typer.Context,
    job_id: JobId,
    prompt: Prompt = None,
    file: File = None,
    permission_level: Level = None,
    sandbox: Sandbox = None,
    model: Model = None,
    effort: Effort = None,
    timeout: Timeout = None,
    ask: Ask = False,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    output_schema: OutputSchema = None,
    priority: Priority = None,
    env: Env = None,
    name: Name = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    options = _job_options(context)
    job = connect().resume(job_id, options)
    _warn(job)
    _announce(job, as_json)
