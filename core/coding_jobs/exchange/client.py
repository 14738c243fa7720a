"""The API for a client whose jobs may run elsewhere: it sends their code, and brings their branches back."""

import os
from collections.abc import Mapping, Sequence

from coding_jobs.api import Api, Json
from coding_jobs.deny_rules import all_deny_rules
from coding_jobs.errors import CodingJobsError
from coding_jobs.roles.files import user_role_files
from coding_jobs.sources import Sources
lazy from coding_jobs.exchange.remote import Remote
lazy from coding_jobs.exchange.sending import send_sources
lazy from coding_jobs.landing.results import bring_back, hold


def _has_branch(job: Json) -> bool:
    return bool(job["travels"] and job["finished_at"] and job["worktree_path"] and job["workspace"] != "current")


class FleetApi(Api):
    """What needs the models is imported late, since most commands never get there."""

    def _submitter(self, jobs: Sequence[tuple[Mapping[str, object], Sources | None]]) -> Json:
        """Of the caller's variables, only those that are named and our own settings leave the machine."""
        home = self.transport.home
        named = {name for options, _ in jobs if isinstance(env := options.get("env"), list | tuple) for name in env}
        submitter = super()._submitter(jobs)
        submitter["environment"] = {
            name: value
            for name, value in submitter["environment"].items()
            if name in named or (name.startswith("CODING_JOBS_") and not name.endswith(("TOKEN", "URL")))
        }
        for options, sources in jobs:
            if sources and sources.checkouts:
                send_sources(Remote(self.transport, self.acts_for, self.report), sources, options)
            if isinstance(worktree := options.get("worktree"), str):
                self._catch_up(self.worktree(worktree))
            elif isinstance(session_id := options.get("session_id"), str):
                for job in self._pages("/worktrees", {"session_id": session_id}, 1):
                    self._catch_up(job)
        checkouts = {each.repo for _, found in jobs if found for each in found.checkouts.values() if not each.is_bare}
        return submitter | {
            "machine": home.machine_id,
            "user_roles": user_role_files(home.config_file, os.environ),
            "deny_rules": list(all_deny_rules(os.environ, sorted(checkouts))),
        }

    def resume(self, job_id: str, options: Mapping[str, object]) -> Json:
        self._catch_up(self.worktree(job_id))
        return super().resume(job_id, options)

    def show(self, job_id: str) -> Json:
        return self._brought_back(super().show(job_id))

    def look_up(self, job_ids: Sequence[str]) -> list[Json]:
        return [self._brought_back(job) for job in super().look_up(job_ids)]

    def wait_for(self, job_id: str, deadline: float | None = None) -> Json:
        return self._brought_back(super().wait_for(job_id, deadline))

    def _is_from_here(self, job: Json) -> bool:
        """Whether it has ended with a branch that belongs in a repository on this machine."""
        return bool(_has_branch(job) and job["roots"][0]["source"]["machine"] == self.transport.home.machine_id)

    def _brought_back(self, job: Json) -> Json:
        if self._is_from_here(job) and (job["holder"] != self.transport.home.machine_id or job["late_commits"]):
            try:
                job["warnings"] += bring_back(self, job)
            except (CodingJobsError, OSError) as error:
                job["warnings"].append(f"Its branch is not up to date on this machine: {error}")
                self.report(f"warning: {job['warnings'][-1]}")
        return job

    def _catch_up(self, job: Json) -> None:
        """What the user has added here since a job ended must reach the next one, wherever that runs."""
        if self._is_from_here(job) or (_has_branch(job) and job["holder"] == self.transport.home.machine_id):
            with hold(self, self.transport.home, job["worktree_id"]) as (result, _):
                result.save()
