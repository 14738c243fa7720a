"""What a runner tells its worker when a repository has proved slow. It holds secrets, so it never lies on disk."""

import hashlib
import os
import time

from pydantic import BaseModel

from coding_jobs import __version__
from coding_jobs.models import ABOUT_SETUP, Job, Root, now
from coding_jobs.plan import COMMAND_DRIVER, JOB_VARIABLE, Launch, Plan
from coding_jobs.workspace.spares import PREFIX, Spare
from coding_jobs.workspace.workspace import admin_dir
from coding_jobs_worker.checks.running import passed_to_checks
from coding_jobs_worker.checks.setup import may_run_checks
from coding_jobs_worker.ports import PORT_VARIABLES

_OF_THE_MOMENT = (JOB_VARIABLE, "SSH_AUTH_SOCK", *PORT_VARIABLES)


def _lasting(variables: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(variables.items()) if name not in _OF_THE_MOMENT}


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def fit_of(job: Job, plan: Plan) -> str:
    roots = [(root.name, root.git_dir, root.model_dump(include=ABOUT_SETUP)) for root in job.roots]
    confinement = job.sandbox, plan.access, plan.limits
    return _digest(__version__, job.owner, job.by_member, roots, confinement, _lasting(passed_to_checks(plan)))


def environment_of(job: Job, plan: Plan) -> str:
    return _digest([root.repo for root in job.roots], _lasting(plan.host_environment))


class Order(BaseModel):
    job: Job
    plan: Plan

    @classmethod
    def like(cls, job: Job, plan: Plan) -> Order:
        """With nothing of the task, and none of the agent's credentials."""
        kept = job.model_dump(include={"id", "first_id", "worktree_id", "agent", "owner", "sandbox", "travels"})
        kept |= job.model_dump(include={"by_member", "env"})
        stand_in = Job(**kept, name="", prompt="", timeout=0, created_at=now(), roots=job.roots)
        stand_in.permission_level = "edit" if may_run_checks(job, plan) else "safe"
        bare = {
            "launch": Launch(driver=COMMAND_DRIVER, argv=[], environment={}),
            "passed_variables": _lasting(passed_to_checks(plan)),
            "message": "",
            **dict.fromkeys(["role", "output_schema", "recap", "fork_of"]),
        }
        return cls(job=stand_in, plan=plan.model_copy(update=bare))

    def new_spare(self) -> Spare:
        spare_id = PREFIX + os.urandom(6).hex()
        roots = [
            Root(
                **root.model_dump(
                    include={"name", "repo", "git_dir", "source", "submitted", "submodules", *ABOUT_SETUP}
                ),
                admin_dir=admin_dir(root.git_dir, spare_id, root.name),
                base=root.submitted,
                branch="",
            )
            for root in self.job.roots
        ]
        job = self.job.model_copy(update={"roots": roots, **dict.fromkeys(["id", "first_id", "worktree_id"], spare_id)})
        fit, environment = fit_of(self.job, self.plan), environment_of(self.job, self.plan)
        return Spare(id=spare_id, job=job, fit=fit, environment=environment, made_at=time.time())
