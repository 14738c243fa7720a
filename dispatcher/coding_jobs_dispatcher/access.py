"""Who is calling, and what they may see."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from coding_jobs.errors import Forbidden, NotFound
from coding_jobs.models import OPERATOR, Job
from coding_jobs.store import Store
from coding_jobs.users import Access, Token

BUILT_IN = "built-in"


class Caller(NamedTuple):
    user: str
    access: Access
    token_id: str
    repos: tuple[str, ...] = ()

    @classmethod
    def of(cls, token: Token) -> Caller:
        return cls(token.user, token.access, token.id, tuple(token.repos))

    @property
    def is_admin(self) -> bool:
        return self.access == "admin"

    @property
    def scope(self) -> str | None:
        """The owner whose things it lists. None: everyone's."""
        return None if self.is_admin else self.user

    def sees(self, owner: str) -> bool:
        return self.is_admin or owner == self.user

    def is_granted(self, names: Iterable[str]) -> bool:
        """For a repository that goes by these names."""
        plain = [form for name in names for form in (name, name.removesuffix(".git"))]
        return not self.repos or any(fnmatchcase(name, pattern) for name in plain for pattern in self.repos)

    def sees_job(self, job: Job) -> bool:
        return self.sees(job.owner) and all(
            self.is_granted(root.source.names if root.source else []) for root in job.roots
        )

    def acting_for(self, owner: str | None) -> str:
        if owner and not self.sees(owner):
            raise Forbidden("Only an admin can act for another user; leave out the owner.")
        return owner or self.user


THE_OPERATOR = Caller(OPERATOR, "admin", BUILT_IN)


def caller_with(store: Store, token_id: str) -> Caller | None:
    """None once the token is revoked."""
    if token_id == BUILT_IN:
        return THE_OPERATOR
    return Caller.of(token) if (token := store.token(token_id)) else None


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _admin(request: Request) -> Caller:
    if not (caller := await _caller(request)).is_admin:
        raise Forbidden("Only an admin can do that; ask one.")
    return caller


Who = Annotated[Caller, Depends(_caller)]
AdminsOnly = Depends(_admin)


def _seen(caller: Caller, job: Job, named: str) -> Job:
    if not caller.sees_job(job):
        raise NotFound(f"There is no job {named[:60]!r}; `coding-jobs list` shows the ids.")
    return job


def visible_job(store: Store, caller: Caller, named: str) -> Job:
    """What the caller may not see does not exist for them."""
    return _seen(caller, store.get(store.resolve(named, owner=caller.scope)), named)


def visible_jobs(store: Store, caller: Caller, names: list[str]) -> list[Job]:
    ids = [store.resolve(named, owner=caller.scope) for named in names]
    jobs = {job.id: job for job in store.get_all(ids)}
    return [
        _seen(caller, jobs.get(job_id) or store.get(job_id), named) for job_id, named in zip(ids, names, strict=True)
    ]


def visible_worktree(store: Store, caller: Caller, named: str) -> Job:
    """Its latest job."""
    return _seen(caller, store.latest_in_worktree(named, caller.scope), named)
