"""Reading jobs, and moving them from state to state."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

from coding_jobs.errors import BadInput, NotFound, Refused, TooMany
from coding_jobs.models import Attempt, Job, now
from coding_jobs.spec import Priority
from coding_jobs.states import ENDINGS, Status
from coding_jobs.store.connection import Connection, decode_events, encode, encode_fields, index_key
from coding_jobs.store.holds import todays_usage
from coding_jobs.text import one_line

JOB_ID = re.compile(r"cj_[0-9a-f]{12}")
_REQUEST_ID_SECONDS = 3600


class Submission(NamedTuple):
    job: Job
    sealed_plan: str
    sealed_inheritance: str
    route: str
    request_id: str | None = None
    follows: str | None = None  # the latest job in its worktree


class Claim(NamedTuple):
    job: Job
    sealed_plan: str
    token: str
    events: list[dict[str, Any]]


def _job(fields: Mapping[str, str]) -> Job:
    return Job.model_validate_json(
        "{" + ",".join(f'"{name}":{value}' for name, value in fields.items() if name[0] != "_") + "}"
    )


def _once_key(owner: str, key: str | None, request_id: str | None) -> str:
    return index_key(f"key:{key}" if key else f"request:{request_id or ''}", owner)


def _for_placement(job: Job) -> dict[str, str]:
    source = job.roots[0].source
    machine = source.machine if source and not job.by_member else ""
    return {"_source": encode(machine), "_repository": encode(f"{job.owner}/{source.id}" if source else "")}


def _status_event(status: Status, text: str) -> str:
    return encode({"at": now(), "kind": "status", "text": text, "data": {"status": status}})


class JobStore(Connection):
    def submit(self, submissions: Sequence[Submission], longest_queue: int = 2**53) -> bool:
        """Store and queue all or none, which have one owner. False if one's key has just been used by someone else."""
        sealed: dict[str, int] = {}  # the jobs of a batch mostly share theirs
        entries = [
            {
                "id": job.id,
                "worktree_id": job.worktree_id,
                "owner": job.owner,
                "fields": {name: encode(value) for name, value in job} | _for_placement(job),
                "plan": sealed.setdefault(plan, len(sealed)),
                "inheritance": sealed.setdefault(inheritance, len(sealed)),
                "route": f"owner:{job.owner} {route}",
                "priority": get_args(Priority).index(job.priority),
                "follows": follows,
                "once_key": _once_key(job.owner, job.key, request_id or job.id),
                "once_seconds": 0 if job.key else _REQUEST_ID_SECONDS,
            }
            for job, plan, inheritance, route, request_id, follows in submissions
        ]
        outcome, *found = self._run("submit", encode(entries), encode(list(sealed)), now(), longest_queue)
        if outcome == "full":
            raise TooMany(
                f"That would be over {longest_queue:,} queued jobs (max_queued); wait for some, or cancel them."
            )
        if outcome == "busy":
            raise Refused(f"{found[0]} is still using this worktree; wait for it, or cancel it first.")
        return bool(outcome == "created")

    def claim(self, job_id: str, attempt: Attempt, token: str) -> Claim | None:
        event = _status_event("running", f"running on {attempt.worker}")
        reply = self._run("claim", job_id, attempt.worker, token, encode(attempt), attempt.started_at, event)
        if reply is None:
            return None
        fields, sealed_plan, entries = reply
        events = decode_events([(entry_id, {"e": values[1]}) for entry_id, values in entries])
        return Claim(_job(dict(zip(fields[::2], fields[1::2], strict=True))), sealed_plan, token, events)

    def abandoned_claim(self, job_id: str, worker: str) -> Claim | None:
        """The claim of a runner that `worker` knows to be dead, to finish the job with."""
        fields, sealed_plan = self._reads().hgetall(f"cj:job:{job_id}").get(f"cj:plan:{job_id}").execute()
        if not sealed_plan or "_token" not in fields or (job := _job(fields)).worker != worker:
            return None
        return Claim(job, sealed_plan, json.loads(fields["_token"]), self.tail(job_id))

    def record(self, job_id: str, token: str, events: Sequence[tuple[int, str]], changes: Mapping[str, object]) -> bool:
        """False means that this attempt has lost the job."""
        pairs: list[str | float] = [part for event in events for part in event]
        return bool(self._run("record", job_id, token, encode_fields(changes), todays_usage(), now(), *pairs))

    def cancel(self, job_id: str) -> None:
        self._end_queued(job_id, "cancelled", "cancelled", None)

    def fail_queued(self, job_id: str, reason: str, error: str) -> None:
        self._end_queued(job_id, "failed", reason, error)

    def _end_queued(self, job_id: str, status: Status, reason: str, error: str | None) -> None:
        fields = encode_fields({"reason": reason, "error": error, "finished_at": now()})
        self._run(
            "end_queued", job_id, status, fields, _status_event(status, f"{status}: {error}" if error else status)
        )

    def get(self, job_id: str) -> Job:
        fields = self.redis.hgetall(f"cj:job:{job_id}")
        if not fields:
            raise NotFound(f"There is no job {job_id}; `coding-jobs list` shows the ids.")
        return _job(fields)

    def get_all(self, job_ids: Sequence[str]) -> list[Job]:
        """Those that are still on record."""
        with self._reads() as batch:
            for job_id in job_ids:
                batch.hgetall(f"cj:job:{job_id}")
            return [_job(fields) for fields in batch.execute() if fields]

    def unfinished(self, job_ids: Sequence[str], owner: str | None = None) -> list[str]:
        with self._reads() as batch:
            for job_id in job_ids:
                batch.hmget(f"cj:job:{job_id}", "status", "owner")
            found = zip(job_ids, batch.execute(), strict=True)
        return [
            job_id
            for job_id, (status, theirs) in found
            if status and json.loads(status) not in ENDINGS and owner in (None, json.loads(theirs))
        ]

    def resolve(self, prefix: str, kind: str = "cj_", owner: str | None = None) -> str:
        """The id that starts with `prefix`, in which `kind` is optional."""
        noun, command = ("job", "list") if kind == "cj_" else ("worktree", "worktree list")
        prefix = prefix.strip().lower()
        is_id = prefix and prefix.isascii()
        start = kind + prefix.removeprefix(kind)
        ids = index_key("ids", owner)
        matches = self.redis.zrangebylex(ids, f"[{start}", f"[{start}~", start=0, num=3) if is_id else []
        if not matches:
            raise NotFound(f"There is no {noun} {prefix[:60]!r}; `coding-jobs {command}` shows the ids.")
        if len(matches) > 1:
            raise BadInput(f"{prefix!r} matches several {noun}s, such as {' and '.join(matches[:2])}; type more of it.")
        return str(matches[0])

    def page(
        self, statuses: Sequence[Status], limit: int, before: int | None, owner: str | None = None
    ) -> tuple[list[Job], int | None]:
        """Newest first, with the cursor of the next page if there is one."""
        with self._reads() as batch:
            for name in [f"jobs:{status}" for status in set(statuses)] or ["jobs"]:
                index = index_key(name, owner)
                batch.zrevrangebyscore(index, f"({before or '+inf'}", 0, start=0, num=limit + 1, withscores=True)
            found = sorted((entry for entries in batch.execute() for entry in entries), key=lambda entry: -entry[1])
        jobs = self.get_all([job_id for job_id, _ in found[:limit]])
        return jobs, int(found[limit - 1][1]) if len(found) > limit else None

    def counts(self, owner: str | None = None) -> dict[Status, int]:
        with self._reads() as batch:
            for status in get_args(Status):
                batch.zcard(index_key(f"jobs:{status}", owner))
            return dict(zip(get_args(Status), batch.execute(), strict=True))

    def tail(self, job_id: str, count: int | None = None) -> list[dict[str, Any]]:
        return decode_events(self.redis.xrevrange(f"cj:events:{job_id}", count=count)[::-1])

    def latest_line(self, job_id: str) -> str:
        text = next((event["text"] for event in reversed(self.tail(job_id, 4)) if event["text"]), "")
        return one_line(text.rstrip().rpartition("\n")[2], 200)

    def started_with(
        self, owner: str, keys_and_request_ids: Sequence[tuple[str | None, str | None]]
    ) -> list[str | None]:
        return list(self.redis.mget([_once_key(owner, *names) for names in keys_and_request_ids]))

    def latest_resume_of(self, job: Job) -> Job:
        return self.get(self.redis.get(f"cj:line:{job.first_id}"))

    def latest_in_session(self, owner: str, session_id: str) -> Job | None:
        first_id = self.redis.get(f"cj:session:{owner}:{session_id}")
        return self.latest_resume_of(self.get(first_id)) if first_id else None

    def inheritance(self, job_id: str) -> str:
        """What the job's follow-ups take over from it, sealed."""
        return str(json.loads(self.redis.hget(f"cj:job:{job_id}", "_inheritance")))
