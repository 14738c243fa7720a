"""What this machine can run, as its worker tells the dispatcher."""

import os
import shutil
import socket
import time
from functools import lru_cache

from coding_jobs import __version__
from coding_jobs.agents import CLIS, agent_names, needs_of, trial_launch
from coding_jobs.confinement.choice import floor_of
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.credentials import Needs
from coding_jobs.disk import disk_nearly_full
from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.models import Advert, Offer
from coding_jobs.plan import COMMAND_DRIVER, PEER_DRIVER
from coding_jobs.settings import Settings, parse_settings
from coding_jobs.text import read_user_file

_FRESH_SECONDS = 15  # a login or an install shows after this long


def _offer(agent: str, settings: Settings) -> Offer:
    login_problem = None
    try:
        launch = trial_launch(agent, settings, os.environ)
    except CodingJobsError as error:
        login_problem = str(error)
        try:
            launch = trial_launch(agent, settings, os.environ, Needs(mode="byo_key"))
        except CodingJobsError:
            return Offer(steerable=agent in CLIS, problem=login_problem)
    floor = floor_of(agent, settings)
    auto, strict = (sandbox_problem(launch.environment["PATH"], is_strict) for is_strict in (False, True))
    floor_problem = strict if floor == "strict" else None
    return Offer(
        steerable=launch.driver != COMMAND_DRIVER,
        is_peer=launch.driver == PEER_DRIVER,
        is_unconfined=floor == "none",
        problem=floor_problem or login_problem,
        lacks_only_login=bool(login_problem and not floor_problem),
        needs=needs_of(agent, settings),
        sandbox_problem=None if floor == "none" else auto,
        strict_problem=strict,
    )


class Advertiser:
    def __init__(self, home: Home, labels: list[str], is_fleet: bool) -> None:
        self._home = home
        self._is_fleet = is_fleet
        self._advert = Advert(
            machine=home.machine_id, host=socket.gethostname(), pid=os.getpid(), version=__version__, labels=labels
        )
        self._parse = lru_cache(1)(parse_settings)  # the file is read every second
        self._settings: Settings | None = None
        # The local stack's jobs bring their submitter's agents, so its first job must not wait for this.
        self._look_at = time.monotonic() + (0 if is_fleet else 3)

    def current(self) -> Advert:
        advert = self._advert.model_copy()
        try:
            settings = self._parse(read_user_file(file := self._home.config_file) or "", file)
        except CodingJobsError as error:
            return advert.model_copy(update={"problem": str(error)} if self._is_fleet else {})
        if time.monotonic() >= self._look_at or self._settings not in (None, settings):
            self._settings, self._look_at = settings, time.monotonic() + _FRESH_SECONDS
            advert.agents = {agent: _offer(agent, settings) for agent in agent_names(settings)}
            advert.allows_full, advert.has_lfs = settings.allow_full, bool(shutil.which("git-lfs"))
        advert.problem = disk_nearly_full(settings.min_free_bytes, self._home.worktrees) if self._is_fleet else None
        self._advert = advert
        return advert
