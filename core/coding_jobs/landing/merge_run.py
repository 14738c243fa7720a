"""`merge` from start to end: hold the results, land them, clean up, and hand what blocks them to an agent."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack

from coding_jobs.api import Api, Json
from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.merge import Blocked, Landing, MergeOptions
from coding_jobs.landing.resolve import bring_in_target
from coding_jobs.landing.results import Result, hold
from coding_jobs.landing.submodule_work import name_submodule_commits


class Resolvable(Refused):
    """Blocked by something that the job's agent has not been asked to clear."""

    def __init__(self, blocked: Blocked, command: str) -> None:
        super().__init__(f"{blocked}; `{command} --resolve` hands it to the agent.")
        self.blocked = blocked


def describe(report: Json) -> str:
    merged = f"{report['id']} merged into {report['into']} as {report['commit'][:10]}"
    if report["already_there"]:
        merged = f"{report['id']} needed no commit, since {report['into']} has its changes already"
    undo = f"; its worktree and branch are removed (`coding-jobs worktree restore {report['id']}` brings them back)"
    return merged + undo if report["removed"] else merged


class MergeRun:
    def __init__(self, api: Api, home: Home, options: MergeOptions, keep: bool, warn: Callable[[str], None]) -> None:
        self._api = api
        self._home = home
        self._options = options
        self._keep = keep
        self._warn = warn
        self.reports: list[Json] = []  # of what has landed, even if a later step fails
        self.blocked: Blocked | None = None

    def merge(self, job_ids: list[str], resolve: bool) -> Json | None:
        """Returns the report of the job that it has started to clear the way, if any."""
        with ExitStack() as held:
            worktree_ids = dict.fromkeys(self._api.worktree(job_id)["worktree_id"] for job_id in job_ids)
            landing = [held.enter_context(hold(self._api, self._home, each))[0] for each in worktree_ids]
            ids = [result.job.id for result in landing]
            while landing and not self.reports:
                try:
                    self._land(landing)
                except Blocked as error:
                    if not resolve or not error.result.job.session_id:
                        raise self._refusal(error, ids) from None
                    # The agent must see what it collides with, so the jobs before it land first.
                    self.blocked, landing = error, landing[: landing.index(error.result)]
            if not self.blocked:
                return None
            prompt, result = bring_in_target(self.blocked, self._options.into), self.blocked.result
        resolving = self._api.resume(result.job.id, {"prompt": prompt, "name": f"Resolve: {result.title()}"})
        return {"id": result.job.id, "resolving_job": resolving["id"], "not_merged": ids[len(landing) + 1 :]}

    def command(self, job_ids: list[str]) -> str:
        options = self._options
        flags = {"--no-squash": not options.squash, "--no-verify": not options.verify, "--keep": self._keep}
        words = ["coding-jobs", "merge", *job_ids, *(["--into", options.into] if options.into else [])]
        words += [word for path in options.accepted for word in ("--accept", path)]
        return shlex.join([*words, *(flag for flag, is_given in flags.items() if is_given)])

    def _land(self, results: list[Result]) -> None:
        (landing := Landing(self._home, results, self._options)).run()
        for result in results:
            assert result.job.merged
            report = {"id": result.job.id, **result.job.merged.model_dump(), "removed": False}
            report["already_there"] = result.job.id in landing.already_there
            for advice in name_submodule_commits(result):
                self._warn(advice)
            try:
                if not self._keep:
                    clean_up.remove(result, delete_branch=True)
                    report["removed"] = True
            except (CodingJobsError, OSError) as error:
                self._warn(f"{result.job.id} is merged, but its worktree stays: {error}")
            self.reports.append(report)

    def _refusal(self, blocked: Blocked, job_ids: list[str]) -> Refused:
        job, command = blocked.result.job, self.command(job_ids)
        if job.session_id:
            return Resolvable(blocked, command)
        return Refused(
            f"{blocked}; {job.agent} is a command without a session, so `git merge` the target and clear it yourself "
            f"in `coding-jobs open {job.id}`, then run `{command}`."
        )
