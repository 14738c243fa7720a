"""Durations as users write them: 90, 90s, 15m, 1h30m, 7d."""

import re

from coding_jobs.errors import BadInput

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d{1,9}(?:\.\d+)?"
_PART = rf"({_NUMBER})\s*(d(?:ays?)?|h(?:ours?)?|m(?:inutes?|in)?|s(?:econds?|ec)?)\s*"


def parse_duration(text: str) -> float:
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        return float(typed)
    if not re.fullmatch(rf"(?:{_PART}){{1,4}}", typed):
        raise BadInput(f"{text[:40]!r} is not a duration; write it like 90, 90s, 15m, 1h30m or 7d.")
    return sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_PART, typed))


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h 5m`."""
    if round(seconds, 1) < 1:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    rest = round(seconds)
    for unit, size in _UNITS.items():
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip()
