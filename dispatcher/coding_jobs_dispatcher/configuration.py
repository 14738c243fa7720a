"""config.toml as it is now, and whether its caps let jobs start."""

import os

from coding_jobs.disk import disk_nearly_full
from coding_jobs.errors import BadInput
from coding_jobs.home import Home
from coding_jobs.models import Usage
from coding_jobs.settings import Budget, RepoSettings, Settings, parse_settings
from coding_jobs.store import LOCAL_WORKER, Store
from coding_jobs.text import read_user_file
from coding_jobs_dispatcher.capacity import disk_problem


def _daily_cap_reached(budget: Budget, store: Store, owner: str | None = None) -> str | None:
    used = store.usage_today(owner) if budget.daily_max_cost or budget.daily_max_tokens else Usage()
    if budget.daily_max_cost and (used.cost_usd or 0) >= budget.daily_max_cost:
        cap = f"${budget.daily_max_cost:g} (daily_max_cost)"
    elif budget.daily_max_tokens and used.tokens >= budget.daily_max_tokens:
        cap = f"{budget.daily_max_tokens:,} tokens (daily_max_tokens)"
    else:
        return None
    if owner:
        return f"Today's cap of {cap} for {owner} is used up; it goes on at midnight, or when an admin raises it."
    return f"Today's cap of {cap} is used up; the queue goes on at midnight, or when you raise it in config.toml."


class Configuration:
    def __init__(self, home: Home, store: Store, is_fleet: bool = False) -> None:
        """`is_fleet`: it was started by hand, and no worker is its own."""
        self.is_fleet = is_fleet
        self.loaded = Settings()  # as last read without fault
        self.home = home
        self._store = store
        self._text: str | None = None

    def current(self) -> Settings:
        """Raises BadInput while the file is broken; the slots then stay as they were."""
        text = read_user_file(self.home.config_file) or ""
        if text != self._text:
            settings = parse_settings(text, self.home.config_file)
            if not self.is_fleet:
                self._store.set_slots(LOCAL_WORKER, settings.overlay(RepoSettings(), os.environ).max_concurrent)
            self.loaded, self._text = settings, text
        return self.loaded

    def problem(self) -> str | None:
        try:
            self.current()
        except BadInput as error:
            return str(error)
        return None

    def last_readable(self) -> Settings:
        self.problem()
        return self.loaded

    def pause(self) -> str | None:
        """Why no job may start now. A broken file leaves the caps as they were."""
        settings = self.last_readable()
        capped = _daily_cap_reached(settings, self._store)
        if capped or self.is_fleet:
            return capped or disk_problem(self.home)
        return disk_nearly_full(settings.min_free_bytes, self.home.worktrees)

    def pause_of(self, owner: str) -> str | None:
        return _daily_cap_reached(self.loaded.budget_of(owner), self._store, owner)

    def paused_owners(self) -> list[str]:
        return list(filter(self.pause_of, self._store.owners_with_ready_jobs())) if self.loaded.users else []
