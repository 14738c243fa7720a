"""Removing worktrees so that it can be undone, and applying the retention settings."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from coding_jobs.api import Api
from coding_jobs.disk import disk_use
from coding_jobs.errors import CodingJobsError
from coding_jobs.exchange.places import localize
from coding_jobs.home import Home
from coding_jobs.landing.results import Result, hold
from coding_jobs.landing.review import inspect
from coding_jobs.models import OPERATOR, Job
from coding_jobs.settings import Settings
from coding_jobs.states import UNFINISHED
from coding_jobs.workspace.spares import Spares
from coding_jobs.workspace.worktree import remove_folder


class Removal(NamedTuple):
    kind: str
    name: str
    bytes: int | None
    problem: str | None = None


def remove(result: Result, delete_branch: bool, **record: object) -> int:
    """A branch without changes goes too. Returns the number of files outside git that are kept for `restore`."""
    result.save()
    kept = result.workspace.remove(delete_branches=delete_branch or not result.job.changes.files)
    result.record(**record)
    return kept


def restore(result: Result, warn: list[str]) -> None:
    result.workspace.prepare(lambda _: None, warn.append)
    result.save()
    result.record(in_review=bool(result.job.changes.files and not result.job.merged))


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
        elif not path.exists() and age > settings.keep_records and user in (OPERATOR, job.owner):
            is_unmerged = job.worktree_id in in_review and not inspect(Result(api, home, job)).is_landed
            if not is_unmerged:
                yield _forget(api, home, job, dry_run)
    yield from _remove_spares(home, settings, dry_run)
    busy = [localize(Job.model_validate(job), home) for job in api.jobs(UNFINISHED, limit=10**9)]
    yield from old_files(home, settings, busy, dry_run)


def old_files(home: Home, settings: Settings, busy: list[Job], dry_run: bool) -> Iterator[Removal]:
    in_use = {path for job in busy for path in (home.cache_of(job.owner, job.roots[0].git_dir), home.job_log(job.id))}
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
    removal = Removal("worktree", job.worktree_id, disk_use([path]).get(path))
    try:
        if not dry_run:
            with hold(api, home, job.worktree_id) as (result, _):
                remove(result, delete_branch=False)
    except (CodingJobsError, OSError) as error:
        return removal._replace(problem=str(error))
    return removal


def _remove_spares(home: Home, settings: Settings, dry_run: bool) -> Iterator[Removal]:
    """With the caches at the latest, since their setup may have filled those."""
    spares = Spares(home)
    for spare in spares.all():
        if spare.has_expired or time.time() - spare.made_at > min(settings.keep_worktrees, settings.keep_caches):
            size = sum(disk_use([home.worktree(spare.id)]).values())
            if spares.ready(spare) if dry_run else spares.remove_if_ready(spare):
                yield Removal("spare", spare.id, size)


def _forget(api: Api, home: Home, job: Job, dry_run: bool) -> Removal:
    folders = [home.kept / job.worktree_id, home.sessions / job.worktree_id]
    removal = Removal("record", job.worktree_id, sum(disk_use(folders).values()))
    if not dry_run:
        api.forget_worktree(job.worktree_id)
        for folder in folders:
            remove_folder(folder)
        notes = [home.job_logs / f"{job.worktree_id}.lock", home.places / job.worktree_id]
        for file in [*home.kept.glob(f"{job.worktree_id}*.*"), *notes]:
            with suppress(FileNotFoundError):
                file.unlink()
    return removal
