"""Git operations that a person has begun and not ended, read from git's own folders."""

from pathlib import Path

_SIGNS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_START": "bisect",
}
# HEAD is detached meanwhile, so only these say which branches the operation will come back to.
_BRANCH_NOTES = ("rebase-merge/head-name", "rebase-merge/update-refs", "rebase-apply/head-name", "BISECT_START")


def unfinished_in(admin_dir: Path) -> str | None:
    return next((operation for sign, operation in _SIGNS.items() if (admin_dir / sign).exists()), None)


def unfinished_on(git_dir: Path, branch: str) -> str | None:
    """In any checkout of the repository."""
    for admin_dir in (git_dir, *git_dir.glob("worktrees/*")):
        for note in filter(Path.is_file, (admin_dir / name for name in _BRANCH_NOTES)):
            if {branch, f"refs/heads/{branch}"} & set(note.read_text(errors="surrogateescape").split()):
                return unfinished_in(admin_dir)
    return None


def how_to_end(operation: str) -> str:
    if operation == "bisect":
        return "end it with `git bisect reset`"
    return f"end it with `git {operation} --continue` or `--abort`"
