"""A job's events as they happen: in colour above a status line on a terminal, as plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import TextIO

lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
lazy from rich.text import Text

from coding_jobs.api import Api, Json
from coding_jobs.durations import format_duration
from coding_jobs.errors import WaitTimeout
from coding_jobs.text import printable
from coding_jobs_cli.render import STATUS_COLOURS

_REDRAW_SECONDS = 1.0
_STYLES = {"tool": "cyan", "output": "dim", "denied": "yellow", "note": "blue", "session": "dim", "steer": "magenta"}


class _Activity:
    def __init__(self, label: str) -> None:
        self.label = label
        self._since = time.monotonic()

    def __rich__(self) -> object:
        return Text(f"{self.label} · {format_duration(max(time.monotonic() - self._since, 1))}", style="dim")


@contextmanager
def spinner(label: str, stream: TextIO) -> Iterator[None]:
    if not stream.isatty():
        yield
        return
    with Console(file=stream).status(_Activity(label)):  # type: ignore[arg-type]
        yield


def wait_for_all(api: Api, job_ids: list[str], deadline: float | None = None) -> None:
    """With a progress bar on a terminal."""
    pending = api.unfinished(job_ids)
    if not pending or not sys.stderr.isatty():
        while pending:
            api.wait_for(pending[-1], deadline)  # the last one submitted is likely to end last
            pending = api.unfinished(pending)
        return
    columns = (SpinnerColumn(), "waiting", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=len(job_ids))
        while pending:
            bar.update(task, completed=len(job_ids) - len(pending))
            try:
                api.wait_for(pending[0], min(deadline or math.inf, time.monotonic() + _REDRAW_SECONDS))
            except WaitTimeout:
                if deadline and time.monotonic() >= deadline:
                    raise
            pending = api.unfinished(pending)


def show_events(
    events: Iterable[Json], stream: TextIO, label: str, on_request: Callable[[str], None] | None = None
) -> None:
    status = None
    if stream.isatty():
        status = Console(file=stream).status(_Activity(label))  # type: ignore[arg-type]
    with status or nullcontext():
        for event in (event for event in events if event["text"] or event["kind"] == "output"):
            if status:
                status.console.print(_styled(event), soft_wrap=True)
            else:
                print(printable(event["text"]), file=stream, flush=True)
            if on_request and (request_id := event["data"].get("request_id")):
                if status:
                    status.stop()
                on_request(request_id)
                if status:
                    status.start()


def _styled(event: Json) -> object:
    style = _STYLES.get(event["kind"], "")
    if event["kind"] == "status":
        style = f"bold {STATUS_COLOURS.get(event['data']['status'], 'red')}"
    clock = datetime.fromisoformat(event["at"]).astimezone().strftime("%H:%M:%S ")
    return Text.assemble((clock, "dim"), (printable(event["text"]).replace("\n", "\n" + " " * len(clock)), style))
