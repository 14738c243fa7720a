"""The rows of `review`, as the command and the web page show them."""

from collections.abc import Sequence

from coding_jobs.api import Api, Json
from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.landing.results import to_look_at
from coding_jobs.landing.review import inspect, review
from coding_jobs.models import Job
from coding_jobs.workspace.combining import name_files

FACTS = (
    "commits",
    "is_edited",
    "conflicts",
    "conflicts_with",
    "unresolved",
    "touches",
    "deletions",
    "left_out",
    "problem",
)


def findings_as_json(api: Api, home: Home, jobs: Sequence[Json]) -> list[Json]:
    """Each job with what git says about its result."""
    return [
        {
            **finding.result.job.model_dump(mode="json"),
            "commit": finding.commits[0],
            "changes": finding.changes.model_dump(),
            **{name: getattr(finding, name) for name in FACTS},
        }
        for finding in review([to_look_at(api, home, Job.model_validate(job)) for job in jobs])
    ]


def as_it_stands(api: Api, home: Home, job: Json) -> Json:
    """The fields of a job that depend on its target and its worktree. None of them if those cannot be read here."""
    try:
        finding = inspect(to_look_at(api, home, Job.model_validate(job)))
    except CodingJobsError:
        return {}
    facts = {"changes": finding.changes.model_dump(), "is_landed": finding.is_landed and bool(job["changes"]["files"])}
    return (
        {}
        if finding.problem
        else {**facts, "is_edited": finding.is_edited, "left_out": finding.left_out, "conflicts": finding.conflicts}
    )


def remarks(job: Json) -> list[str]:
    """Also for a job that git has not been asked about."""
    found: Json = dict.fromkeys(FACTS) | job
    said = [
        found["problem"] and found["problem"].rstrip("."),
        found["status"] != "succeeded" and found["status"],
        found["conflicts"] and f"conflicts with {found['target']} in {name_files(found['conflicts'])}",
        found["conflicts_with"] and f"conflicts with {name_files(found['conflicts_with'])}",
        found["unresolved"] and f"unresolved conflicts in {name_files(found['unresolved'])}",
        *(found["deletions"] or []),
        found["touches"] and f"changes {' and '.join(found['touches'])}",
        found["is_edited"] and "edited since the job ended",
        found["denied"] and "was denied something",
        found["candidates"] and f"one of {len(found['candidates'])} candidates",
        found["merged"] and found["has_loose_work"] and "merged but for what was left out",
        found["left_out"] and f"left out {', '.join(found['left_out'])}",
        found["merge_failure"] and f"the last merge failed: {found['merge_failure']['error'].rstrip('.')}",
    ]
    return [remark for remark in said if remark]
