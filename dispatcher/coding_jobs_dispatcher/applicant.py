"""Whose jobs a request makes, and what follows from where they come from."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from coding_jobs.errors import BadInput, Forbidden
from coding_jobs.models import Job
from coding_jobs.spec import Submitter
from coding_jobs.users import is_user_name
from coding_jobs_dispatcher import members
from coding_jobs_dispatcher.access import Caller


class Applicant(NamedTuple):
    caller: Caller
    submitter: Submitter
    owner: str
    is_member: bool
    travels: bool

    @classmethod
    def of(cls, is_fleet: bool, caller: Caller, submitter: Submitter) -> Applicant:
        if not is_user_name(owner := caller.acting_for(submitter.owner)):
            raise BadInput("The owner is not a user's name; `coding-jobs token list` shows the users.")
        travels = is_fleet or not caller.is_admin or bool(submitter.machine)
        return cls(caller, submitter, owner, not caller.is_admin, travels)

    def following(self, job: Job) -> Applicant:
        """For a job that goes on from `job`. It stays its owner's, and under that owner's rules, whoever asks."""
        if self.is_member and not job.travels:
            raise Forbidden(
                f"{job.id} works in a repository on the dispatcher's machine; only an admin can go on with it."
            )
        submitter = self.submitter
        if submitter.machine and not job.travels:  # the caller sent none of the variables that such a job starts with
            submitter = submitter.model_copy(update={"environment": {**os.environ, **(submitter.environment or {})}})
        return Applicant(self.caller, submitter, job.owner, self.is_member or job.by_member, job.travels)

    @property
    def environment(self) -> Mapping[str, str]:
        """An admin who sends no variables gets those that the dispatcher was started with."""
        given = self.submitter.environment
        return members.own_settings(given or {}) if self.is_member else os.environ if given is None else given
