"""The clones and environments that the user's pre-commit has made for a project's hooks."""

import sqlite3
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from coding_jobs.agents.environment import without_logins

_TABLE = "CREATE TABLE repos (repo TEXT NOT NULL, ref TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (repo, ref))"


def _is_ready(clone: Path) -> bool:
    """One that still lacks its environment could not get it, being read-only."""
    manifest = clone / ".pre-commit-hooks.yaml"
    if any(clone.glob("*/.install_state_v*")):
        return True
    languages = [line.split(":")[1].strip() for line in manifest.read_text().splitlines() if "language:" in line]
    return all(
        each.removeprefix("unsupported_") in ("script", "system", "unsupported", "fail", "pygrep") for each in languages
    )


class HookEnvironments:
    """They cannot move, so the job's pre-commit gets a list that names them where they are."""

    def __init__(self, cache: Path, repositories: Collection[str]) -> None:
        self.rows: list[list[str]] = []
        if repositories and (cache / "db.db").is_file():
            address = f"{(cache / 'db.db').absolute().as_uri()}?mode=ro"
            with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
                for repo, ref, path in database.execute("SELECT repo, ref, path FROM repos ORDER BY path"):
                    is_wanted = any(f"{repo}:".startswith(f"{each}:") for each in repositories)
                    with suppress(OSError, ValueError):
                        if is_wanted and without_logins(repo) == repo and _is_ready(Path(path)):
                            self.rows.append([repo, ref, path])
        self.shown = [Path(path) for _, _, path in self.rows]
        self.hidden = [clone / ".git/config" for clone in self.shown]

    def database(self) -> bytes:
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(_TABLE)
            database.executemany("INSERT INTO repos VALUES (?, ?, ?)", self.rows)
            database.commit()
            return database.serialize()
