"""The commit that a result becomes: the user's own, signed if theirs are."""

import re
from collections.abc import Sequence

from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.landing.results import Result
from coding_jobs.text import one_line, printable, shorten
from coding_jobs.workspace.combining import LANDED_TRAILER, name_files


def commit_message(result: Result, tip: str) -> str:
    job = result.job
    # Indented, so that neither a line of the agent's can pose as a trailer, nor git take one for a comment.
    answer = re.sub(r"(?m)^(?=#|[\w-]+:)", " ", shorten(printable(job.result or "").strip(), 2000))
    trailers = f"Coding-Jobs-Job: {job.id} ({job.agent})\n{LANDED_TRAILER}: {tip}"
    return "\n\n".join(filter(None, [one_line(result.title(), 72), answer, trailers])) + "\n"


def commit_as_user(repository: Git, tree: str, parents: Sequence[str], message: str, may_sign: bool = True) -> str:
    user = repository.as_user()
    sign = may_sign and user.ask("config", "--type=bool", "commit.gpgSign") == "true"
    try:
        return user.commit(tree, parents, message, sign)
    except GitError as error:
        if not re.search("sign|ident|email|name", str(error)):
            raise
        fix = "check your signing key" if "sign" in str(error) else "set user.name and user.email with `git config`"
        raise Refused(f"git cannot make the commit ({one_line(str(error).splitlines()[-1], 200)}); {fix}.") from None


def tell_what_hooks_changed(result: Result, repository: Git, shown: str, tree: str) -> None:
    if paths := [change.path for change in repository.changes(shown, tree)]:
        result.api.report(f"note: Your hooks have changed {name_files(paths)} in the commit of {result.job.id}.")
