"""A Codex session: its rollout, those of its subagents, and the start of each that it was forked from."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from coding_jobs_worker.agents.session_files.folder import Folder
from coding_jobs_worker.agents.session_files.kind import SessionFiles

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ROLLOUT = re.compile(rf"rollout-[0-9T-]{{1,30}}-({_UUID})\.jsonl")
_SUBAGENT = re.compile(rf'"agent_thread_id":"({_UUID})"'.encode())


def _header(rollout: bytes) -> dict[str, Any]:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return dict(json.loads(rollout[: rollout.find(b"\n") + 1])["payload"])
    return {}


def _by_thread(names: list[str]) -> dict[str, str]:
    return {match[1]: name for name in names if (match := _ROLLOUT.fullmatch(os.path.basename(name)))}


def _rollouts_in(folder: Folder) -> dict[str, str]:
    return _by_thread([str(path.relative_to(folder.path)) for path in folder.path.glob("sessions/**/rollout-*")])


class CodexSession(SessionFiles):
    shares_users_folder = True

    def is_transcript(self, name: str) -> bool:
        return bool((match := _ROLLOUT.fullmatch(name)) and match[1] == self.id)

    def goes_along(self, name: str) -> bool:
        return bool(_ROLLOUT.fullmatch(name))

    def is_in(self, folder: Folder) -> bool:
        name = _rollouts_in(folder).get(self.id)
        return bool(name and _header(folder.first_line(name)))

    def collect(self, folder: Folder) -> Iterator[tuple[str, bytes]]:
        names = _rollouts_in(folder)
        for thread, rollout, _ in self._family(lambda thread: folder.read(names[thread]) if thread in names else b""):
            yield os.path.basename(names[thread]), rollout

    def _family(self, read: Callable[[str], bytes]) -> Iterator[tuple[str, bytes, bool]]:
        """Each thread, its rollout, and whether it is the job's own rather than an ancestor."""
        own: list[tuple[str, str | None]] = [(self.id, None)]
        seen, bases = set(), []
        for thread, parent in own:
            rollout = b"" if thread in seen else read(thread)
            if (header := _header(rollout)) and parent in (None, header.get("parent_thread_id")):
                seen.add(thread)
                own += [(child.decode(), thread) for child in dict.fromkeys(_SUBAGENT.findall(rollout))]
                bases.append(header.get("history_base"))
                yield thread, rollout, True
        for base in bases:
            match base:
                case {"thread_id": str(thread), "end_byte_offset": int(end)} if thread not in seen:
                    seen.add(thread)
                    if rollout := read(thread)[:end]:  # what was said there after the fork is not the job's
                        bases.append(_header(rollout).get("history_base"))
                        yield thread, rollout, False

    def place(self, files: dict[str, bytes], folder: Folder, worktree: Path) -> None:
        """A stale rollout is overwritten where it lies, since Codex's database has its path."""
        names, present = _by_thread(list(files)), _rollouts_in(folder)
        family = list(self._family(lambda thread: files.get(names.get(thread, ""), b"")))
        if len(family) != len(files):
            raise ValueError("it holds a rollout that is not one of its own")
        for thread, rollout, is_own in family:
            path = present.get(thread, f"sessions/{names[thread]}")
            there = _header(folder.first_line(path))
            if is_own:  # and not another thread of this machine's, which the archive only claims as a subagent
                replaces = thread == self.id or there.get("parent_thread_id") == _header(rollout)["parent_thread_id"]
            else:  # only the shorter start that came with an earlier fork; Codex keeps its own in dated folders
                replaces = os.path.dirname(path) == "sessions" and rollout.startswith(folder.read(path))
            if replaces or not there:
                folder.write(path, rollout)

    def discard(self, folder: Folder) -> None:
        """Emptied, not removed: if the session comes back, Codex looks for it only at this path."""
        if self.is_in(folder):
            folder.write(_rollouts_in(folder)[self.id], b"")
