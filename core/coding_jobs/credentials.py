"""Whose credential an agent runs on, and the secrets and logins that users store for that."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from coding_jobs.home import Home
from coding_jobs.validation import Strict

Mode = Literal["technical_user", "byo_key", "byo_subscription"]
MAX_SECRET_CHARACTERS, MOST_SECRETS = 30_000, 200
SecretName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
SecretValue = Annotated[str, Field(min_length=1, max_length=MAX_SECRET_CHARACTERS, pattern=r"^[^\x00]*$")]
_OWN = "/own"


class Stored(BaseModel):
    """All that is ever shown of a secret or a login."""

    name: str
    updated_at: str


class Login(Strict):
    """It is one of the two."""

    token: SecretValue | None = None
    file: dict[str, Any] | None = Field(None, description="What the CLI's own login has written.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.token) == bool(self.file):
            raise ValueError("a login is either a token or a file")
        return self


class LoginVersion(BaseModel):
    login: Login
    version: str  # a refresh is taken only if it was made from the current one


class Needs(BaseModel):
    """What one config.toml says about an agent's credential."""

    mode: Mode = "technical_user"
    is_command: bool = False
    in_key: list[str] = []  # the secrets that api_key names
    in_environment: list[str] = []  # and extra_env

    @property
    def is_own(self) -> bool:
        return self.mode != "technical_user"

    def under(self, imposed: Needs | None) -> Needs:
        """The dispatcher's byo mode holds on every worker, and nothing turns a worker's byo mode off."""
        if not imposed or not imposed.is_own:
            return self
        in_key = (self.in_key if self.is_own else []) or imposed.in_key
        return self.model_copy(update={"mode": imposed.mode, "in_key": in_key})

    def key_name(self, agent: str) -> str | None:
        """The secret that is the user's key. A command whose extra_env names secrets has those instead."""
        if self.mode != "byo_key" or (self.is_command and self.in_environment):
            return None
        return self.in_key[0] if self.in_key else agent

    def secret_names(self, agent: str) -> list[str]:
        for_key = filter(None, [self.key_name(agent)]) if self.is_own else self.in_key
        return [*for_key, *self.in_environment]


class Credentials(BaseModel):
    """What the dispatcher hands out for one job: its owner's under a byo mode, else the operator's."""

    needs: Needs = Needs()
    secrets: dict[str, str] = {}
    login: Login | None = None


class AttemptsNeeds(Strict):
    attempt_token: str = Field(max_length=200)
    needs: Needs


class LoginSync(Strict):
    attempt_token: str = Field(max_length=200)
    refreshed: LoginVersion | None = Field(None, description="With the version that it was made from.")


def own_home(home: Home, user: str, agent: str) -> Path:
    """Takes the place of HOME for a CLI's own folder. It lies among the sessions, which no job can look at."""
    return home.sessions / "users" / user / agent


def own_account(user: str, agent: str) -> str:
    return f"{user}/{agent}{_OWN}"


def is_own_account(account: str) -> bool:
    return account.endswith(_OWN)
