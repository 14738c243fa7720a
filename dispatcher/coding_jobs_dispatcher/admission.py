"""Turns a request into stored, queued jobs, or refuses it with nothing stored."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache

from coding_jobs.checkout import is_url
from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.spec import MAX_BATCH, Batch, BatchEntry, ChildSpec, FollowUp, JobSpec, Source, Submitter
from coding_jobs.store import Store, Submission
from coding_jobs.text import MAX_PROMPT_BYTES, PROMPT_TOO_LONG
from coding_jobs.vault import Vault
from coding_jobs.workspace.lease import lease
from coding_jobs_dispatcher.access import Caller, visible_job, visible_worktree
from coding_jobs_dispatcher.applicant import Applicant
from coding_jobs_dispatcher.capacity import require_room
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.fan_out import candidates, in_dependency_order
from coding_jobs_dispatcher.planner import Planner, inherited, new_id
from coding_jobs_dispatcher.url_sources import sources_at_url


def _check_prompt(prompt: str | None) -> None:
    if prompt is None:
        return
    if not prompt.strip():
        raise BadInput("The prompt is empty; say what the agent should do.")
    try:
        size = len(prompt.encode())
    except UnicodeEncodeError:
        raise BadInput("The prompt is not UTF-8 text; convert it to UTF-8.") from None
    if size > MAX_PROMPT_BYTES:
        raise BadInput(PROMPT_TOO_LONG)


class Admission:
    def __init__(self, home: Home, store: Store, configuration: Configuration) -> None:
        self._home = home
        self._store = store
        self._vault = Vault(home)
        self._configuration = configuration

    def start(self, caller: Caller, spec: JobSpec) -> Job:
        """With best_of, the first candidate."""
        entry = BatchEntry.model_construct(**dict(spec), id=None)
        return self._admit([entry], self._applicant(caller, spec.submitter))[0]

    def rehearse(self, caller: Caller, spec: JobSpec) -> Job:
        """What `start` would refuse or return, with nothing stored."""
        applicant = self._applicant(caller, spec.submitter)
        spec = spec.model_copy(update={"after": [self._dependency(applicant, name, {}, {}) for name in spec.after]})
        self._fetch_urls([spec], applicant)
        with ExitStack() as leases:
            return self._plan_entry(spec, self._planner(applicant), leases)[0].job

    def batch(self, caller: Caller, batch: Batch) -> list[Job]:
        for position, entry in enumerate(batch.jobs):
            request_id = batch.submitter.request_id and f"{batch.submitter.request_id}-{position}"
            entry.submitter = Submitter.model_construct(sources=entry.submitter.sources, request_id=request_id)
        batch.submitter.attended = False
        return self._admit(batch.jobs, self._applicant(caller, batch.submitter))

    def resume(self, caller: Caller, job: Job, options: FollowUp) -> Job:
        _check_prompt(options.prompt)
        applicant = self._applicant(caller, options.submitter).following(job)
        while not (known := self._store.started_with(job.owner, [(options.key, options.submitter.request_id)])[0]):
            resumed = self._store.latest_resume_of(job)
            if not resumed.ended and resumed.id in self._store.out_of_contact():
                self._planner(applicant).resume(
                    resumed, resumed, options.model_copy(deep=True), new_id("cj")
                )  # it may refuse
                self._store.give_up(resumed.id)
                resumed = self._store.get(resumed.id)
            with ExitStack() as leases:
                latest = self._free_worktree(caller, resumed.worktree_id, leases)
                if self._submit(
                    [submission := self._planner(applicant).resume(resumed, latest, options, new_id("cj"))]
                ):
                    return submission.job
        return self._started_before(caller, known)

    def delegate(self, caller: Caller, parent: Job, task: ChildSpec) -> Job:
        _check_prompt(task.prompt)
        if parent.ended or parent.cancel_requested or "delegate" not in parent.tools:
            raise Refused(f"{parent.id} is not a running job with the tool delegate; start a job of its own instead.")
        left = inherited(self._store, self._vault, parent)
        submitter = Submitter(environment=left.environment, repo_roles=left.repo_roles)
        planner = self._planner(self._applicant(caller, submitter).following(parent))
        while not (known := self._store.started_with(parent.owner, [(None, task.request_id)])[0]):
            if self._submit([submission := planner.child(parent, task, new_id("cj"))]):
                return submission.job
        return self._started_before(caller, known)

    def _applicant(self, caller: Caller, submitter: Submitter) -> Applicant:
        return Applicant.of(self._configuration.is_fleet, caller, submitter)

    def _planner(self, applicant: Applicant) -> Planner:
        return Planner(self._home, self._store, self._vault, self._configuration.current(), applicant)

    def _submit(self, submissions: list[Submission]) -> bool:
        require_room(self._home, self._store)
        return self._store.submit(submissions, self._configuration.loaded.max_queued)

    def _fetch_urls(self, specs: Sequence[JobSpec], applicant: Applicant) -> None:
        """For a caller without our client, the dispatcher does a client's part."""
        fetched: dict[str, list[Source]] = {}
        for spec in specs:
            if spec.repo and is_url(spec.repo) and not spec.submitter.sources:
                options = spec.model_dump(include={"repo", "base", "branch", "target"})
                if (place := repr(options)) not in fetched:
                    fetched[place] = sources_at_url(self._home, applicant, options)
                spec.submitter = spec.submitter.model_copy(update={"sources": fetched[place]})

    def _started_before(self, caller: Caller, job_id: str) -> Job:
        if not (found := self._store.get_all([job_id])):
            raise Refused(f"That key has started {job_id}, whose record has since been deleted; use another key.")
        if not caller.sees_job(found[0]):
            raise Refused("That key has started a job on a repository that this token is not for; use another key.")
        return found[0]

    def _free_worktree(self, caller: Caller, named: str, leases: ExitStack) -> Job:
        latest = visible_worktree(self._store, caller, named)
        if not latest.ended:
            raise Refused(f"{latest.id} is still {latest.status} in this worktree; wait for it, or cancel it first.")
        leases.enter_context(lease(self._home, latest.worktree_id, shared=True))
        return latest

    def _admit(self, entries: list[BatchEntry], applicant: Applicant) -> list[Job]:
        order, labels = in_dependency_order(entries)
        self._fetch_urls(entries, applicant)
        while True:  # again only if a rival used one of the keys meanwhile
            with ExitStack() as leases:
                jobs, submissions = self._plan_all(entries, order, labels, self._planner(applicant), leases)
                if len(submissions) > MAX_BATCH:
                    raise BadInput(f"With its candidates the batch is over the limit of {MAX_BATCH:,} jobs; split it.")
                if len({submission.job.worktree_id for submission in submissions}) < len(submissions):
                    raise BadInput("Two jobs of the batch name the same worktree or session; chain them with `after`.")
                if not submissions or self._submit(submissions):
                    return [job for position in range(len(entries)) for job in jobs[position]]

    def _plan_all(
        self, entries: list[BatchEntry], order: list[int], labels: dict[str, int], planner: Planner, leases: ExitStack
    ) -> tuple[dict[int, list[Job]], list[Submission]]:
        applicant = planner.applicant
        known = self._store.started_with(
            applicant.owner, [(entry.key, entry.submitter.request_id) for entry in entries]
        )
        jobs: dict[int, list[Job]] = {}
        by_key: dict[str, list[Job]] = {}
        submissions: list[Submission] = []
        dependency = cache(lambda name: self._dependency(applicant, name, labels, jobs))
        for position in order:
            entry = entries[position]
            try:
                if earlier := known[position]:
                    first = self._started_before(applicant.caller, earlier)
                    jobs[position] = self._store.get_all(first.candidates) or [first]
                elif entry.key in by_key:
                    jobs[position] = by_key[entry.key]
                else:
                    after = list(map(dependency, entry.after))
                    planned = self._plan_entry(
                        entry.model_copy(update={"after": list(dict.fromkeys(after))}), planner, leases
                    )
                    submissions += planned
                    jobs[position] = [submission.job for submission in planned]
                    by_key |= {entry.key: jobs[position]} if entry.key else {}
            except CodingJobsError as error:
                raise type(error)(f"Job {position + 1} of the batch: {error}") if entries[1:] else error from None
        return jobs, submissions

    def _dependency(self, applicant: Applicant, name: str, labels: dict[str, int], jobs: dict[int, list[Job]]) -> str:
        job, *rivals = jobs[labels[name]] if name in labels else [visible_job(self._store, applicant.caller, name)]
        if (job.owner, job.travels) != (applicant.owner, applicant.travels):
            raise BadInput(
                f"{name} is another user's job, or from before this fleet; start from its branch with --base."
            )
        if rivals:
            raise BadInput(f"{name} is a best-of, whose winner you have yet to pick; take it out of `after`.")
        if job.workspace == "current":
            raise BadInput(
                f"{name} works in your own checkout and leaves no commit to start from; wait for it, then use --dirty."
            )
        return job.id

    def _plan_entry(self, spec: JobSpec, planner: Planner, leases: ExitStack) -> list[Submission]:
        _check_prompt(spec.prompt)
        specs = candidates(spec)
        applicant, caller = planner.applicant, planner.applicant.caller
        resumed = self._store.latest_in_session(applicant.owner, spec.session_id) if spec.session_id else None
        if spec.after and (resumed or spec.worktree or spec.workspace == "current"):
            raise BadInput("--after starts a new worktree from other jobs' results; leave out the existing one.")
        if resumed:
            if spec.agent not in (None, resumed.agent):
                raise BadInput(f"That session belongs to {resumed.agent}; leave out --agent.")
            if resumed.workspace == "current" and spec.workspace not in (None, "current"):
                raise Refused(f"That session works in the user's own checkout; use `coding-jobs resume {resumed.id}`.")
            latest = self._free_worktree(caller, resumed.worktree_id, leases)
            return [self._planner(applicant.following(resumed)).resume(resumed, latest, spec, new_id("cj"))]
        if retained := self._free_worktree(caller, spec.worktree, leases) if spec.worktree else None:
            if retained.owner != applicant.owner:
                raise BadInput(f"{retained.worktree_id} is another user's; use `coding-jobs resume {retained.id}`.")
            planner = self._planner(applicant.following(retained))
        planned = [planner.start(each, new_id("cj"), retained) for each in specs]
        for submission in planned if planned[1:] else []:
            submission.job.candidates = [each.job.id for each in planned]
        return planned
