"""A job's events in pages, from either end."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from coding_jobs.journal import Entry, read_events, read_journal
from coding_jobs.models import Job
from coding_jobs.store import Store
from coding_jobs.text import one_line, printable
from coding_jobs_dispatcher.web.markdown import as_plain_text, markdown_tree

_PAGE_CHARACTERS = 100_000
_MARKDOWN_SECONDS = 1  # for a page, since some short texts take long


class TranscriptPage(BaseModel):
    events: list[dict[str, Any]] = Field(description="Oldest first. Unless raw, a message has `markdown`, as a tree.")
    latest: int
    has_earlier: bool


def _fitting(events: Iterable[Entry]) -> Iterator[Entry]:
    room = _PAGE_CHARACTERS
    for event in events:
        yield event
        if (room := room - len(event["text"])) <= 0:
            return


def _readable(events: list[Entry]) -> list[Entry]:
    give_up = time.thread_time() + _MARKDOWN_SECONDS
    for event in events:
        text, data = event["text"], event["data"]
        if data.get("subagent"):
            data["subagent"] = one_line(data["subagent"], 40)
            text = text.removeprefix(f"[{data['subagent']}] ")
        event["text"] = printable(text.removeprefix("steer: ") if event["kind"] == "steer" else text)
        if event["kind"] == "message":
            event["markdown"] = (markdown_tree if time.thread_time() < give_up else as_plain_text)(event["text"])
    return events


def transcript_page(
    store: Store, job: Job, journal: Path, after: int | None, before: int | None, limit: int, raw: bool
) -> TranscriptPage:
    """The events that follow `after`, or else the last ones ahead of `before`."""
    latest = store.latest_seq(job.id)
    end = min(latest + 1, before or latest + 1) if after is None else min(latest, after + limit) + 1
    start = max(end - 1 - limit, 0) if after is None else after
    recent = store.events_between(job.id, start, end)
    gap_end = recent[0]["seq"] if recent else end
    older = list(read_events(journal, start, gap_end)) if gap_end > start + 1 else []
    is_whole = (older[-1]["seq"] if older else start) + 1 >= gap_end
    if after is None:
        events = list(_fitting(reversed(older + recent if is_whole or not recent else recent)))[::-1]
    elif is_whole or (job.travels and not job.ended):  # a runner on another machine is still sending the rest
        events = list(_fitting(chain(older, recent if is_whole else [])))
    else:  # the log has been deleted, so it goes on with what Redis has
        events = list(_fitting(older or store.events_between(job.id, start, latest + 1)[:limit]))
    first = events[0]["seq"] if events else 0
    has_earlier = first > 1 and bool(
        next(read_journal(journal), None) or store.events_between(job.id, first - 2, first)
    )
    return TranscriptPage(events=events if raw else _readable(events), latest=latest, has_earlier=has_earlier)
