"""An OpenCode session: rows in a database. They move by `opencode import`, which binds them to the new directory."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from coding_jobs.agents.opencode import OpenCode, query
from coding_jobs_worker.agents.session_files.folder import Folder
from coding_jobs_worker.agents.session_files.kind import SessionFiles

DATABASE = "opencode.db"
_TRANSCRIPT = "messages.json"
# One statement sees one moment, also while OpenCode writes. SQLite tells which file it really opened.
_MESSAGES = """
    SELECT message.id, message.data, part.id, part.data FROM message LEFT JOIN part ON part.message_id = message.id
    WHERE message.session_id = ? AND (SELECT file FROM pragma_database_list WHERE name = 'main') = ?
    ORDER BY message.id, part.id
"""


def read_messages(database: Path, session_id: str) -> list[dict[str, Any]]:
    """None from a database that is a link."""
    messages: dict[str, dict[str, Any]] = {}
    for message_id, info, part_id, part in query(database, _MESSAGES, session_id, str(database)):
        if message_id not in messages:
            messages[message_id] = {"info": {**json.loads(info), "id": message_id}, "parts": []}
        if part_id:
            messages[message_id]["parts"].append({**json.loads(part), "id": part_id})
    return list(messages.values())


def for_import(messages: list[dict[str, Any]], session_id: str) -> bytes:
    """The session's own record is made anew, because it can hold permissions."""
    now, ours = int(time.time() * 1000), {"sessionID": session_id}
    info = {"id": session_id, "slug": "job", "title": "Job", "version": "", "time": {"created": now, "updated": now}}
    bound = [
        {
            "info": message["info"] | ours,
            "parts": [part | ours | {"messageID": message["info"]["id"]} for part in message["parts"]],
        }
        for message in messages
    ]
    return json.dumps({"info": info, "messages": bound}).encode()


class OpenCodeSession(SessionFiles):
    @property
    def arrival(self) -> str:
        """The file in which the session waits until OpenCode next starts."""
        return f"{self.id}.json"

    def is_transcript(self, name: str) -> bool:
        return name == _TRANSCRIPT

    def is_in(self, folder: Folder) -> bool:
        return folder.has(self.arrival) or self._is_in_database(folder)

    def _is_in_database(self, folder: Folder) -> bool:
        return folder.has(DATABASE) and bool(OpenCode().find_transcript(folder.path, self.id))

    def collect(self, folder: Folder) -> Iterator[tuple[str, bytes]]:
        if arrival := folder.read(self.arrival):
            yield _TRANSCRIPT, arrival
        elif messages := read_messages(folder.path.resolve() / DATABASE, self.id):
            yield _TRANSCRIPT, for_import(messages, self.id)

    def place(self, files: dict[str, bytes], folder: Folder, worktree: Path) -> None:
        try:
            content = for_import(json.loads(files[_TRANSCRIPT])["messages"], self.id)
        except KeyError, TypeError:
            raise ValueError("its messages are malformed") from None
        self.discard(folder)
        folder.write(self.arrival, content)

    def discard(self, folder: Folder) -> None:
        """An import leaves the rows that are already there as they are."""
        if not folder.has(DATABASE):
            folder.remove(DATABASE)
        elif self._is_in_database(folder):
            with closing(sqlite3.connect(folder.path / DATABASE)) as database, database:
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("DELETE FROM session WHERE id = ?", [self.id])
                database.execute("DELETE FROM event_sequence WHERE aggregate_id = ?", [self.id])
