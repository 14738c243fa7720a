"""The message of the commit that a result becomes."""

import re
import textwrap
from collections.abc import Sequence

from coding_jobs.git.encrypted import is_unlocked
from coding_jobs.landing.history import Commit, unlanded_commits
from coding_jobs.landing.message_style import CONVENTIONAL, WIDTH, Style, weight
from coding_jobs.landing.preview import Preview
from coding_jobs.landing.results import Result
from coding_jobs.models import Job
from coding_jobs.text import one_line, printable, shorten
from coding_jobs.workspace.combining import LANDED_TRAILER, WITHOUT_TRAILER

_MOST_CHARACTERS, _MOST_OF_AN_ANSWER, _LONGEST_LINE, _MOST_LISTED = 20_000, 2000, 100, 30
_ENDS_IN_TRAILERS = re.compile(r"\n\n([\w-]+: .*(\n|\Z))+\Z")
_OUR_TRAILER = re.compile(r"(?im)^(?=Coding-Jobs-)")
_FENCED = re.compile(r"(?ms)^```\w*\n(.*?)^```")


def _cleaned(message: str) -> str:
    """An agent must not say what has landed."""
    return _OUR_TRAILER.sub("> ", shorten(printable(message).strip(), _MOST_CHARACTERS))


def _as_body(text: str) -> str:
    """Wrapped, and indented where a line could pose as a trailer or git take it for a comment."""
    lines: list[str] = []
    for line in shorten(printable(text).strip(), _MOST_OF_AN_ANSWER).split("\n"):
        indent = "  " * line.startswith(("- ", "* "))
        wrapped = textwrap.wrap(line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        lines += [
            each[at : at + _LONGEST_LINE - 1] for each in wrapped for at in range(0, len(each), _LONGEST_LINE - 1)
        ]
        lines += [""] * (not wrapped)
    return re.sub(r"(?m)^(?=#|[\w-]+:)", " ", "\n".join(lines)).strip("\n")


def _task_of(job: Job) -> str:
    """A name that was not given is the start of the prompt."""
    return job.prompt if job.name == one_line(job.prompt, 80) else job.name


def _asked_for(job: Job, preview: Preview, own: list[Commit]) -> str | None:
    """After a hook has refused a message, the agent gives another: as its answer, or by committing."""
    refused = preview.root.refused_message
    if not refused or refused.job_id != job.resumed_from:
        return None
    if own and not preview.repository.is_ancestor(own[-1].id, refused.commit):
        return own[-1].message
    return found[1] if (found := _FENCED.search(job.result or "")) else job.result


def propose_message(
    result: Result, preview: Preview, pushed: Sequence[str] = (), is_for_a_merge_commit: bool = False
) -> str:
    """Without our trailers. What the `pushed` commits have is not described again."""
    job, repository = result.job, preview.repository
    commits = unlanded_commits(repository, preview.tip, [preview.before, *preview.foreign, *pushed])
    own = [each for each in commits if not each.is_ours and not each.parents[1:] and each.message]
    if asked := _cleaned(_asked_for(job, preview, own) or ""):
        return asked
    # A commit that only follows other work, as that of an earlier job or a dependency, does not speak for the whole.
    is_theirs = own and commits[0] == own[0] and not repository.is_ancestor(own[0].id, preview.root.base)
    if len(own) == 1 and is_theirs and not is_for_a_merge_commit:
        return _cleaned(own[0].message)
    style, paths = Style(repository, preview.before), [change.path for change in preview.changes]
    first = job if pushed else result.first_job()
    answer = first.result if job.name.startswith("Resolve: ") else job.result
    answer = None if is_unlocked(preview.root.git_dir) else answer  # it may quote what git-crypt protects
    typed = [each.subject for each in own if CONVENTIONAL.match(each.subject)]
    if typed and is_theirs and style.is_conventional and not is_for_a_merge_commit:
        subject = min(typed, key=weight)
    else:
        subject = style.subject(printable(_task_of(first)[:2000]), paths, is_prose=bool(first.session_id))
    listed = "\n".join(f"- {each.subject}" for each in own[:_MOST_LISTED] if not is_for_a_merge_commit)
    return _cleaned("\n\n".join(filter(None, [subject, _as_body(answer or ""), _as_body(listed)])))


def message_of_leftovers(preview: Preview, checkpoint: Commit, tree: str, parent: str) -> str:
    """For what a job or a person left uncommitted."""
    if checkpoint.parents[1:]:
        return checkpoint.message
    paths = [change.path for change in preview.repository.changes(parent, tree)]
    task = checkpoint.subject.removesuffix("…") if checkpoint.job_id else "Apply the edits from the review"
    return Style(preview.repository, preview.before).subject(task, paths)


def subject_of(message: str) -> str:
    """For an error."""
    return repr(one_line(message.partition("\n")[0], 100))


def without_trailers(message: str) -> str:
    return re.sub(r"(?m)^Coding-Jobs-.*\n?", "", message).strip()


def with_trailers(message: str, job: Job, preview: Preview) -> str:
    trailers = [f"Coding-Jobs-Job: {job.id} ({job.agent})", f"{LANDED_TRAILER}: {preview.tip}"]
    trailers += [f"{WITHOUT_TRAILER}: {commit}" for commit in preview.foreign]
    gap = "\n" if _ENDS_IN_TRAILERS.search(message := message.strip()) else "\n\n"
    return message + gap + "\n".join(trailers) + "\n"
