"""Finding role files."""

from collections.abc import Mapping
from pathlib import Path
from stat import S_ISREG

UNREADABLE = "\0unreadable: "  # with the cause, it stands for the text of such a file


def _text_of(path: Path) -> str:
    try:
        if not S_ISREG(path.stat().st_mode):
            return f"{UNREADABLE}it is not a plain file"
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return f"{UNREADABLE}it is a link to a file that is not there"
    except OSError as error:
        return f"{UNREADABLE}it cannot be read ({error.strerror})"


def read_role_files(*folders: Path) -> dict[str, str]:
    """Path -> text. A file that is unreadable or not text is passed on, to be named as broken along with the rest."""
    # Hidden files are an editor's locks, or what macOS leaves beside a file.
    return {str(path): _text_of(path) for folder in folders for path in sorted(folder.rglob("[!.]*.[mM][dD]"))}


def repository_role_files(repo: Path) -> dict[str, str]:
    return read_role_files(repo / ".coding-jobs/roles", repo / ".claude/agents")


def user_role_files(config_file: Path, environment: Mapping[str, str]) -> dict[str, str]:
    claude_folder = Path(environment.get("CLAUDE_CONFIG_DIR") or Path(environment.get("HOME", "/"), ".claude"))
    return read_role_files(config_file.parent / "roles", claude_folder / "agents")
