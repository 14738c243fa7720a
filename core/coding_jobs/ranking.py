"""The order in which the candidates of a best-of are shown."""

from collections.abc import Sequence

from coding_jobs.api import Json
from coding_jobs.evidence import describe_verification


def ranked(candidates: Sequence[Json]) -> list[Json]:
    """Verified and non-empty first."""

    def shortcomings(job: Json) -> tuple[bool, ...]:
        is_green, is_empty = describe_verification(job).startswith("verified"), not job["changes"]["files"]
        return (
            not is_green or is_empty,
            is_empty,
            job["status"] != "succeeded",
            describe_verification(job) != "verified",
        )

    return sorted(candidates, key=shortcomings)


def candidates_together(jobs: Sequence[Json]) -> list[Json]:
    groups: dict[str, list[Json]] = {}
    for job in jobs:
        groups.setdefault((job["candidates"] or [job["id"]])[0], []).append(job)
    return [job for group in groups.values() for job in ranked(group)]
