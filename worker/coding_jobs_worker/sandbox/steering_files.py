"""In the user's own checkout, these decide what later jobs and the user's own agents run."""

from contextlib import suppress
from pathlib import Path

_FILES = (".coding-jobs.toml", ".mcp.json", "opencode.json", "opencode.jsonc")
_FOLDERS = (".coding-jobs", ".claude", ".agents", ".codex", ".gemini", ".opencode")


class SteeringFiles:
    def __init__(self, folders: set[Path]) -> None:
        self._folders = folders
        self._stand_ins: list[Path] = []

    def hold(self) -> list[Path]:
        """The paths to protect. Only what exists can be, so one that is missing gets an empty stand-in."""
        named = (folder / name for folder in self._folders for name in (*_FILES, *_FOLDERS))
        paths = [path for path in named if not path.is_symlink()]
        for path in paths:
            with suppress(FileExistsError):
                if path.name in _FOLDERS:
                    path.mkdir()
                else:
                    path.touch(0o444, exist_ok=False)
                self._stand_ins.append(path)
        return paths

    def release(self) -> None:
        """Once no process of the job is left. What the user has put there meanwhile stays."""
        for path in self._stand_ins:
            with suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif not path.stat().st_size:
                    path.unlink()
