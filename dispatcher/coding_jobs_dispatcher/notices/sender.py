"""What the kinds of channel have in common."""

from typing import Protocol

from coding_jobs.models import Notice

ANSWER_SECONDS = 15
# These are about the message itself, or say that the address is gone for good.
_FINAL_STATUSES = (400, 410, 413)
# These may be about the token that one job's submitter had.
_DENYING_STATUSES = (401, 403, 404)


class NotDelivered(Exception):
    """Says no more than the status: a library's or a server's own words may repeat the channel's secrets."""

    def __init__(self, status: int | None, retry_after: float = 0) -> None:
        answer = f"It answered with HTTP {status}" if status else "It could not be reached, or refused the message"
        super().__init__(f"{answer}; check the service, and the channel's settings in config.toml.")
        self.is_final = status in _FINAL_STATUSES
        self.is_denied = status in _DENYING_STATUSES
        self.retry_after = retry_after


class Sender(Protocol):
    """For one channel and chat. Making one checks its settings, raises BadInput, and sends nothing."""

    def send(self, notice: Notice) -> None:
        """Raises NotDelivered."""
