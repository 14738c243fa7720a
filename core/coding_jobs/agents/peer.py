"""Another installation as an agent."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from coding_jobs.agents.environment import agent_environment
from coding_jobs.errors import Refused
from coding_jobs.link import checked_token, checked_url
from coding_jobs.plan import PEER_DRIVER, Launch
from coding_jobs.settings import AgentSettings
from coding_jobs.trust import without_pin

_LONGEST_CHAIN = 8


class Sender(NamedTuple):
    """One entry of a job's `via`: an attempt that handed it on."""

    installation: str
    job_id: str
    attempt: str

    @classmethod
    def parse(cls, entry: str) -> Self:
        return cls(*[*entry.split(":"), "", ""][:3])

    def __str__(self) -> str:
        return ":".join(self)


def refuse_loop(via: list[str], installation: str) -> None:
    if seen := next((sender for sender in map(Sender.parse, via) if sender.installation == installation), None):
        raise Refused(
            f"The job has come back to the installation that handed it on as {seen.job_id}, which is a loop; "
            "fix peer or peer_agent in config.toml."
        )
    if len(via) > _LONGEST_CHAIN:
        raise Refused(f"The job has been handed on over {_LONGEST_CHAIN} times; name the last peer directly.")


def peer_launch(
    name: str, configured: AgentSettings, api_key: str | None, environment: Mapping[str, str], passed: Mapping[str, str]
) -> Launch:
    if not api_key:
        raise Refused(f"[agents.{name}] has no api_key; give it a token from `coding-jobs token create` on the peer.")
    token = checked_token(api_key, f"agents.{name}.api_key")
    return Launch(
        driver=PEER_DRIVER,
        argv=[],
        environment=agent_environment(environment),
        credential="api_key",
        login_key=token,
        endpoints=[checked_url(configured.peer or "", f"agents.{name}.peer")],
        cli_settings={"agent": configured.peer_agent},
        secrets=[token, without_pin(token), *passed.values()],
    )
