"""What a resumed job tells its agent about the jobs before it."""

from collections.abc import Iterator
from itertools import islice, takewhile

from coding_jobs.models import Job
from coding_jobs.store import Store
from coding_jobs.text import shorten

CONTINUE = "Continue with the task from where you stopped."
_JOBS_RECAPPED = 20
_STEPS_RECAPPED = 30


def earlier_jobs(store: Store, latest: Job) -> list[Job]:
    """Newest first."""

    def walk(job: Job) -> Iterator[Job]:
        yield job
        while job.resumed_from:
            job = store.get(job.resumed_from)
            yield job

    return list(islice(walk(latest), _JOBS_RECAPPED))


def message_for_session(earlier: list[Job], prompt: str) -> str:
    """A prompt that never reached the agent, because its job was stopped first, goes along now."""
    unheard = [job.prompt for job in takewhile(lambda job: not job.prompt_delivered, earlier)]
    return "\n\n".join(text for text in [*reversed(unheard), prompt] if text != CONTINUE) or CONTINUE


def recap(store: Store, earlier: list[Job], prompt: str) -> str:
    """The first message of a new session that takes the place of one that cannot be resumed."""
    parts = ["This task was started earlier, but that conversation cannot be continued. Here is a recap."]
    for job in reversed(earlier):
        if job.prompt != CONTINUE:
            parts.append(f"You were asked:\n{job.prompt}")
        if job.result:
            parts.append(f"You answered:\n{shorten(job.result, 4000)}")
    steps = [event["text"] for event in store.tail(earlier[0].id) if event["kind"] in ("message", "tool")]
    if steps:
        parts.append("Your last steps:\n" + "\n".join(shorten(step, 300) for step in steps[-_STEPS_RECAPPED:]))
    parts.append(f"Any work done so far is in the working directory; `git diff {earlier[0].base}` shows it.")
    parts.append(f"Now:\n{prompt}")
    return "\n\n".join(parts)
