"""start, run, resume and batch."""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
lazy from pydantic import ValidationError

from coding_jobs.api import Api, Json
from coding_jobs.errors import BadInput
from coding_jobs.sources import RESOLVED_OPTIONS, SOURCE_OPTIONS, Sources
from coding_jobs.text import read_user_file
from coding_jobs_cli import job_options as o
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.prompts import read_standard_input
from coding_jobs_cli.stack import connect
lazy from coding_jobs.exchange.places import localize
lazy from coding_jobs.landing.results import follow_repository, require_repository
lazy from coding_jobs.models import Job
lazy from coding_jobs.ranking import ranked
lazy from coding_jobs.spec import BatchEntry
lazy from coding_jobs.validation import explain
lazy from coding_jobs_cli.asking import ask_on_terminal
lazy from coding_jobs_cli.batch_file import parse_batch
lazy from coding_jobs_cli.live import show_events, wait_for_all
lazy from coding_jobs_cli.render import candidate_table, outcome

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


def warn(warnings: list[str], notes: list[str]) -> None:
    for kind, lines in (("warning", warnings), ("note", notes)):
        for line in dict.fromkeys(lines):
            tell(f"{kind}: {line}")


def _notes(job: Json, sources: Sources) -> list[str]:
    """A script hears of the target only where that is not the branch that it is on."""
    if job["resumed_from"]:
        return []
    is_usual = job["target"] in (source["checked_out"] for source in sources.described)
    is_named = job["target"] and job["workspace"] != "current" and (sys.stderr.isatty() or not is_usual)
    notes = [f"Its target, for merge and pr, is {job['target']}."] if is_named else []
    if job["left_off"]:
        how = f"hooks and mcp_servers under [agents.{job['agent']}] in config.toml switch them on"
        notes.append(f"Left off: {', '.join(job['left_off'])}; {how}.")
    return [*notes, *sources.notes()]


def announce(api: Api, job: Json, as_json: bool) -> None:
    if as_json:
        say_json(api.look_up(job["candidates"]) if job["candidates"] else job)
    else:
        say("\n".join(job["candidates"] or [job["id"]]))
        hint(
            f"Compare them with: coding-jobs show {job['id']}"
            if job["candidates"]
            else f"Follow it with: coding-jobs logs {job['id']} --follow"
        )


@o.takes_job_options()
def start_or_run(
    context: typer.Context, prompt: o.Prompt = None, file: o.File = None, as_json: AsJson = False, **given: object
) -> None:
    options = o.for_a_new_job(given, prompt, file, context.command_path)
    if options.get("dirty"):
        connect()  # which undoes a merge that was interrupted, before its files are taken for the user's
    sources = Sources(options, tell)
    api = connect()
    if context.info_name == "run":
        raise typer.Exit(_attend(api, options, sources, as_json))
    job = api.start(options, sources)
    announce(api, job, as_json)
    warn(job["warnings"], _notes(job, sources))


def _attend(api: Api, options: Json, sources: Sources, as_json: bool) -> int:
    # An interrupt during the request waits for the job's id, or the job would run on unseen.
    signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    for number in _INTERRUPTS:
        signal.signal(number, signal.default_int_handler)
    job = api.start(options, sources, attended=options.get("best_of", "1") == "1")  # nobody can attend several
    job_ids, interrupted = job["candidates"] or [job["id"]], False
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTS)
        warn(job["warnings"], _notes(job, sources))
        if not job["candidates"]:
            events = api.events(job["id"], follow=True, attend=True)
            show_events(events, sys.stderr, f"{job['id']} · Ctrl-C cancels", partial(ask_on_terminal, api))
        wait_for_all(api, job_ids)
    except KeyboardInterrupt:
        interrupted = True
        for job_id in reversed(job_ids):
            api.cancel(job_id)
        tell(f"Cancelling {', '.join(job_ids)}; the work so far is kept.")
        wait_for_all(api, job_ids)
    jobs = ranked([api.show(job_id) for job_id in job_ids])
    if as_json:
        say_json(jobs if jobs[1:] else jobs[0])
    elif jobs[1:]:
        print(candidate_table(jobs))
    elif jobs[0]["result"]:
        say(jobs[0]["result"])
    if not jobs[1:]:
        tell(outcome(jobs[0]))
    if jobs[0]["blocked"]:
        hint(f"Open what it was denied with: coding-jobs allow {jobs[0]['id']}")
    hint(f"See the changes with: coding-jobs diff {jobs[0]['id']}")
    return 130 if interrupted else int(all(job["status"] != "succeeded" for job in jobs))


def _follow_repository(api: Api, shown: Json) -> None:
    """A worker can look only near its old place."""
    follow_repository(api, job := localize(Job.model_validate(shown), api.transport.home))
    for root in job.roots if api.transport.link.is_own_stack and not job.travels else []:
        require_repository(job, root)


@o.takes_job_options(without=("agent", "role", "best_of", *o.PLACE_OPTIONS))
def resume(
    job_id: JobId, prompt: o.Prompt = None, file: o.File = None, as_json: AsJson = False, **given: object
) -> None:
    options, api = o.with_prompt(given, prompt, file), connect()
    latest = api.worktree(job_id)
    if not all(os.path.isdir((root["source"] or root)["git_dir"]) for root in latest["roots"]):
        _follow_repository(api, latest)
    job = api.resume(job_id, options)
    announce(api, job, as_json)
    warn(job["warnings"], [])


@o.takes_job_options(
    without=("best_of", "output_schema", "name", "key", "branch", "workspace", "worktree", "root", "session_id")
)
def batch(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A Markdown list, YAML, JSON Lines or one prompt a line; - is standard input."
        ),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the jobs, and start none.")] = False,
    as_json: AsJson = False,
    **given: object,
) -> None:
    if (text := read_standard_input() if file == Path("-") else read_user_file(file)) is None:
        raise BadInput(f"There is no file {file}; check the path.")
    defaults, known = o.for_the_api(given), {}
    jobs: list[tuple[Json, Sources]] = []
    for number, entry in enumerate(parse_batch(text, file), 1):
        try:
            options = o.for_the_api({**defaults, **entry})
            if dry_run:
                _require_valid(options)
                options.pop("dirty", None)  # which would commit a snapshot
            if options.get("dirty") and not any(each.get("dirty") for each, _ in jobs):
                connect()  # as for `start`
            if (place := repr([options.get(name) for name in SOURCE_OPTIONS])) not in known:
                known[place] = Sources(options, tell)
        except BadInput as error:
            raise BadInput(f"Job {number} of the batch: {error}") from None
        jobs.append((options, known[place]))
    if dry_run:
        return _show_entries([options for options, _ in jobs], as_json)
    queued = connect().batch(jobs)
    if as_json:
        say_json(queued)
    else:
        say("\n".join(job["id"] for job in queued))
    warn(
        [warning for job in queued for warning in job["warnings"]],
        [note for each in known.values() for note in each.notes()],
    )
    return None


def _require_valid(options: Json) -> None:
    try:
        BatchEntry.model_validate({name: value for name, value in options.items() if name not in RESOLVED_OPTIONS})
    except ValidationError as error:
        raise BadInput(f"{explain(error.errors()[0])}; fix it.") from None


def _show_entries(entries: list[Json], as_json: bool) -> None:
    if as_json:
        say_json(entries)
    for number, entry in enumerate([] if as_json else entries, 1):
        options = ", ".join(f"{name}: {value}" for name, value in entry.items() if name != "prompt" and value)
        say(f"{number:>3}. " + f"{entry['prompt']}\n{options and f'({options})'}".strip().replace("\n", "\n     "))
    tell(f"{len(entries):,} job{'s' * (len(entries) > 1)} would be started.")
