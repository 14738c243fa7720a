"""A job's confinement while it runs: its files, its network, and reports of what it blocked."""

from coding_jobs_worker.sandbox.job_sandbox import Command, JobSandbox

__all__ = ["Command", "JobSandbox"]
