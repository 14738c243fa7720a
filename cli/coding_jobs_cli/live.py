"""A job's events as they happen: in colour above a status line on a terminal, as plain lines anywhere else."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TextIO

from coding_jobs.api import Json
from coding_jobs.durations import format_duration
from coding_jobs.text import printable
from coding_jobs_cli.render import STATUS_COLOURS

_STYLES = {"tool": "cyan", "output": "dim", "denied": "yellow", "note": "blue", "session": "dim"}


class _Activity:
    def __init__(self, label: str) -> None:
        self.label = label
        self._since = time.monotonic()

    def __rich__(self) -> object:
        from rich.text import Text

        return Text(f"{self.label} · {format_duration(max(time.monotonic() - self._since, 1))}", style="dim")


@contextmanager
def spinner(label: str, stream: TextIO) -> Iterator[None]:
    if not stream.isatty():
        yield
        return
    from rich.console import Console

    with Console(file=stream).status(_Activity(label)):  # type: ignore[arg-type]
        yield


def show_events(events: Iterable[Json], stream: TextIO, label: str) -> None:
    texts = ((event, printable(event["text"])) for event in events if event["text"] or event["kind"] == "output")
    if not stream.isatty():
        for _, text in texts:
            print(text, file=stream, flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream)
    with console.status(_Activity(label)):  # type: ignore[arg-type]
        for event, text in texts:
            style = _STYLES.get(event["kind"], "")
            if event["kind"] == "status":
                style = f"bold {STATUS_COLOURS.get(event['data']['status'], 'red')}"
            clock = datetime.fromisoformat(event["at"]).astimezone().strftime("%H:%M:%S ")
            console.print(Text.assemble((clock, "dim"), (text.replace("\n", "\n" + " " * 9), style)), soft_wrap=True)
