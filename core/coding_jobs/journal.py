"""A job's full log: one JSON line per event, in order, each with the changes that it made to the job."""

import json
import os
from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

Entry = dict[str, Any]


def _next_whole_line(file: BinaryIO, offset: int) -> bytes:
    file.seek(max(offset - 1, 0))
    if offset:
        file.readline()
    line = file.readline()
    return line if line.endswith(b"\n") else b""


def read_journal(path: Path, after: int = 0) -> Iterator[Entry]:
    """The entries whose `seq` is above `after`. A line that is still being written is left out."""
    if not path.exists():
        return
    with path.open("rb") as file:

        def is_past(offset: int) -> bool:
            line = _next_whole_line(file, offset)
            return not line or json.loads(line)["seq"] > after

        start = bisect_left(range(os.fstat(file.fileno()).st_size), True, key=is_past) if after else 0
        line = _next_whole_line(file, start)
        while line.endswith(b"\n"):
            yield json.loads(line)
            line = file.readline()


def read_events(path: Path, after: int, before: int) -> Iterator[Entry]:
    """The entries between two numbers, without the changes that they made to the job."""
    for entry in takewhile(lambda entry: entry["seq"] < before, read_journal(path, after)):
        entry.pop("changes", None)
        yield entry


def _end_of_line_before(file: BinaryIO, end: int) -> int:
    while end:
        start = file.seek(max(end - 65536, 0))
        newline = file.read(end - start).rfind(b"\n")
        end = start + newline + 1
        if newline >= 0:
            break
    return end


def last_seq(path: Path) -> int:
    """Of a journal without a torn line."""
    with path.open("rb") as file:
        if not (end := file.seek(0, os.SEEK_END)):
            return 0
        file.seek(_end_of_line_before(file, end - 1))
        return int(json.loads(file.readline())["seq"])


def drop_torn_line(path: Path) -> None:
    """Cut off what a killed writer left half written, so that the next entry starts on a line of its own."""
    with path.open("r+b") as file:
        file.truncate(_end_of_line_before(file, file.seek(0, os.SEEK_END)))
