"""A job's session as one archive, from which another machine can resume it."""

import os
import re
import zipfile
import zlib
from pathlib import Path

from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import Plan
from coding_jobs_worker.agents.session_files import SESSION_FILES
from coding_jobs_worker.agents.session_files.folder import MAX_SESSION_BYTES, TOO_LARGE, Folder
from coding_jobs_worker.agents.session_files.kind import SessionFiles

_MOST_FILES = 20_000


def pack_session(home: Home, job: Job, plan: Plan, archive: Path) -> bool:
    """Safe while the agent runs. False, with `archive` left as it was, if the job has no resumable session here."""
    if not (session := _session_of(job, plan)):
        return False
    own, *others = _folders(home, job, plan, session)
    # A job that has turned strict takes its session from the user's folder once its agent starts.
    folder = next(filter(session.is_in, [own, *others] if job.sandbox == "strict" else [own]), None)
    if not folder:
        return False
    draft = archive.with_name(f"{archive.name}.part")
    try:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
            draft.chmod(0o600)
            size = 0
            for name, content in session.collect(folder):
                size += len(content)
                if size > MAX_SESSION_BYTES or len(packed.filelist) >= _MOST_FILES:
                    raise Refused(TOO_LARGE)
                packed.writestr(name, content)
            if not any(map(session.is_transcript, packed.namelist())):
                return False
        os.replace(draft, archive)
    finally:
        draft.unlink(missing_ok=True)
    return True


def unpack_session(home: Home, job: Job, plan: Plan, archive: Path) -> None:
    """Replaces whatever this machine has of the session. An archive that is refused changes nothing."""
    if not (session := _session_of(job, plan)):
        return
    own, *others = _folders(home, job, plan, session)
    try:
        session.place(
            _read(archive, session), own, Path(job.worktree_path or home.worktree(job.worktree_id), job.working_folder)
        )
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise Refused(f"The saved session {job.session_id} cannot be used ({error}); start a new job.") from None
    for folder in others:  # or a later job with another sandbox would go on from the stale copy
        session.discard(folder)


def _session_of(job: Job, plan: Plan) -> SessionFiles | None:
    kind = SESSION_FILES.get(plan.launch.driver)
    return kind(job.session_id) if kind and job.session_id and re.fullmatch(r"[\w-]+", job.session_id) else None


def _folders(home: Home, job: Job, plan: Plan, session: SessionFiles) -> list[Folder]:
    """Where the session can be on this machine, starting with where this job's agent keeps it."""
    private = Folder(home.sessions / job.worktree_id)
    if not session.shares_users_folder or not plan.launch.config_dir:
        return [private]
    users = Folder(plan.launch.config_dir, is_users=True)
    return [private, users] if job.sandbox == "strict" else [users, private]


def _read(archive: Path, session: SessionFiles) -> dict[str, bytes]:
    with zipfile.ZipFile(archive) as packed:
        names = packed.namelist()
        if len(names) > _MOST_FILES or sum(entry.file_size for entry in packed.filelist) > MAX_SESSION_BYTES:
            raise Refused(TOO_LARGE)
        if stray := [name for name in names if not session.is_transcript(name) and not session.goes_along(name)]:
            raise ValueError(f"{stray[0][:200]!r} is not one of its files")
        if not any(map(session.is_transcript, names)):
            raise ValueError("its transcript is missing")
        return {name: packed.read(name) for name in names}
