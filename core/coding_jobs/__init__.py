"""coding-jobs: a job queue of coding agents."""

__version__ = "0.1.0"
