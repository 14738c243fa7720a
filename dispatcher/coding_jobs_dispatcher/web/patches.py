"""A patch as files, and a file's changes as pages of highlighted lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from coding_jobs.text import as_written
from coding_jobs_dispatcher.web.highlight import Node, highlighted

_PAGE_LINES, _PAGE_BYTES = 400, 100_000
_LONGEST_LINE = 5000
_HUNK = re.compile(rb"@@ -(\d+)\S* \+(\d+)")
LineKind = Literal["context", "added", "removed", "hunk", "remark"]
_KINDS: dict[bytes, LineKind] = {b"+": "added", b"-": "removed", b"@": "hunk", b"\\": "remark"}
_MODES = {b"100755": "executable", b"120000": "symlink", b"160000": "submodule"}


class File(BaseModel):
    index: int
    path: str
    old_path: str | None
    change: str = Field(description="added, deleted, renamed or modified")
    mode: str | None = Field(
        description="Such as `symlink` or `mode 644 → 755`; unset for a plain file that stays one."
    )
    is_binary: bool
    insertions: int
    deletions: int
    pages: int


class Page(NamedTuple):
    start: int  # in the patch
    end: int
    old: int  # the numbers of its first line
    new: int


class Line(BaseModel):
    kind: LineKind
    old: int | None
    new: int | None
    code: list[Node]


def _name(written: bytes) -> str:
    unquoted = codecs.escape_decode(written[1:-1])[0] if written.startswith(b'"') else written
    return as_written(unquoted.decode(errors="replace")).replace("\n", "\u240a")


def _numbered(lines: list[bytes], old: int, new: int) -> Iterator[tuple[bytes, LineKind, int, int]]:
    for line in lines:
        kind = _KINDS.get(line[:1], "context")
        if kind == "hunk" and (hunk := _HUNK.match(line)):
            old, new = int(hunk[1]), int(hunk[2])
        yield line, kind, old, new
        old += kind in ("context", "removed")
        new += kind in ("context", "added")


def _pages(body: bytes, offset: int) -> list[Page]:
    starts: list[tuple[int, int, int]] = []
    lines = 0
    for line, _, old, new in _numbered(body.split(b"\n")[:-1], 0, 0):
        if not starts or lines == _PAGE_LINES or offset - starts[-1][0] > _PAGE_BYTES:
            starts.append((offset, old, new))
            lines = 0
        offset, lines = offset + len(line) + 1, lines + 1
    return [Page(start, end, old, new) for (start, old, new), (end, _, _) in pairwise([*starts, (offset, 0, 0)])]


def _mode(fields: dict[str, bytes]) -> str | None:
    if "new mode" in fields:
        return f"mode {fields['old mode'][-3:].decode()} → {fields['new mode'][-3:].decode()}"
    line = fields.get("new file") or fields.get("deleted file") or fields.get("index", b"")
    kind = _MODES.get(line.rpartition(b" ")[2])
    return None if kind == "executable" and not fields.keys() & {"new file", "deleted file"} else kind


def _file(index: int, section: bytes, offset: int) -> tuple[File, list[Page]]:
    body_start = section.find(b"\n@@") + 1 or len(section)
    head, body = section[:body_start], section[body_start:]
    pattern = rb"(?m)^(diff --git|rename from|rename to|new file|deleted file|(?:old|new) mode|index|Binary files) (.*)"
    fields = {name.decode(): value for name, value in re.findall(pattern, head)}
    both = fields["diff --git"]  # the same name twice, unless it is a rename
    changes = {"new file": "added", "deleted file": "deleted", "rename to": "renamed"}
    pages = _pages(body, offset + body_start)
    file = File(
        index=index,
        path=_name(fields["rename to"]) if "rename to" in fields else _name(both[: len(both) // 2])[2:],
        old_path=_name(fields["rename from"]) if "rename from" in fields else None,
        change=next((change for name, change in changes.items() if name in fields), "modified"),
        mode=_mode(fields),
        is_binary="Binary files" in fields,
        insertions=body.count(b"\n+"),
        deletions=body.count(b"\n-"),
        pages=len(pages),
    )
    return file, pages


def files_in(patch: bytes) -> list[tuple[File, list[Page]]]:
    starts = [found.start() for found in re.finditer(rb"(?m)^diff --git ", patch)]
    return [_file(index, patch[start:end], start) for index, (start, end) in enumerate(pairwise([*starts, len(patch)]))]


def _text(line: bytes, kind: LineKind) -> str:
    text = (line if kind == "hunk" else line[1:]).decode(errors="replace")
    more = len(text) - _LONGEST_LINE
    return as_written(text[:_LONGEST_LINE]) + (f" [… {more:,} more characters; download the patch]" if more > 0 else "")


def lines_of(content: bytes, page: Page, path: str) -> list[Line]:
    lines = [
        Line(
            kind=kind,
            old=old if kind in ("context", "removed") else None,
            new=new if kind in ("context", "added") else None,
            code=[_text(line, kind)],
        )
        for line, kind, old, new in _numbered(content.split(b"\n")[:-1], page.old, page.new)
    ]
    for _, run in groupby(lines, lambda line: line.kind == "hunk"):
        hunk = list(run)
        # Each side is coloured as the file that it is from, or a removed quote would colour the lines after it.
        sides = [[line for line in hunk if line.old is not None], [line for line in hunk if line.new is not None]]
        codes = ["\n".join(str(line.code[0]) for line in side) for side in sides]
        for side, code in zip(sides, codes, strict=True):
            for line, pieces in zip(side, highlighted(code, path.rpartition("/")[2]), strict=False):
                line.code = pieces
    return lines
