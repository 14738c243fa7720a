"""A scripted model on loopback, for running the real agent CLIs with no account and no network."""

from coding_jobs.testing.model import ModelRequest, ScriptedModel
from coding_jobs.testing.steps import Ask, Call, Fail, Hold, Run, Say, Step, Write, usage_limit

__all__ = ["Ask", "Call", "Fail", "Hold", "ModelRequest", "Run", "Say", "ScriptedModel", "Step", "Write", "usage_limit"]
