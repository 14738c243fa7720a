"""coding-jobs: a job queue of coding agents."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Client", "CodingJobsError", "JobHandle"]

if TYPE_CHECKING:
    from coding_jobs.client import Client, CodingJobsError, JobHandle


def __getattr__(name: str) -> object:
    """The client loads pydantic's models, which every command would otherwise pay for."""
    if name not in __all__:
        raise AttributeError(f"module 'coding_jobs' has no attribute {name!r}")
    from coding_jobs import client

    return getattr(client, name)
