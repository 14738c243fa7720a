"""The task that a sandboxed agent has left in its workspace. We run outside that sandbox, so none of it is trusted."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coding_jobs.checkout import Checkout, inspect_checkout
from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.text import read_user_file
from coding_jobs_cli.chat.repositories import vet
from coding_jobs_cli.prompts import read_prompt

FOLDER = ".coding-jobs/handoff"
_NO_TASK = f"There is no task; write it to {FOLDER}/task.md, as a plain file, and call again."


def _owns_its_git_dir(checkout: Checkout) -> bool:
    """Anyone can write a .git file that names another repository, but only git makes that one point back."""
    own, link = checkout.own_git_dir, checkout.repo / ".git"
    if own == checkout.git_dir:
        return own == link
    back = (read_user_file(own / "gitdir") or "").strip()
    return own.parent.parent == checkout.git_dir and (own / back).resolve() == link


@contextmanager
def claimed_task(folder: Path) -> Iterator[dict[str, str | None]]:
    """Of two calls only one gets the task. It is used up unless the job is refused."""
    checkout = inspect_checkout(folder, None)
    if not _owns_its_git_dir(checkout):
        raise Refused(f"{checkout.repo}/.git leads to another repository; call handoff from that one's own checkout.")
    vet(checkout.repo)
    role_file, task_file = checkout.repo / FOLDER / "role", checkout.repo / FOLDER / "task.md"
    if not task_file.is_file() or any(file.resolve() != file for file in (role_file, task_file)):
        raise BadInput(_NO_TASK)
    role = (read_prompt(None, role_file) or "").strip() if role_file.is_file() else ""
    try:
        claimed = task_file.rename(task_file.with_name(f"task-{os.urandom(4).hex()}.md"))
    except FileNotFoundError:
        raise BadInput(_NO_TASK) from None
    try:
        yield {"prompt": read_prompt(None, claimed), "role": role or None, "repo": str(checkout.repo)}
    except CodingJobsError:
        with suppress(FileExistsError):
            task_file.hardlink_to(claimed)
        raise
    else:
        role_file.unlink(missing_ok=True)
    finally:
        claimed.unlink()
