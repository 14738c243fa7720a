"""Which dispatcher this machine talks to, and with what token."""

import json
import os
from typing import NamedTuple
from urllib.parse import urlsplit

from coding_jobs.errors import BadInput
from coding_jobs.home import Home

LINK_FILE = "link.json"


def checked_url(text: str, setting: str) -> str:
    text = text.strip()
    try:
        parts = urlsplit(text)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        is_usable = False
    if not is_usable or not text.isascii() or not text.isprintable() or " " in text:
        raise BadInput(f"{setting} is not a dispatcher's address; write it like https://build-box:8443.")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def checked_token(text: str, setting: str) -> str:
    token = text.strip()
    if not (token and token.isascii() and token.isprintable()) or " " in token:
        raise BadInput(f"{setting} is not a token; `coding-jobs token create USER` prints one.")
    return token


class Link(NamedTuple):
    url: str | None  # None: the local stack's socket
    token: str | None  # None: this machine's own

    @classmethod
    def of(cls, home: Home) -> Link:
        """From the environment, else as `join` or `dispatcher` saved it."""
        try:
            link = cls(**json.loads((home.state / LINK_FILE).read_bytes()))
        except FileNotFoundError, NotADirectoryError:
            link = cls(None, None)
        if url := os.environ.get("CODING_JOBS_URL"):
            url = checked_url(url, "CODING_JOBS_URL")
            link = link if url == link.url else cls(url, None)  # a saved token goes to no other address
        if token := os.environ.get("CODING_JOBS_TOKEN"):
            link = link._replace(token=checked_token(token, "CODING_JOBS_TOKEN"))
        if link.url and not link.token:
            raise BadInput("CODING_JOBS_URL is set but CODING_JOBS_TOKEN is not; set both, or use `coding-jobs join`.")
        return link

    @property
    def is_own_stack(self) -> bool:
        """The one-person case: no code travels, and jobs get the caller's own logins."""
        return self == (None, None)

    def save(self, home: Home) -> None:
        home.save(LINK_FILE, json.dumps(self._asdict()))


def is_run_by_hand(home: Home) -> bool:
    """Then nothing is started automatically."""
    return bool(Link.of(home).url or os.environ.get("CODING_JOBS_REDIS_URL"))
