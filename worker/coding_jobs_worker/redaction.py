"""Keeps the secrets that a job was given out of what is stored about it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from coding_jobs.text import printable

REDACTED = "[redacted]"
_SHORTEST_SECRET = 6  # below this, a value such as "1" or "true" would blot out ordinary text
_SHORTEST_FRAGMENT = 8
_MOST_OVERLAPS = 8
_CUT_MARKS = ("\n", "\r", "…", "...")
_JSON_HABITS = ({ord("/"): "\\/"}, {ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&"})  # PHP's and Go's
_HEADER = re.compile(r"(?i)(?:(?:[\w-]+: *)?(?:bearer|basic|token) +|\w+-[\w-]+: *)(\S{12,})")
_KEY = re.compile(r"(?![/~.]|\w+://)\S{16,}")  # the start of a path or a URL is ordinary text


def _spellings(secret: str) -> Iterator[str]:
    # Output arrives in lines, so each line of a secret counts as one too.
    pieces = {piece.strip() for piece in (secret, *secret.splitlines(), unquote(secret))}
    pieces |= {header[1] for piece in pieces if (header := _HEADER.fullmatch(piece))}
    for piece in pieces:
        if len(piece := piece.encode(errors="replace").decode()) >= _SHORTEST_SECRET:
            yield from (piece, quote(piece, safe=""))
            for escaped in (json.dumps(piece)[1:-1], json.dumps(piece, ensure_ascii=False)[1:-1]):
                yield from (escaped, json.dumps(escaped, ensure_ascii=False)[1:-1])
                yield from (escaped.translate(habit) for habit in _JSON_HABITS)


def _places(text: str, needle: str, start: int = 0, end: int | None = None) -> Iterator[int]:
    while (start := text.find(needle, start, end) + 1) > 0:
        yield start - 1


def _agreeing(key: str, text: str) -> int:
    return next((count for count, character in enumerate(text) if character != key[count]), len(text))


def _fragments(text: str, key: str) -> Iterator[tuple[int, int]]:
    """What is left of a key where something else, such as an agent's CLI, has cut or wrapped the text."""
    for start in _places(text, key[:_SHORTEST_FRAGMENT]):
        end = start + _agreeing(key, text[start : start + len(key)])
        if end == len(text) or text.startswith(_CUT_MARKS, end):
            yield start, end
    for end in (place + _SHORTEST_FRAGMENT for place in _places(text, key[-_SHORTEST_FRAGMENT:])):
        start = end - _agreeing(key[::-1], text[max(end - len(key), 0) : end][::-1])
        if not start or text.endswith(_CUT_MARKS, 0, start):
            yield start, end


class Redactor:
    """Redact before you shorten: of a secret that is already cut, only a long enough part is recognised."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._spellings: frozenset[str] = frozenset()
        self._keys: list[str] = []
        self.newcomers: Callable[[], list[str]] = list  # secrets that appear while the job runs
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        self._spellings |= {spelling for secret in secrets for spelling in _spellings(secret)}
        self._keys = list(filter(_KEY.fullmatch, self._spellings))

    def __call__(self, text: str) -> str:
        """Also replaces lone surrogates, which JSON from an agent can hold and UTF-8 cannot."""
        if newcomers := self.newcomers():
            self.add(newcomers)
        text = text.encode(errors="replace").decode()
        # Colours inside a secret, as from grep, are dropped when the text is shown.
        if "\x1b" in text and self._spellings and self._spans(plain := printable(text)):
            text = plain
        kept, done = [], 0
        for start, end in sorted(self._spans(text)):
            if start >= done:
                kept += [text[done:start], REDACTED]
            done = max(done, end)
        return "".join([*kept, text[done:]])

    def throughout(self, value: Any) -> Any:
        """Every string in a JSON value."""
        if isinstance(value, dict):
            return {self(name): self.throughout(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.throughout, value))
        return self(value) if isinstance(value, str) else value

    def safe_cut(self, text: str, cut: int) -> int:
        """The nearest place at or before `cut` that is not inside a secret, however the text goes on."""
        for _ in range(_MOST_OVERLAPS):
            across = [
                start
                for spelling in self._spellings
                if text[cut - 1 : cut] in spelling
                for start in _places(text, spelling[0], max(cut - len(spelling) + 1, 0), cut)
                if spelling.startswith(text[start : start + len(spelling)])
            ]
            if not across:
                break
            cut = min(across)
        return cut

    def _spans(self, text: str) -> list[tuple[int, int]]:
        whole = [(start, start + len(each)) for each in self._spellings for start in _places(text, each)]
        return whole + [span for key in self._keys for span in _fragments(text, key)]
