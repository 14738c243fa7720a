"""The routes about secrets and logins. Values go in, and come out only for the attempt that runs on them."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from coding_jobs.credentials import (
    AttemptsNeeds,
    Credentials,
    Login,
    LoginSync,
    LoginVersion,
    SecretName,
    SecretValue,
    Stored,
)
from coding_jobs.errors import Forbidden, Refused
from coding_jobs.models import OPERATOR, Job
from coding_jobs.store import Store
from coding_jobs.validation import Strict
from coding_jobs_dispatcher.access import AdminsOnly, Who
from coding_jobs_dispatcher.keyring import Keyring


class Secret(Strict):
    value: SecretValue


async def _whose(
    caller: Who, shared: Annotated[bool, Query(description="The operator's, which config.toml refers to.")] = False
) -> str:
    if shared and not caller.is_admin:
        raise Forbidden("Only an admin has a say in the shared secrets; leave out --shared.")
    return OPERATOR if shared else caller.user


Whose = Annotated[str, Depends(_whose)]


def credential_routes(store: Store, keyring: Keyring) -> APIRouter:
    router = APIRouter()

    def job_held_by(attempt_token: str, job_id: str) -> Job:
        job = store.get(store.resolve(job_id))
        if job.ended or not store.is_held_by(job.id, attempt_token):
            raise Refused(f"Only the runner that holds {job.id} gets its credentials; a secret cannot be read back.")
        return job

    @router.get("/secrets")
    def list_secrets(user: Whose) -> list[Stored]:
        return keyring.names("secrets", user)

    @router.put("/secrets/{name}")
    def set_secret(name: SecretName, secret: Secret, user: Whose) -> Stored:
        return keyring.set_secret(user, name, secret.value)

    @router.delete("/secrets/{name}")
    def remove_secret(name: SecretName, user: Whose) -> Stored:
        return keyring.remove("secrets", user, name)

    @router.get("/logins")
    def list_logins(caller: Who) -> list[Stored]:
        """Each is named after its agent."""
        return keyring.names("logins", caller.user)

    @router.put("/logins/{agent}")
    def set_login(agent: SecretName, login: Login, caller: Who) -> Stored:
        return keyring.set_login(caller.user, agent.lower(), login)

    @router.delete("/logins/{agent}")
    def remove_login(agent: SecretName, caller: Who) -> Stored:
        return keyring.remove("logins", caller.user, agent)

    @router.post("/jobs/{job_id}/credentials", dependencies=[AdminsOnly])
    def hand_out_credentials(job_id: str, asked: AttemptsNeeds) -> Credentials:
        """A job's runner calls this before it starts anything."""
        job = job_held_by(asked.attempt_token, job_id)
        return keyring.hand_out(job.owner, job.agent, asked.needs)

    @router.post("/jobs/{job_id}/login", dependencies=[AdminsOnly])
    def sync_login(job_id: str, sync: LoginSync) -> LoginVersion:
        """A job's runner hands in the login that its CLI has refreshed, and gets the current one."""
        job = job_held_by(sync.attempt_token, job_id)
        if sync.refreshed:
            keyring.refresh_login(job.owner, job.agent, sync.refreshed)
        return keyring.login(job.owner, job.agent)

    return router
