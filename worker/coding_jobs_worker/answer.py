"""What a request has come to."""

from typing import NamedTuple


class Answer(NamedTuple):
    """`text` is for the agent: the answer to its question, or why it may not go on."""

    granted: bool
    text: str = ""
