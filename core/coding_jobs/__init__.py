"""coding-jobs: a job queue of coding agents."""

lazy from coding_jobs.client import Client, CodingJobsError, JobHandle  # every command would pay for its models

__version__ = "0.1.0"
__all__ = ["Client", "CodingJobsError", "JobHandle"]
