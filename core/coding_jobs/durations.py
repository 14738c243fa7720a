"""Durations as users write them: 90, 90s, 15m, 2h, 7d."""

import re

from coding_jobs.errors import BadInput

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([dhms]?)\s*", text.lower())
    if not match:
        raise BadInput(f"{text[:40]!r} is not a duration; write it like 90, 90s, 15m, 2h or 7d.")
    return float(match[1]) * _UNITS[match[2] or "s"]


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h 5m`."""
    if seconds < 1:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    rest = round(seconds)
    for unit, size in _UNITS.items():
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip()
