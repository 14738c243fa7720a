"""What a job would land, as git shows it."""

import io
from collections.abc import Iterator

from coding_jobs.api import Api
from coding_jobs.exchange.work import tips
from coding_jobs.git import GitError
from coding_jobs.home import Home
from coding_jobs.landing.preview import own_changes
from coding_jobs.landing.results import to_look_at
from coding_jobs.landing.submodule_work import Span, submodule_spans
from coding_jobs.models import Job
from coding_jobs.workspace.combining import name_files


class Patch:
    def __init__(self, api: Api, home: Home, job_id: str, into: str | None = None) -> None:
        job = Job.model_validate(api.show(job_id))
        if job.workspace != "current":  # what is in the worktree now, whichever of its jobs is named
            job = Job.model_validate(api.worktree(job.id))
        self._result = result = to_look_at(api, home, job)
        self.job = result.job
        result.require_repositories()
        latest = result.workspace.look().tips
        result.note_edits(latest != tips(result.job.roots))
        self.previews = result.previews(latest, into)
        caveats = list(dict.fromkeys(each.caveat for each in self.previews if each.caveat))
        notes = [f"These are the job's own changes, since {' and '.join(caveats)}."] if caveats else []
        notes += filter(None, (each.left_behind() for each in self.previews))
        notes += [f"The last checkpoint has left out {name_files(job.left_out)}."] if job.has_loose_work else []
        self.note = " ".join(notes) or None

    def show_what_has_landed(self) -> None:
        """In place of an empty patch."""
        if not self._result.workspace.is_users_own and not any(each.changes for each in self.previews):
            target = self.previews[0].target
            self.previews = [own_changes(self._result.workspace, each.root, each.tip) for each in self.previews]
            self.note = f"Nothing of this is left to land on {target}. These were the job's own changes."

    def _spans(self) -> Iterator[Span]:
        """Each root, and after it what changed inside its submodules."""
        for each in self.previews:
            yield Span(self._result.workspace.worktree(each.root), each.before, each.after)
            yield from submodule_spans(self._result, each.root, each.before, each.after)

    def parts(self, *form: str) -> Iterator[io.BufferedReader]:
        """One for each repository, to be read to its end before the next is asked for."""
        for worktree, before, after in self._spans():
            folder = worktree.path.relative_to(self._result.workspace.path)
            prefixes = [f"--src-prefix=a/{folder}/", f"--dst-prefix=b/{folder}/"] if folder.name else []
            options = ["-r", "-M", "--ignore-submodules=none", *form, *prefixes]
            with worktree.repository.spawn("diff-tree", *options, before, after) as git:
                assert isinstance(git.stdout, io.BufferedReader) and git.stderr
                yield git.stdout
                if git.wait():
                    raise GitError(f"git cannot show the changes: {git.stderr.read().decode(errors='replace').strip()}")
