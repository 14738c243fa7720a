"""A repository that is named by its URL, as a bare copy on this machine."""

import hashlib
import re
from pathlib import Path

from coding_jobs.agents.environment import without_logins
from coding_jobs.checkout import Checkout
from coding_jobs.errors import BadInput, Refused
from coding_jobs.exchange import lfs
from coding_jobs.exchange.places import create_copy, fetching_into
from coding_jobs.exchange.remote import Report, transfer
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home
from coding_jobs.text import one_line


def shown(url: str) -> str:
    return without_logins(url) if url.startswith("http") else url


def check_out_url(home: Home, url: str, ref: str | None, report: Report) -> Checkout:
    """Brings the copy up to date, with the caller's own logins. `ref` defaults to the repository's default branch."""
    git_dir = home.repositories / f"{hashlib.sha256(shown(url).encode(errors='replace')).hexdigest()[:16]}.git"
    try:
        listing = Git(Path("/")).as_user()("ls-remote", "--symref", "--", url, "HEAD")
        head = re.search(r"^ref: (refs/heads/\S+)", listing, re.MULTILINE)
        create_copy(git_dir, bool(re.search(r"^[0-9a-f]{64}\s", listing, re.MULTILINE)), origin=shown(url))
        git = Git(git_dir, git_dir=git_dir).as_user()
        with fetching_into(home, git_dir):
            refs = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
            transfer(git, ["fetch", "--prune", "--no-write-fetch-head", "--", url, *refs], report)
    except GitError as error:
        raise Refused(
            f"Cannot fetch {shown(url)} ({shown(one_line(str(error), 300))}); check the URL and your login."
        ) from None
    name = (ref or (head[1] if head else "HEAD")).removeprefix("refs/heads/")
    tip = git.resolve(f"refs/remotes/origin/{name}^{{commit}}")
    if not (commit := tip or git.resolve(f"{name}^{{commit}}")):
        raise BadInput(f"{name!r} is not a commit in {shown(url)}; give --base a branch, tag or commit that exists.")
    if any(not lfs.object_file(git_dir, each).exists() for each in lfs.objects_of(git, commit)):
        git.try_to("lfs", "fetch", "origin", commit)  # what is still missing is named where it is needed
    return Checkout(
        git_dir, git_dir, git_dir, commit, "", f"refs/heads/{name}" if tip else head[1] if head else "HEAD", shown(url)
    )
