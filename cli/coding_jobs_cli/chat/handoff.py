"""The task that a sandboxed agent has left in its workspace. We run outside that sandbox, so none of it is trusted."""

import re
from pathlib import Path

from coding_jobs.checkout import inspect_checkout
from coding_jobs.errors import BadInput, Refused
from coding_jobs.git import Git
from coding_jobs_cli.prompts import read_prompt

FOLDER = ".coding-jobs/handoff"
# The agent can make a repository of its own and call us from there. None of these keys can make git run a program.
_HARMLESS_GIT_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol"
    r"|hookspath|fsmonitor|untrackedcache|editor|pager|excludesfile|sparsecheckout\w*)"
    r"|remote\..+\.(url|pushurl|fetch|push|tagopt|gh-resolved)|remote\.pushdefault|submodule\.(.+\.(url|active)|active)"
    r"|(branch|user|pull|push|commit|rerere|maintenance|color|alias|rebase|github|gui|gitflow)\..+"
    r"|lfs\.(repositoryformatversion|.+\.(access|locksverify))|extensions\.(objectformat|refstorage)"
)


def _check_git_settings(checkout: Path, is_submodule: bool = False) -> None:
    git = Git(checkout)
    for key in git.paths("config", "--local", "--name-only", "--list", "-z"):
        if not _HARMLESS_GIT_SETTING.fullmatch(key) and not (is_submodule and key == "core.worktree"):
            raise Refused(
                f"The git setting {key} in {checkout} could run a program outside your sandbox; use the MCP tools."
            )
    declared = git.ask("config", "--blob", "HEAD:.gitmodules", "--get-regexp", r"\.path$") or ""
    for path in (checkout / line.partition(" ")[2] for line in declared.splitlines()):
        if (path / ".git").exists() and checkout in path.resolve().parents:
            _check_git_settings(path, is_submodule=True)


def read_task(folder: Path) -> dict[str, str | None]:
    repo = inspect_checkout(folder, None).repo
    _check_git_settings(repo)
    role_file, task_file = repo / FOLDER / "role", repo / FOLDER / "task.md"
    if not task_file.is_file() or any(file.resolve() != file for file in (role_file, task_file)):
        raise BadInput(f"There is no task; write it to {FOLDER}/task.md, as a plain file, and call again.")
    role = (read_prompt(None, role_file) or "").strip() if role_file.is_file() else ""
    return {"prompt": read_prompt(None, task_file), "role": role or None, "repo": str(repo)}


def use_up(repo: Path) -> None:
    """So that calling again cannot run the task twice."""
    for name in ("role", "task.md"):
        (repo / FOLDER / name).unlink(missing_ok=True)
