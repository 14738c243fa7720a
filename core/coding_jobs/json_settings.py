"""The CLIs' settings files that are JSON."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coding_jobs.errors import Refused
from coding_jobs.text import read_user_file

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


def parse_json_settings(text: str | None, source: object) -> dict[str, Any]:
    try:
        settings = json.loads(text) if text and text.strip() else {}
    except ValueError as error:
        raise Refused(f"{source} is not valid JSON ({error}); fix it.") from None
    return settings if isinstance(settings, dict) else {}


def read_json_settings(path: Path) -> dict[str, Any]:
    return parse_json_settings(read_user_file(path), path)


def read_commented_json(path: Path) -> dict[str, Any]:
    return parse_json_settings(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", read_user_file(path) or "")), path)


def strings_in(settings: object) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from strings_in(value)
