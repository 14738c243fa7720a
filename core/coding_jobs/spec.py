"""What a caller asks for: the one description of a job that every interface uses."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from coding_jobs.validation import AnyCase, Duration, Strict, Word

PermissionLevel = Literal["safe", "edit", "full"]
Priority = Literal["high", "normal", "low"]
Profile = Literal["auto", "strict"]


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give only a variable's name, and export its value first")
    return name


class Submitter(Strict):
    """What only the caller's machine knows. The CLI and the Python client fill this in."""

    environment: dict[str, str] | None = Field(
        None, description="The caller's variables. Only those that the job needs are kept, encrypted."
    )
    git_dir: str | None = Field(None, description="The repository's common git directory; default: REPO/.git.")
    folder: str = Field("", description="Where in the repository the caller was.")
    repo_settings: str = Field("", description="The text of the repository's .coding-jobs.toml.")
    repo_roles: dict[str, str] = Field({}, description="The repository's role files, by path.")
    attended: bool = Field(False, description="The caller stays connected to the job's events until it ends.")
    request_id: Word | None = Field(None, description="Makes it safe to send this request again within the hour.")


class FollowUp(Strict):
    """The options that a resumed job can change. What is left unset is inherited."""

    prompt: str | None = None
    permission_level: Annotated[PermissionLevel, AnyCase] | None = None
    sandbox: Annotated[Profile, AnyCase] | None = None
    model: Word | None = None
    effort: Annotated[Word, AnyCase] | None = None
    timeout: Duration | None = None
    ask: bool | None = None
    max_cost: float | None = Field(None, gt=0, allow_inf_nan=False)
    max_tokens: int | None = Field(None, gt=0, lt=2**53)
    output_schema: dict[str, Any] | None = None
    priority: Annotated[Priority, AnyCase] | None = None
    env: list[Annotated[str, AfterValidator(_variable_name)]] = []
    name: str | None = Field(None, max_length=200)
    key: str | None = Field(None, min_length=1, max_length=500)
    submitter: Submitter = Submitter()


class JobSpec(FollowUp):
    prompt: str
    agent: Annotated[Word, AnyCase] | None = None
    repo: str | None = Field(None, description="The repository's absolute path.")
    base: str | None = Field(None, description="The full id of the commit to start from.")
    session_id: Annotated[Word, AnyCase] | None = None
    role: Annotated[Word, AnyCase] | None = None


class Message(Strict):
    """A steer, or the text that goes with an answer to a request."""

    text: str = Field("", max_length=100_000)
    always: bool = Field(False, description="With an approval: also approve identical requests of this job.")
    request_id: Word | None = Field(None, description="Makes it safe to send this again.")
