"""The commit that a result becomes: the user's own, signed if theirs are."""

import re
from collections.abc import Sequence

from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.landing import hook_changes
from coding_jobs.landing.results import Result
from coding_jobs.text import one_line
from coding_jobs.workspace.combining import name_files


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


def note_what_hooks_changed(result: Result, repository: Git, shown: str, tree: str) -> None:
    if changes := repository.changes(shown, tree):
        hook_changes.remember(repository, changes)
        files = name_files([change.path for change in changes])
        result.api.report(f"note: Your hooks have changed {files} in the commit of {result.job.id}.")
