"""Removing worktrees so that it can be undone, and applying the retention settings."""

import os
import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from coding_jobs.api import Api, Json
from coding_jobs.disk import disk_use, remove_folder
from coding_jobs.errors import CodingJobsError, sentence_for
from coding_jobs.exchange.places import localize
from coding_jobs.git import removal
from coding_jobs.git.creation import LostCommit, prepare
from coding_jobs.git.intents import forget_intents
from coding_jobs.git.recovery import clear_leftovers
from coding_jobs.home import Home
from coding_jobs.landing.results import Result, hold
from coding_jobs.landing.review import inspect
from coding_jobs.models import OPERATOR, Job
from coding_jobs.settings import Settings
from coding_jobs.states import UNFINISHED
from coding_jobs.workspace.lease import lease
from coding_jobs.workspace.loose_files import displaced
from coding_jobs.workspace.spares import Spares
from coding_jobs.workspace.workspace import Workspace


class Removal(NamedTuple):
    kind: str
    name: str
    bytes: int | None
    problem: str | None = None


def remove_saved(result: Result, delete_branch: bool, **record: object) -> int:
    """A branch without commits goes too. Returns the number of files outside git that are kept for `restore`."""
    is_empty = all(root.commit == root.base for root in result.roots)
    kept = removal.remove(result.workspace, delete_branches=delete_branch or is_empty)
    if record or result.job.travels:
        result.record(**record)
    return kept


def dismiss(api: Api, home: Home, named: str) -> Json:
    """Removes the worktree, and takes its result out of review. Returns a report."""
    with hold(api, home, named, as_it_is=True) as (result, _):
        worktree_id, kept = result.job.worktree_id, 0
        try:
            result.make_whole()
            result.save()
            kept = remove_saved(result, delete_branch=False, in_review=False)
            said = f"{worktree_id} is removed; `coding-jobs worktree restore {worktree_id}` brings it back."
        except LostCommit:
            place = removal.set_aside(result.workspace)
            forget_intents(home, worktree_id)
            result.annotate(in_review=False)
            said = f"{worktree_id} is removed; its commits were gone" + (
                f", so its files are in {place}." if place else "."
            )
    return {"id": worktree_id, "commit": result.job.commit, "kept_files": kept, "said": said}


def restore(result: Result, warn: list[str]) -> None:
    prepare(result.workspace, warn=warn.append)
    result.save()
    has_commits = any(root.commit not in (None, root.base) for root in result.roots)
    result.record(in_review=result.job.has_loose_work or (has_commits and not result.job.merged))


def collect(api: Api, home: Home, settings: Settings, dry_run: bool) -> Iterator[Removal]:
    """Unmerged work stays on its branch and in `review`, and so do the records of its jobs."""
    home.create()
    user = api.me()["user"]  # an admin's own settings must not delete others' records
    in_review = {job["worktree_id"] for job in api.worktrees(in_review=True)}
    for job in map(Job.model_validate, api.worktrees()):
        if not job.finished_at:
            continue
        age, path = time.time() - datetime.fromisoformat(job.finished_at).timestamp(), home.worktree(job.worktree_id)
        if path.exists() and age > settings.keep_worktrees:
            yield _remove_worktree(api, home, job, dry_run)
        elif path.exists() or not home.worktrees.is_dir():  # its disk may be away
            continue
        elif age > settings.keep_records and user in (OPERATOR, job.owner):
            is_unmerged = job.worktree_id in in_review and not inspect(Result(api, home, job)).is_landed
            if not is_unmerged:
                yield _forget(api, home, job, dry_run)
    yield from _remove_spares(home, settings, dry_run)
    busy = [localize(Job.model_validate(job), home) for job in api.jobs(UNFINISHED, limit=10**9)]
    yield from old_files(home, settings, busy, dry_run)


def old_files(home: Home, settings: Settings, busy: list[Job], dry_run: bool) -> Iterator[Removal]:
    if not dry_run:
        removal.delete_all_unfinished(home)
    in_use = {home.cache_of(job.owner, job.roots[0].git_dir, job.sandbox == "strict") for job in busy}
    in_use |= {home.job_log(job.id) for job in busy}
    kinds = (
        ("cache", home.caches.iterdir(), settings.keep_caches),
        ("log", [*home.job_logs.glob("*.jsonl"), *home.exchange.glob("logs/*.jsonl")], settings.keep_logs),
    )
    for kind, paths, keep in kinds:
        old = [path for path in paths if path not in in_use and time.time() - path.stat().st_mtime > keep]
        for path, size in disk_use(old).items():
            if not dry_run:
                remove_folder(path) if path.is_dir() else path.unlink()
            yield Removal(kind, path.name, size)


def _remove_worktree(api: Api, home: Home, job: Job, dry_run: bool) -> Removal:
    path = home.worktree(job.worktree_id)
    report = Removal("worktree", job.worktree_id, disk_use([path]).get(path))
    try:
        if not dry_run:
            with hold(api, home, job.worktree_id) as (result, _):
                result.save()
                remove_saved(result, delete_branch=False)
    except (CodingJobsError, OSError) as error:
        return report._replace(problem=sentence_for(error))
    return report


def _remove_spares(home: Home, settings: Settings, dry_run: bool) -> Iterator[Removal]:
    """With the caches at the latest, since their setup may have filled those."""
    spares = Spares(home)
    for spare in spares.all():
        if spare.has_expired or time.time() - spare.made_at > min(settings.keep_worktrees, settings.keep_caches):
            size = sum(disk_use([home.worktree(spare.id)]).values())
            if spares.ready(spare) if dry_run else spares.remove_if_ready(spare):
                yield Removal("spare", spare.id, size)


def _forget(api: Api, home: Home, job: Job, dry_run: bool) -> Removal:
    """The record goes last, so that the next run finds what an interrupted one has left."""
    worktree_id = job.worktree_id
    folders = [home.kept / worktree_id, displaced(home.kept / worktree_id), home.sessions / worktree_id]
    report = Removal("record", worktree_id, sum(disk_use(folders).values()))
    if dry_run:
        return report
    try:
        with lease(home, worktree_id):
            if api.worktree(worktree_id)["id"] != job.id or home.worktree(worktree_id).exists():
                return report._replace(problem="It is in use again.")
            clear_leftovers(Workspace(home, localize(job, home), os.environ))
            for folder in folders:
                remove_folder(folder)
            for file in [*home.kept.glob(f"{worktree_id}*.*"), home.places / worktree_id]:
                file.unlink(missing_ok=True)
            forget_intents(home, worktree_id)
            api.forget_worktree(worktree_id)
            (home.job_logs / f"{worktree_id}.lock").unlink()
    except (CodingJobsError, OSError) as error:
        return report._replace(problem=sentence_for(error))
    return report
