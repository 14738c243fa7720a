"""What a resumed job tells its agent about the jobs before it."""

from collections.abc import Iterator
from itertools import islice, takewhile

from coding_jobs.models import Job
from coding_jobs.plan import CONTINUE
from coding_jobs.store import Store
from coding_jobs.text import shorten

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


def _told(store: Store, job: Job, only_unheard: bool) -> list[str]:
    """The job's prompt, then its steers and answers."""
    orders = [order for order in store.orders(job.id) if order.is_for_agent] if job.orders_accepted else []
    texts = [] if only_unheard and job.prompt_delivered else [job.prompt]
    texts += [order.as_message() for order in orders if not only_unheard or order.id not in job.orders_delivered]
    return [text for text in texts if text != CONTINUE]


def message_for_session(store: Store, earlier: list[Job], prompt: str) -> str:
    """What never reached the agent, because its job was stopped first, goes along now."""
    silent = len(list(takewhile(lambda job: not job.prompt_delivered, earlier)))
    unheard = [text for job in reversed(earlier[: silent + 1]) for text in _told(store, job, only_unheard=True)]
    return "\n\n".join(unheard if unheard and prompt == CONTINUE else [*unheard, prompt])


def recap(store: Store, earlier: list[Job], prompt: str) -> str:
    """The first message of a new session that takes the place of one that cannot be resumed."""
    parts = ["This task was started earlier, but that conversation cannot be continued. Here is a recap."]
    for job in reversed(earlier):
        parts += [f"You were asked:\n{text}" for text in _told(store, job, only_unheard=False)]
        if job.result:
            parts.append(f"You answered:\n{shorten(job.result, 4000)}")
    steps = [event["text"] for event in store.tail(earlier[0].id) if event["kind"] in ("message", "tool")]
    if steps:
        parts.append("Your last steps:\n" + "\n".join(shorten(step, 300) for step in steps[-_STEPS_RECAPPED:]))
    parts.append(f"Any work done so far is in the working directory; `git diff {earlier[0].base}` shows it.")
    parts.append(f"Now:\n{prompt}")
    return "\n\n".join(parts)
