"""Why queued jobs may not start: a credential that is held, or the day's use."""

from datetime import date

from coding_jobs.models import Hold, Usage
from coding_jobs.store.connection import Connection, index_key


def usage_name(day: date) -> str:
    return f"usage:{day}"


def todays_usage() -> str:
    return usage_name(date.today())


def stored_usage(fields: dict[str, str]) -> Usage:
    used = {name: float(value) for name, value in fields.items()}
    tokens = {name: round(used.get(name, 0)) for name in ("input_tokens", "output_tokens")}
    return Usage(**tokens, cost_usd=used.get("cost_usd"))


class HoldStore(Connection):
    def holds(self) -> dict[str, Hold]:
        return {name: Hold.model_validate_json(hold) for name, hold in self.redis.hgetall("cj:holds").items()}

    def probe_now(self, credential: str, reason: str) -> None:
        self._run("probe_now", credential, reason)

    def lift_holds(self) -> list[Hold]:
        lifted = list(self.holds().values())
        self.redis.pipeline().delete("cj:holds").lpush("cj:wake", 1).execute()
        return lifted

    def usage_today(self, owner: str | None = None) -> Usage:
        return stored_usage(self.redis.hgetall(index_key(todays_usage(), owner)))
