"""config.toml as it is now."""

import os

from coding_jobs.errors import BadInput
from coding_jobs.home import Home
from coding_jobs.settings import RepoSettings, Settings, parse_settings
from coding_jobs.store import LOCAL_WORKER, Store
from coding_jobs.text import read_user_file
from coding_jobs_dispatcher.waiting import daily_cap_reached, disk_nearly_full


class Configuration:
    def __init__(self, home: Home, store: Store) -> None:
        self._file = home.config_file
        self._worktrees = home.worktrees
        self._store = store
        self._loaded: tuple[str, Settings] | None = None

    def current(self) -> Settings:
        """Raises BadInput while the file is broken; the slots then stay as they were."""
        text = read_user_file(self._file) or ""
        if not self._loaded or self._loaded[0] != text:
            settings = parse_settings(text, self._file)
            self._store.set_slots(LOCAL_WORKER, settings.overlay(RepoSettings(), os.environ).max_concurrent)
            self._loaded = text, settings
        return self._loaded[1]

    def problem(self) -> str | None:
        try:
            self.current()
        except BadInput as error:
            return str(error)
        return None

    def last_readable(self) -> Settings:
        self.problem()
        return self._loaded[1] if self._loaded else Settings()

    def pause(self) -> str | None:
        """Why no job may start now. A broken file leaves the caps as they were."""
        settings = self.last_readable()
        return daily_cap_reached(settings, self._store) or disk_nearly_full(settings, self._worktrees)
