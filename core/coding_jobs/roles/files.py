"""Finding role files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def read_role_files(*folders: Path) -> dict[str, str]:
    """Path -> text. A file that is not text is passed on as it decodes, to be named as broken along with the rest."""
    texts = {}
    for path in (path for folder in folders for path in sorted(folder.rglob("*.[mM][dD]"))):
        with suppress(OSError):
            texts[str(path)] = path.read_text(encoding="utf-8-sig", errors="replace")
    return texts


def repository_role_files(repo: Path) -> dict[str, str]:
    return read_role_files(repo / ".coding-jobs/roles", repo / ".claude/agents")


def user_role_files(config_file: Path, environment: Mapping[str, str]) -> dict[str, str]:
    claude_folder = Path(environment.get("CLAUDE_CONFIG_DIR") or Path(environment.get("HOME", "/"), ".claude"))
    return read_role_files(config_file.parent / "roles", claude_folder / "agents")
