"""What a job needs of a worker, as the tags that placement compares."""

from coding_jobs.models import Advert, Job, Offer, Worker

_NOT_TAGS = ("owner:", "parent:", "checkout:")


def agent_tag(job: Job, runs_commands: bool) -> str:
    need = "strict" if job.sandbox == "strict" else "commands" if runs_commands else "agent"
    return f"{need}:{job.agent}"


def offer_is_usable(offer: Offer) -> bool:
    return not offer.problem or offer.lacks_only_login


def tags_of(name: str, advert: Advert) -> list[str]:
    if advert.problem:
        return []
    tags = [f"machine:{advert.machine}", *(f"on:{each}" for each in (name, *advert.labels))]
    tags += ["full"] * advert.allows_full + ["lfs"] * advert.has_lfs
    for agent, offer in advert.agents.items():
        problems = {"agent": None, "commands": offer.sandbox_problem, "strict": offer.strict_problem}
        tags += [f"{need}:{agent}" for need, problem in problems.items() if not problem and offer_is_usable(offer)]
        tags += [] if offer.problem else [f"ready:{agent}", f"{offer.needs.mode}:{agent}"]
    return tags


def why_not(worker: Worker, route: str) -> str | None:
    """A clause on what keeps this worker from ever taking a job of this route."""
    if worker.problem:
        return f"takes no job ({worker.problem.rstrip('.')})"
    has = set(tags_of(worker.name, worker))
    missing = [tag for tag in route.split()[:-1] if tag not in has and not tag.startswith(_NOT_TAGS)]
    if not missing:
        return None
    need, _, name = min(missing, key=lambda tag: not tag.startswith(("on:", "machine:"))).partition(":")
    fixed = {
        "on": f"is not named or labelled {name}",
        "machine": "is not on the machine that has its checkout or session",
        "full": "does not have allow_full set",
        "lfs": "does not have git-lfs",
    }
    if need in fixed:
        return fixed[need]
    if not (offer := worker.agents.get(name)):
        return f"has no agent {name}"
    confinement = {"strict": offer.strict_problem, "commands": offer.sandbox_problem}.get(need)
    if not (problem := (offer_is_usable(offer) and confinement) or offer.problem):
        return f"runs {name} as {offer.needs.mode}, and the job was started as {need}"
    return f"cannot run it ({str(problem).rstrip('.')})"


def redirected(route: str, worker: str) -> str:
    return " ".join([f"on:{worker}", *(word for word in route.split() if not word.startswith("on:"))])


def account_on(worker: str, route: str) -> str:
    """The account is a route's last word, and can be given alone."""
    account = route.rpartition(" ")[2]
    return account + worker if account.endswith("@") else account
