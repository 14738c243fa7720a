"""The rows of `review`, as the command and the web page show them."""

from collections.abc import Sequence

from coding_jobs.api import Api, Json
from coding_jobs.home import Home
from coding_jobs.landing.results import Result
from coding_jobs.landing.review import review
from coding_jobs.models import Job
from coding_jobs.workspace.combining import name_files

FACTS = ("is_edited", "conflicts", "conflicts_with", "unresolved", "touches", "problem")


def findings_as_json(api: Api, home: Home, jobs: Sequence[Json]) -> list[Json]:
    """Each job with what git says about its result."""
    return [
        {
            **finding.result.job.model_dump(mode="json"),
            "changes": finding.changes.model_dump(),
            **{name: getattr(finding, name) for name in FACTS},
        }
        for finding in review([Result(api, home, Job.model_validate(job)) for job in jobs])
    ]


def remarks(job: Json) -> list[str]:
    """Also for a job that git has not been asked about."""
    found: Json = dict.fromkeys(FACTS) | job
    said = [
        found["problem"],
        found["status"] != "succeeded" and found["status"],
        found["conflicts"] and f"conflicts with {found['roots'][0]['target']} in {name_files(found['conflicts'])}",
        found["conflicts_with"] and f"conflicts with {name_files(found['conflicts_with'])}",
        found["unresolved"] and f"unresolved conflicts in {name_files(found['unresolved'])}",
        found["touches"] and f"changes {' and '.join(found['touches'])}",
        found["is_edited"] and "edited since the job ended",
        found["denied"] and "was denied something",
        found["candidates"] and f"one of {len(found['candidates'])} candidates",
    ]
    return [remark for remark in said if remark]
