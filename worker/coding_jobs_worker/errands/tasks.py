"""Each kind of errand. It does what the command of that name does."""

import base64
import json
import sys
import zlib

from coding_jobs.api import Api, Json
from coding_jobs.disk import disk_use
from coding_jobs.errands import MAX_PATCH_BYTES, Action, Errand, Locate, Outcome, Query
from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.evidence import describe_with_commit
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.guards import NeedsConfirmation
from coding_jobs.landing.interrupted import recover_all
from coding_jobs.landing.merge import MergeOptions
from coding_jobs.landing.merge_run import MergeRun, Resolvable, describe
from coding_jobs.landing.patch import Patch
from coding_jobs.landing.results import hold
from coding_jobs.landing.review_table import FACTS, findings_as_json
from coding_jobs.landing.trying import verify_result
from coding_jobs.schedule_place import place_of
from coding_jobs.settings import load_settings
from coding_jobs.sources import Sources
from coding_jobs.transport import Transport

_MAX_PACKED_BYTES = 16_000_000  # it passes through Redis
_COUNTING_SECONDS = 3


def _progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _packed_patch(api: Api, home: Home, job_id: str) -> Json:
    whole, patch = b"", Patch(api, home, job_id)
    too_large = Refused(f"The changes are too large for the page; use `coding-jobs diff {job_id}`.")
    patch.show_what_has_landed()
    for part in patch.parts("--patch"):
        whole += part.read(MAX_PATCH_BYTES + 1 - len(whole))
        if len(whole) > MAX_PATCH_BYTES:
            raise too_large
    if len(packed := zlib.compress(whole, 1)) > _MAX_PACKED_BYTES:
        raise too_large
    return {"packed": base64.b64encode(packed).decode() if whole else "", "note": patch.note}


def _answer(api: Api, home: Home, query: Query) -> object:
    if query.action == "diff":
        return _packed_patch(api, home, query.ids[0])
    if query.action == "review":
        found = findings_as_json(api, home, api.look_up(query.ids))
        return {job["id"]: {name: job[name] for name in ("changes", *FACTS)} for job in found}
    there = {name: path for name in query.ids if (path := home.worktree(name)).exists()}
    sizes = disk_use(list(there.values()), _COUNTING_SECONDS)
    return {name: sizes.get(path) for name, path in there.items()}


def _locate(api: Api, task: Locate) -> Json:
    options = task.model_dump(exclude={"action"}, exclude_defaults=True)
    sources = Sources(options)
    place, submitter = place_of(options, sources), api.job_body(options, sources)["submitter"]
    del submitter["environment"], submitter["origin"]  # this worker's keys must not pass through Redis
    return {"submitter": submitter, "place": place, "notes": sources.notes()}


def _merge(api: Api, home: Home, task: Action, outcome: Outcome) -> None:
    def confirm(doubt: str) -> None:
        raise NeedsConfirmation(doubt)

    options = MergeOptions(
        task.into, task.squash, task.verify, task.keep, (), task.commits, task.yes, task.hooks, task.message
    )
    run = MergeRun(api, home, options, outcome.said.append, confirm)
    try:
        resolving = run.merge(task.ids, resolve=task.action == "resolve")
        outcome.job_id = resolving["resolving_job"] if resolving else None
    except Resolvable as error:
        outcome.can_resolve, outcome.landing_first = True, error.landing_first
        raise Refused(f"{error.blocked}.") from None
    except NeedsConfirmation as error:
        outcome.needs_yes = True
        raise Refused(f"Nothing is merged yet: {error.doubt}.") from None
    finally:
        outcome.said += [f"{describe(report)}." for report in run.reports]


def _act(api: Api, home: Home, task: Action, outcome: Outcome) -> None:
    if task.action in ("merge", "resolve"):
        return _merge(api, home, task, outcome)
    if task.action == "gc":
        removed = 0
        for kind, name, _, problem in clean_up.collect(api, home, load_settings(home.config_file), dry_run=False):
            _progress(f"{name} stays: {problem}" if problem else f"removed {kind} {name}")
            removed += not problem
        return outcome.said.append(f"{removed:,} removed." if removed else "Nothing is old enough to be removed.")
    for named in task.ids:
        if task.action == "remove":
            outcome.said.append(clean_up.dismiss(api, home, named)["said"])
            continue
        with hold(api, home, named) as (result, _):
            if task.action == "verify":
                verify_result(result, None)
                outcome.said.append(f"{result.job.id} is {describe_with_commit(result.job.model_dump())}.")
            else:
                clean_up.restore(result, outcome.said)
                outcome.said.append(f"{result.job.worktree_id} is restored.")
    return None


def carry_out(home: Home, errand: Errand) -> Outcome:
    outcome = Outcome()
    try:
        api = Api.over(Transport(home, revive=lambda: None), _progress)
        recover_all(api, home)
        match errand.task:
            case Query() as query:
                outcome.value = _answer(api, home, query)
            case Locate() as task:
                api.acts_for = errand.user
                outcome.value = _locate(api, task)
            case Action() as task:
                _act(api, home, task, outcome)
    except CodingJobsError as error:
        outcome.error, outcome.code = str(error), error.code
    except OSError as error:
        outcome.error = f"The worker cannot use {error.filename or 'its disk'} ({error.strerror}); check it there."
    # A file's name need not be UTF-8, which only the standard library's JSON puts up with.
    return Outcome.model_validate_json(json.dumps(outcome.model_dump(), ensure_ascii=False).encode(errors="replace"))
