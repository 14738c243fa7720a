"""`verify`, `exec` and the proof of `init`: running commands confined, at the user's request."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from coding_jobs.checkout import Checkout
from coding_jobs.config.packages import REPO_SETTINGS_FILE, folders_up
from coding_jobs.errors import BadInput
from coding_jobs.git.authorship import Watch
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.check_requests import CheckFailed, CheckRequest, carry_out, require_sandbox, stand_in_for
from coding_jobs.landing.checks import Scratch
from coding_jobs.landing.results import Result
from coding_jobs.models import Check, Job, Root, Verification, now
from coding_jobs.settings import load_settings, parse_repo_settings
from coding_jobs.text import read_user_file
from coding_jobs.workspace.combining import name_files


def _stand_in(result: Result) -> Job:
    job = stand_in_for(result.workspace.home, [result.job]).model_copy(update={"roots": result.roots})
    require_sandbox(job)
    return job


def _configured_checks(root: Root) -> list[Check]:
    """The user may have run `init` since the job was started."""
    for folder in folders_up(root.package):
        if command := parse_repo_settings(read_user_file(Path(root.repo, folder, REPO_SETTINGS_FILE)) or "").verify:
            return [Check(command=command, folder=root.folder_from_top(folder))]
    return []


def verify_result(result: Result, command: str | None) -> Verification:
    """Checks the present commit, and records that. `command` is the result's check from then on."""
    result.save()
    job = result.job
    checks = [Check(command=command, folder=job.working_folder)] if command and command.strip() else job.checks
    if not (checks := checks or [check for root in result.roots for check in _configured_checks(root)]):
        raise BadInput(f"{job.id} has no check; give one, as in `coding-jobs verify {job.id} 'make test'`.")
    stand_in = _stand_in(result).model_copy(update={"checks": checks, "verify": None})
    report = carry_out(CheckRequest(job=stand_in, action="verify"))
    if not (record := report.verification):
        assert report.failure
        raise CheckFailed(report.failure)
    record.rounds = job.verify.rounds if job.verify else 0
    result.annotate(verify=record.model_dump(), checks=[check.model_dump() for check in checks], is_edited=False)
    return record


def run_in_worktree(result: Result, argv: Sequence[str], streams: list[int], keep_changes: bool) -> int:
    """`streams` are its input, output and errors. Returns its exit code."""
    if not result.workspace.exists:
        clean_up.restore(result, [])
    result.save()
    watch = Watch(result.workspace, "verify")
    request = CheckRequest(job=_stand_in(result), action="exec", argv=list(argv), streams=streams)
    error: BaseException | None = None
    with ExitStack() as recording:
        if not keep_changes:
            recording.enter_context(watch.recorded())
        try:
            report = carry_out(request)
        except BaseException as raised:  # Ctrl-C is the usual end of a server, and no reason to leave the intent
            error = raised
        if not keep_changes and (undone := watch.finish(is_by_hand=True).undone):
            result.api.report(
                f"note: What changed meanwhile is put back ({name_files(undone)}), and kept at {watch.undone_ref}; "
                "--keep-changes would leave it in the result."
            )
    if keep_changes and result.save():
        result.api.report(f"note: The result has changed; `coding-jobs verify {result.job.id}` checks it again.")
    if error:
        raise error
    if report.failure:
        raise CheckFailed(report.failure)
    return report.exit_code


def prove(home: Home, checkout: Checkout, about_setup: dict[str, Any], checks: list[Check], env: list[str]) -> None:
    """Runs setup and the checks on the checkout's commit, as a job would. Raises CheckFailed."""
    home.create()
    place = {"repo": str(checkout.repo), "git_dir": str(checkout.git_dir), "admin_dir": "", "branch": ""}
    root = Root(**place, **about_setup, submitted=checkout.base, base=checkout.base)
    name, agent = f"init_{os.urandom(6).hex()}", load_settings(home.config_file).agent or ""
    ids = {"id": name, "first_id": name, "worktree_id": f"wt_{name}"}
    job = Job(**ids, name="", prompt="", agent=agent, timeout=0, created_at=now(), roots=[root], env=env)
    with closing(Scratch(home, [job], [root])) as scratch:
        scratch.verify([checkout.base], checks)
