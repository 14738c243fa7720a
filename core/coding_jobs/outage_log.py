"""A log for loops that meet the same outage many times a second, perhaps all night."""

import logging
import time

_QUIET_SECONDS = 60


class _NoRepeats(logging.Filter):
    def __init__(self) -> None:
        self._said: set[str] = set()
        self._forget_at = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() > self._forget_at:
            self._said, self._forget_at = set(), time.monotonic() + _QUIET_SECONDS
        is_new = (message := record.getMessage()) not in self._said
        self._said.add(message)
        return is_new


def outage_log(name: str) -> logging.Logger:
    (log := logging.getLogger(name)).addFilter(_NoRepeats())
    return log
