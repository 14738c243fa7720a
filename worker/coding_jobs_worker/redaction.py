"""Keeps the secrets that a job was given out of what is stored about it."""

import re
from collections.abc import Iterable

_SHORTEST_SECRET = 6  # below this, a value such as "1" or "true" would blot out ordinary text


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        # Output arrives in lines, so each line of a secret counts as one too.
        pieces = {piece.strip() for secret in secrets for piece in (secret, *secret.splitlines())}
        longest_first = sorted((piece for piece in pieces if len(piece) >= _SHORTEST_SECRET), key=len, reverse=True)
        self.longest = len(longest_first[0]) if longest_first else 0
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if longest_first else None

    def __call__(self, text: str) -> str:
        """Also replaces lone surrogates, which JSON from an agent can hold and UTF-8 cannot."""
        text = text.encode(errors="replace").decode()
        return self._pattern.sub("[redacted]", text) if self._pattern else text
