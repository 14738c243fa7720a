"""Finishing or undoing what commands that were killed have left on this machine."""

from contextlib import suppress

from coding_jobs.api import Api
from coding_jobs.errors import CodingJobsError
from coding_jobs.git.intents import Intent
from coding_jobs.git.scratch import discard_all_left_scratch
from coding_jobs.home import Home
from coding_jobs.landing.moves import recover_merges
from coding_jobs.landing.results import hold


def recover_all(api: Api, home: Home) -> None:
    """A worktree that cannot be mended now says why when it is next used."""
    recover_merges(api, home)
    discard_all_left_scratch(home)
    for intent in Intent.all(home, "folder"):
        if intent.is_of_a_task and intent.was_interrupted():
            with suppress(CodingJobsError, OSError), hold(api, home, intent.subject):
                pass  # holding it makes it whole
