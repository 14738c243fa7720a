"""A job's confinement while it runs: its two sandboxes, their files and network, and reports of what they blocked."""

from coding_jobs_worker.sandbox.command_channel import SandboxError
from coding_jobs_worker.sandbox.job_sandbox import Command, JobSandbox

__all__ = ["Command", "JobSandbox", "SandboxError"]
